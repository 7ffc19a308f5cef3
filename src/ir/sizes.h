// Numbers for a program's symbols, to weigh choices with. Code stays right for all sizes.
#pragma once

#include "ir/program.h"

namespace tegula::ir {

class Sizes {
 public:
  /// A symbol without a hint counts as a middling size.
  explicit Sizes(Hints hints = {}) : hints_(std::move(hints)) {}

  /// In the first iteration of a kernel's loops and the middle one of the host's, and at the point
  /// `axes`; 0 where that has no entry.
  int64_t of(const Expr& e, std::span<const int64_t> axes = {}) const;
  /// At least 1. That of a ragged tile is a whole tile's.
  double extent(const Expr& e) const;
  double count(std::span<const Expr> shape) const;

  bool knows(int symbol) const {
    return symbol >= 0 && symbol < std::ssize(hints_.values) && hints_.values[symbol];
  }
  /// For a symbol that it knows.
  int64_t& operator[](int symbol) { return hints_.values[symbol].value(); }

  bool operator==(const Sizes&) const = default;

 private:
  int64_t of(const Atom& atom, std::span<const int64_t> axes) const;

  Hints hints_;
};

}  // namespace tegula::ir
