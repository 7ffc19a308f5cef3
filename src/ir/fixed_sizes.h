// Run-time sizes that some kernels take for constants, since the host runs those kernels only in
// calls that have these values.
#pragma once

#include <set>

#include "ir/program.h"

namespace tegula::ir {

struct FixedSizes {
  /// By symbol.
  std::map<int, int64_t> values = {};

  /// Holds in the calls that have them.
  Expr condition() const;
  /// Puts them in the place of their symbols.
  Replacement replacement() const;
  /// As "s1 = 3 and s2 = 8".
  std::string description() const;
};

/// While this lives, some buffers of a program have the shapes and strides that a kernel with fixed
/// sizes sees. That only informs choices: in such a call, both forms mean the same.
class FixedBuffers {
 public:
  FixedBuffers(Program& program, const FixedSizes& sizes, const std::set<int>& buffers);
  /// For all that `step` reaches, if it is a kernel with such sizes.
  FixedBuffers(Program& program, const Node& step);
  ~FixedBuffers();
  FixedBuffers(const FixedBuffers&) = delete;
  FixedBuffers& operator=(const FixedBuffers&) = delete;

 private:
  void fix(int buffer, const FixedSizes& sizes);

  Program& program_;
  std::map<int, Buffer> general_;
};

}  // namespace tegula::ir
