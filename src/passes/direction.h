// Which way does an access run through memory?
#pragma once

#include <limits>

#include "ir/schedule.h"
#include "passes/statement.h"

namespace tegula::passes {

/// How an access moves along one dim of its domain, in elements of its buffer.
struct Stride {
  double step = 0;
  /// Where the index divides the coordinate, `step` holds for only `run` points, and runs start
  /// `jump` apart.
  double run = std::numeric_limits<double>::infinity();
  double jump = 0;
  /// An index operand differs along the dim; `step` is then that of the dim which it indexes.
  bool is_indexed = false;
  /// One that indexes another dim does too, so neighbours lie anywhere along that.
  bool is_scattered = false;
  /// Along a dim that only an index moves: how many places that chooses from.
  double range = 0;
  /// The step and the run are the same in every call.
  bool is_constant = false;

  bool operator==(const Stride&) const = default;

  bool divides() const { return run != std::numeric_limits<double>::infinity(); }
  bool moves() const { return step != 0 || jump != 0; }
  bool is_contiguous() const { return step == 1 && run > 1 && !is_indexed; }
  /// Whether each of its elements in turn serves a `run` of points.
  bool is_packed() const { return step == 0 && jump == 1 && !is_indexed; }
  /// Whether a vector along the dim is one load.
  bool is_plain() const { return step <= 1 && !divides() && !is_indexed; }
};

/// For each dim of the domain of `access`. Steps are without their signs.
std::vector<Stride> strides_of(const ir::Program& program, const Access& access,
                               const ir::Sizes& sizes);

/// The last dim along which `access` steps by one element, whatever the sizes.
std::optional<int> contiguous_dim(const ir::Program& program, const Access& access);

/// The dim along which most of the bytes that `accesses` reach are contiguous; of equals, the last.
std::optional<int> main_direction(const ir::Program& program, std::span<const Access> accesses,
                                  const ir::Sizes& sizes);

/// The place of the one that reaches the most bytes; of equals, the first.
std::optional<size_t> heaviest_of(const ir::Program& program, std::span<const Access> accesses,
                                  const ir::Sizes& sizes);

/// The dims from the widest apart in memory to the nearest. Those without a stride keep their
/// places.
std::vector<int> memory_order(std::span<const Stride> strides);
/// That of the first `rank` dims, for the one of `accesses` that reaches the most bytes.
std::vector<int> memory_order(const ir::Program& program, std::span<const Access> accesses,
                              size_t rank, const ir::Sizes& sizes);

/// The last dim of the domain of `access`, cut wherever its index divides the coordinate exactly.
ir::Shape parts_of_last_dim(const ir::Program& program, const Access& access,
                            const ir::Sizes& sizes);
/// From a domain that ends in those parts to `shape`.
ir::IndexMap with_last_dim_in_parts(const ir::Shape& shape, const ir::Shape& parts);

/// Whether what `matrices` is computed from runs along its second last dim. The answer owes nothing
/// to the sizes of a call, since it can change the order of a product's sums.
bool is_column_major(const ir::Program& program, ir::Value matrices);

}  // namespace tegula::passes
