// The forms in which a product reads an operand from memory as it is.
#pragma once

#include "cpu/lane_patterns.h"
#include "ir/program.h"

namespace tegula::cpu {

/// The prelude's Matrix.
struct Steps {
  ir::Expr start;
  ir::Expr row;
  ir::Expr column;
  int64_t block_width = 0;
  ir::Expr block = {};
  int64_t block_height = 0;

  bool is_blocked() const { return block_width > 0 || block_height > 0; }
};

/// Of a 2-D Load or Store that has such a form.
std::optional<Steps> steps_of(const ir::Program& program, const ir::Node& access);

/// A matrix whose rows are runs of memory, or of zeros, that may lie anywhere: the windows of a
/// convolution over channels-last images.
struct Runs {
  int buffer;
  int64_t length;
  /// Of the run that starts at the column `length * axis 1` in the row `axis 0`.
  Place place;
};

std::optional<Runs> runs_of(const ir::Program& program, const ir::Node& matrix);

}  // namespace tegula::cpu
