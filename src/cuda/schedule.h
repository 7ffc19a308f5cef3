// All that is decided about how one block runs a kernel's body, before any of it is printed.
#pragma once

#include "cuda/copies.h"

namespace tegula::cuda {

struct BlockSchedule {
  BlockSchedule(const ir::Program& program, const ir::Block& body, int architecture);

  int threads() const { return fragments.grid.threads(); }
  bool is_in_registers(int buffer) const {
    return fragments.buffers.contains(buffer) || memory.is_in(Placement::Kind::Registers, buffer);
  }

  Fragments fragments;
  LocalMemory memory;
  Copies copies;
  /// The steps that a barrier precedes.
  std::set<const ir::Node*> barriers;
};

}  // namespace tegula::cuda
