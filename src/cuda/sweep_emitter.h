// Prints one Sweep for the threads of a block. See cuda/schedule.h for who does what.
#pragma once

#include "codegen/source.h"
#include "cuda/schedule.h"

namespace tegula::cuda {

/// What the sweeps of one kernel share.
struct KernelContext : codegen::KernelWriter {
  LocalMemory memory;
  /// What must hold for the iteration to move whole, aligned packs: conditions on sizes, and the
  /// alignment in bytes of each buffer's start.
  std::vector<ir::Expr> packing_conditions = {};
  std::map<int, int> packing_alignments = {};
  /// Whether some reduction passes values between warps.
  bool exchanges = false;

  bool is_in_registers(int buffer) const {
    return memory.buffers.contains(buffer) &&
           memory.buffers.at(buffer).kind == Placement::Kind::Registers;
  }
};

/// The code may use `thread`, `exchange` and the constant `kPacked`.
void emit_sweep(KernelContext& context, const ir::Node& sweep);

}  // namespace tegula::cuda
