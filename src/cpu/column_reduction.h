// Prints a Sweep that reduces its last dim while its lanes run along another: each lane is the
// reduction of one column. Short columns are totalled in registers, a vector at a time. Long ones
// are read in bands of four rows, with the lanes of the tree in memory.
#pragma once

#include "cpu/sweep_emitter.h"

namespace tegula::cpu {

void reduce_columns(Context& context, const ir::Node& sweep);

}  // namespace tegula::cpu
