// Decides how each whole-tensor product runs, before anything is fused with it.
//
//   %2 = matmul %0, %1               b3[a0, a1] = %0
//   %3 = add %2, bias       ->       when n == 1:  a stream of weights, into b4
//   %4: bf16 = cast %3               when n > 4:   unless a library does it:
//   %5 = gelu %4                                     b4[a0, a1] = cast (add (matmul b3, b1), bias)
//                                    %5 = gelu b4[a0, a1]
//
// A product that is small, or whose operands repeat their data as a convolution's do, stays as it
// is unless its depth must be split. See product_forms.h for the forms.
//
// Needs: casts that are not yet expanded.
// Guarantees: the order of a product's sums follows only from its operands and from the sizes of
// the traced call, and not from what uses it. `verify` relies on that.
#pragma once

#include "passes/target.h"

namespace tegula::cuda {

ir::Program plan_products(const ir::Program& program, const passes::Target& target);

}  // namespace tegula::cuda
