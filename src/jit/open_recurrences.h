// Lets `verify` follow the steps of a recurrence whose bits may differ from the calculator's.
//
// Written as a plain loop, each step is a node that can be tapped, checked and carried on from.
#pragma once

#include "ir/program.h"

namespace tegula {

/// Whether the node has a recurrence with such a step.
bool hides_inexact_steps(const ir::Node& node);
ir::Program with_open_recurrences(const ir::Program& traced);

}  // namespace tegula
