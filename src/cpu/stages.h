// Cuts a long chain of dependent instructions into stages, each of which runs over a batch of
// vectors before the next.
//
// A core overlaps the work on neighbouring vectors only as far as it can look ahead. On Zen 3, two
// sigmoids in bf16 took 26 ns for each vector in one loop, and 13 ns in stages.
#pragma once

#include "cpu/sweep_body.h"

namespace tegula::cpu {

/// The vectors of a batch. What passes between their stages stays in the nearest cache.
constexpr int kBatchVectors = 16;

struct Stage {
  ir::Block nodes = {};
  /// The values that it takes from earlier stages, and those that it leaves for later ones.
  ir::Block taken = {}, left = {};
};

/// The nodes inside `body`, in order. The last stage also has what the totals need.
std::vector<Stage> stages_of(const SweepBody& body);

}  // namespace tegula::cpu
