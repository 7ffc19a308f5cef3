// How dtypes, constants and primitives are written over a prelude. All preludes share these names.
#pragma once

#include "ir/program.h"

namespace tegula::codegen {

/// The type of one element in memory.
std::string storage_type(DType dtype);
/// The type of a value in registers: a vector on a CPU, one element on a GPU. 8- and 16-bit
/// integers are held as I32.
std::string register_type(DType dtype);

std::string spell_constant(ir::Bits bits, DType dtype);
/// An Elementwise node, given the names of its operands.
std::string spell_elementwise(const ir::Node& node, const std::vector<std::string>& operands);

/// Arithmetic on floats that are held as their bits. Kernels have only what needs no library.
bool can_spell(ir::RealOp op);
std::string spell_real(ir::RealOp op, const std::string& a, const std::string& b);

}  // namespace tegula::codegen
