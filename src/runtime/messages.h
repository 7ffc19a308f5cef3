// The Prints of a compiled program. On a GPU each waits for the stream.
#pragma once

#include <memory>

#include "runtime/host.h"
#include "runtime/steps.h"

namespace tegula {

/// Runs a Print that is outside kernels.
void print_slots(const step::Print& print, void* const* slots, const int64_t* symbols, Host& host);

/// Takes the records of one launch; see codegen/records.h.
class MessageLog {
 public:
  explicit MessageLog(Host& host);

  int64_t address() const { return reinterpret_cast<int64_t>(memory_.get()); }
  /// Delivers the records, those from before a fault too. Throws if they did not all fit.
  void drain(std::span<const ir::Printer> prints) const;

 private:
  Stream stream_;
  std::shared_ptr<void> memory_;
};

}  // namespace tegula
