#pragma once

#include "ir/signature.h"
#include "support/stream.h"

namespace tegula {

/// Stand-ins on `device` for the arguments of a call, which a program can write without touching
/// the originals. They keep their strides, alignment and overlaps. Arrays that are on `device`
/// already, and that no write can reach, are not copied.
class ArrayCopies {
 public:
  /// `stream` is the call's. If a GPU is involved, this waits for it.
  ArrayCopies(const ir::Signature& signature, std::span<const ir::ArrayView> arrays, Device device,
              Stream stream);

  std::span<const ir::ArrayView> arrays() const { return copies_; }
  /// Copies those that the program writes over the originals.
  void write_back() const;

 private:
  const ir::Signature& signature_;
  std::span<const ir::ArrayView> originals_;
  Stream stream_;
  std::vector<ir::ArrayView> copies_;
  std::vector<std::shared_ptr<void>> blocks_;
};

}  // namespace tegula
