// Shares the scan of a long row among iterations, in the order that every scan has; see kScanChunk.
// Only the carries follow each other, and they are few:
//
//                                    %1: [n, 4748, 32] = %0[a0, 32 * a1 + a2]
//   %1: [n, 151936] = scan %0  ->    %2: [n, 4748] = reduce %1 in 1 lanes by runs of 32
//                                    %3: [n, 4748] = scan %2 in 1 lanes
//                                    %4 = add (scan %1), %3[a0, a1 - 1]
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program split_scans(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
