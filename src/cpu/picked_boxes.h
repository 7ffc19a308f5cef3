// An index that differs from lane to lane reaches its cache lines in no order, so no hardware
// prefetcher follows it. Where a loop will come to most lines of some box of the buffer, those are
// prefetched in order first.
//
//   sweep [4, 1000]: y[a0, a1] = x[a0, ids[a0, a1]]    ->    before each a0, all of x[a0 + 1, :]
#pragma once

#include "cpu/sweep_body.h"
#include "passes/machine.h"

namespace tegula::cpu {

struct PickedBox {
  struct Leg {
    ir::Expr step, count;
    bool operator==(const Leg&) const = default;
  };

  int buffer;
  /// How many of the sweep's loops are around it.
  int depth;
  /// Its contiguous runs of elements: where the first starts, their length, and where the rest lie.
  ir::Expr start, run;
  std::vector<Leg> legs;
  /// Whether it is worth prefetching, and stays in a cache until it is used.
  ir::Expr condition;

  bool operator==(const PickedBox&) const = default;
};

std::vector<PickedBox> picked_boxes(const ir::Program& program, const ir::Node& sweep,
                                    const SweepBody& body, const passes::Machine& machine);

}  // namespace tegula::cpu
