// Checks every pass and the compiled kernels against the calculator, bit for bit.
//
// No tolerance is needed. The calculator follows the target's reduction tree, so sums are exact
// ops like any other. For the functions that have an error bound, a copy of the program that also
// outputs each of their results is run first. The calculator checks each such result against its
// bound, on the very inputs that it had, and carries on from it. Since fusion changes no bit, the
// real program must then match exactly.
#pragma once

#include "runtime/executable.h"

namespace tegula {

/// Throws ErrorKind::Verify, naming the pass, the op and the user's line. `compiled` must come
/// from `passes`, and is asked for only once those are found right. The arguments are left
/// unchanged. `stream` must be on their device.
void verify(const ir::Traced& traced, const ir::Arguments& arguments,
            const codegen::Backend& backend, std::span<const passes::Pass> passes,
            const std::function<const Executable&()>& compiled, Stream stream = {});

/// Whether two builds of one program leave the same results, and the same arguments, but for the
/// payloads of NaNs.
bool give_same_bits(const ir::Traced& traced, const ir::Arguments& arguments, const Executable& a,
                    const Executable& b, Stream stream);

}  // namespace tegula
