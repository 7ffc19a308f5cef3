// What the assembler recorded of a kernel. It is read from the cubin, so a cached or exported
// kernel has it too.
#pragma once

#include <cstdint>
#include <string_view>

namespace tegula::cuda {

/// Both are for each thread.
struct CubinFacts {
  int registers = 0;
  /// Spilled registers, and arrays that could not be kept in registers.
  int64_t stack_bytes = 0;
};

/// The cubin holds one kernel. Throws if it is not an ELF file with such a record.
CubinFacts facts_of(std::string_view cubin);

}  // namespace tegula::cuda
