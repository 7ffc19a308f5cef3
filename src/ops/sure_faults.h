// Finds the races between parallel iterations, and the reads of unwritten elements, that tracing
// can prove. The calculator finds the rest, on data.
//
// A proof is a witness: two iterations that touch one element, or an element that a first
// iteration reads and no earlier write reaches. It is a condition on the call's sizes, so a program
// that is sound for one row is guarded against running on two.
#pragma once

#include "ir/program.h"

namespace tegula::ops {

/// `program` is the current trace's, and is finished.
void reject_sure_faults(const ir::Program& program);

}  // namespace tegula::ops
