// How one kernel does its work, and what else the passes note about it. Any schedule gives the same
// bits as any other.
#pragma once

#include "ir/fixed_sizes.h"
#include "ir/sizes.h"

namespace tegula::ir {

struct Schedule {
  enum class Tiling : uint8_t {
    Blocks,   ///< an iteration takes a block of rows
    Lanes,    ///< it takes the rows of some lanes of the reduction tree, and keeps their totals
    Product,  ///< it takes a block of a matrix product
    Stream,   ///< it takes a block of the columns of a product with few rows, as reductions
    Written,  ///< the user's own parallel loop
    Batch,    ///< so many kernels, with their own schedules, as `blocks` says
  };

  Tiling tiling = Tiling::Written;
  /// The dims of the grid, outermost first. Each is one or more of the group's row dims, as one.
  std::vector<std::vector<int>> dims = {};
  /// How much an iteration takes of each; of a product, its rows and columns.
  Shape blocks = {};
  /// The one of `dims` that lies across the vector lanes, or kAlongRows. Without one, each loop
  /// nest takes what is cheapest for it.
  std::optional<int> lanes = {};
  /// What is contiguous along another dim than that is transposed in local memory.
  bool transposes = true;
  /// A tile keeps values for its later passes if they fit in this, and else computes them again.
  int64_t kept_bytes = 0;
  /// The last chunk of a reduction ends with its data, and is not padded to a whole one.
  bool trims_chunks = false;
  /// Several iterations share the depth of a product, and a later kernel adds their sums.
  bool splits_depth = false;
  /// Products of narrow numbers run on AMX. This can change bits, so it follows from the
  /// program and the machine, and never from the sizes of a call or from measuring.
  bool uses_amx = false;

  static constexpr int kAlongRows = -1;

  bool operator==(const Schedule&) const = default;
};

/// One line. Blocks that follow run-time sizes show their values under `sizes`, or else "n".
std::string to_string(const Schedule& schedule, const Sizes* sizes = nullptr);

/// Kernels that the host runs in place of others, when a call has other sizes.
struct SizeClass {
  /// Classes of one family are alternatives; -1 for a kernel that serves all sizes.
  int family = -1;
  int variant = 0;
  /// Holds in the calls of this class.
  Expr condition = 1;
  /// The same in words.
  std::string description = {};
  /// What the condition says of single sizes.
  FixedSizes fixed = {};

  bool excludes(const SizeClass& other) const {
    return family == other.family && variant != other.variant;
  }
  /// Whether the call that was traced is in another class.
  bool is_spare(const Program& program) const {
    return condition != 1 && Sizes(program.hints).of(condition) == 0;
  }
};

struct KernelNote {
  /// Why it is not part of an earlier one; empty for the first.
  std::string why_apart = {};
  /// What it was fused for, and is to be scheduled for. The first counts most.
  std::vector<Sizes> sizes = {};
  SizeClass size_class = {};
  std::optional<Schedule> schedule = {};
  /// The number of that choice in the program, and how many schedules there were to choose from.
  int choice = 0, candidates = 1;
  /// For `explain`: how it compares with those.
  std::vector<std::string> why_chosen = {};
  Workload workload = {};
};

}  // namespace tegula::ir
