#pragma once

#include "cpu/decoding.h"
#include "cpu/loop_nest.h"
#include "cpu/sweep_emitter.h"

namespace tegula::cpu {

/// Prints `decoder`, the prelude's Decoder for a right operand, after what transposes its codes.
void print_decoder(Context& context, Decoding decoding, const LoopNest& loops);

}  // namespace tegula::cpu
