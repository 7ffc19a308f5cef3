// The whole public API.
#pragma once

#include "tegula/array.h"      // IWYU pragma: export
#include "tegula/compose.h"    // IWYU pragma: export
#include "tegula/dtype.h"      // IWYU pragma: export
#include "tegula/error.h"      // IWYU pragma: export
#include "tegula/extras.h"     // IWYU pragma: export
#include "tegula/gradients.h"  // IWYU pragma: export
#include "tegula/jit.h"        // IWYU pragma: export
#include "tegula/nn.h"         // IWYU pragma: export
#include "tegula/ops.h"        // IWYU pragma: export
#include "tegula/profile.h"    // IWYU pragma: export
#include "tegula/runtime.h"    // IWYU pragma: export
#include "tegula/scalar.h"     // IWYU pragma: export
#include "tegula/step.h"       // IWYU pragma: export
#include "tegula/tensor.h"     // IWYU pragma: export
