// Which form the emitter gives an access, and what that costs: for those who weigh schedules.
#pragma once

#include "cpu/lane_patterns.h"

namespace tegula::cpu {

enum class AccessForm : uint8_t {
  Broadcast,   ///< one element for all lanes
  Contiguous,  ///< forwards or backwards
  Shuffled,    ///< a few loads and fixed shuffles; see lane_patterns.h
  Stretches,   ///< contiguous or broadcast, but for the vectors in which a quotient changes
  Strided,
  Gathered,  ///< at indices that differ from lane to lane
  ByLane,    ///< with the index arithmetic done for each lane
};

struct AccessCost {
  AccessForm form;
  /// For a whole vector, in units of one plain load or addition.
  int instructions;
};

/// With `coordinate` across the lanes. `is_gathered` says that an index operand differs along it.
AccessCost access_cost(const ir::Expr& offset, const ir::Expr& coordinate, int lanes, bool is_store,
                       bool is_gathered);

}  // namespace tegula::cpu
