// What a Print does with its operands. The calculator and compiled programs share this.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ir/program.h"

namespace tegula::ir {

/// What a Print needs besides its operands' sizes and elements.
struct Printer {
  struct Operand {
    DType dtype;
    int rank;
  };

  Origin origin;
  Message message;
  std::vector<Operand> operands;
};

Printer printer_of(const Node& print);

/// One operand of a Print.
struct Shown {
  std::vector<int64_t> shape;
  /// In row-major order.
  std::string bytes;
};

/// The dtype's name in a .npy file, as "<f4", if NumPy has it.
std::optional<std::string_view> numpy_name(DType dtype);

/// Writes one whole line to standard output, or one .npy file. Throws if the write fails.
void deliver(const Printer& print, std::span<const Shown> operands);

}  // namespace tegula::ir
