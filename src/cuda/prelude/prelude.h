// The vocabulary of generated CUDA kernels, in namespace tegula::simt. It is the CPU prelude's, on
// one element at a time.
//
// Compile with --fmad=false and no fast-math: the code relies on every operation rounding as
// written, with subnormals kept. There are no toolkit or C++ headers, and NVRTC parses all of this
// for every kernel, so it stays small.
#pragma once

// Tests run kernels on the host, where a shim supplies what ptx.h does and nothing else.
#ifndef TEGULA_HOST_SHIM
#include "ptx.h"
#endif

#include "convert.h"
#include "elementwise.h"
#include "index.h"
#include "library_math.h"
#include "load_store.h"
#include "types.h"

// Last, since it builds on all of the above.
#include "reduce.h"
