// The SIMD vocabulary of generated CPU kernels, in namespace tegula::simd.
//
// Define exactly one of TEGULA_AVX512, TEGULA_AVX2 and TEGULA_GENERIC, and TEGULA_LIBMVEC when the
// kernel links glibc's libmvec (2.35 or later). Compile with -ffp-contract=off and no fast-math:
// the code relies on every operation rounding as written.
//
// Every kernel pays for what is included here, so the C++ library is not.
#pragma once

#if defined(TEGULA_AVX512) + defined(TEGULA_AVX2) + defined(TEGULA_GENERIC) != 1
#error "define exactly one of TEGULA_AVX512, TEGULA_AVX2 and TEGULA_GENERIC"
#endif

// Tegula's flags undo those in CXX, but a script can add more after them.
#if __FINITE_MATH_ONLY__ || (defined(__GCC_IEC_559) && __GCC_IEC_559 == 0)
#error "the compiler adds fast-math flags, which would change results. Set CXX to one that does not"
#endif

#include "convert.h"
#include "elementwise.h"
#include "fast_math.h"
#include "inline_math.h"
#include "lanes.h"
#include "library_math.h"
#include "load_store.h"

// Last, since they build on all of the above.
#include "amx_model.h"
#include "atomic.h"
#include "faults.h"
#include "gather.h"
#include "matmul.h"
#include "matmul_amx.h"
#include "matmul_decoded.h"
#include "matmul_stream.h"
#include "patterns.h"
#include "pieces.h"
#include "reduce.h"
#include "scan.h"
#include "sort.h"
#include "transposed_copy.h"
