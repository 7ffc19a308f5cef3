// The Prints of a compiled program. On a GPU each waits for the stream.
#pragma once

#include <memory>

#include "ir/program.h"
#include "runtime/host.h"

namespace tegula {

/// Runs a Print that is outside kernels, where each operand loads the whole of a buffer.
void print_buffers(const ir::Node& print, void* const* pointers, const int64_t* symbols,
                   Host& host);

/// Takes the records of one launch; see codegen/records.h.
class MessageLog {
 public:
  explicit MessageLog(Host& host);

  int64_t address() const { return reinterpret_cast<int64_t>(memory_.get()); }
  /// Delivers the records, those from before a fault too. Throws if they did not all fit.
  void drain(std::span<const ir::Node* const> prints) const;

 private:
  Stream stream_;
  std::shared_ptr<void> memory_;
};

}  // namespace tegula
