// The numbers that the compiler and the prelude must agree on. Both include this file.
#pragma once

namespace tegula::simt {

// The elements that a thread loads at once: 16 bytes of the 16-bit floats.
constexpr int kPackSize = 8;
// One for each element that a full block holds at once.
constexpr int kTreeLanes = 2048;
// The elements that a scan takes in order.
constexpr int kScanChunk = 32;

}  // namespace tegula::simt
