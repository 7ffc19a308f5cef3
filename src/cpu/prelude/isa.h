// Picks the primitives of one instruction set. Each of the three files defines the same names:
//
//   Mask, eq, ne, lt, le, select, any, bit_*   masks and what makes or uses them
//   lanes_between, sqrt, fma, floor, ceil, trunc, rint
//   detail::larger, smaller                    a > b ? a : b, and a < b ? a : b
//   detail::multiply_add                       a * b + c, fused only where that is fast
//   detail::widen, narrow...                   changes of lane width
//   detail::to_double, round_to_int            conversions that compilers would scalarise
//   detail::read_part, write_part              masked memory access, where there is any
#pragma once

#if defined(TEGULA_AVX512)
#include "avx512.h"
#elif defined(TEGULA_AVX2)
#include "avx2.h"
#else
#include "generic.h"
#endif
