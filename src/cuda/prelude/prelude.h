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

#include "atomic.h"
#include "convert.h"
#include "copy_tile.h"
#include "elementwise.h"
#include "fragments.h"
#include "index.h"
#include "library_math.h"
#include "load_store.h"
#include "matmul.h"
#include "reduce.h"
#include "scan_sort.h"
#include "types.h"
