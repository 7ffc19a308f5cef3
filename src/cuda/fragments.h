// Which sweeps and Local buffers of a kernel take the tensor cores' layout; prelude/fragments.h
// defines it.
//
// The layout spreads from the results of matmuls. A buffer takes it if every access gives each
// element to the thread that holds it, and a sweep takes it if it touches such a buffer. So sums
// stay in registers through elementwise ops and row reductions, and into the next matmul. Whatever
// does not fit this passes through memory.
#pragma once

#include "cuda/thread_map.h"
#include "cuda/uses.h"

namespace tegula::cuda {

/// How many rows and columns of a tile one thread holds.
struct Slots {
  int64_t rows = 1, columns = 1;

  int64_t count() const { return rows * columns; }
};

struct WarpGrid {
  int down = kMostThreads / kWarpThreads;
  int across = 1;

  int threads() const { return down * across * kWarpThreads; }
  /// For a shape of constant capacity. With one dim, it is a column: one value for each row, which
  /// all the threads that share the row hold.
  Slots slots_for(const ir::Shape& shape) const;
  /// How far that many slots of all the threads reach.
  int64_t rows_in(Slots slots) const { return slots.rows * 8 * down; }
  int64_t columns_in(Slots slots) const { return slots.columns * 4 * across; }
};

/// Whether a write must leave alone the slots that lie past its extent, along each dim. It need not
/// if nothing reads them.
struct Masks {
  bool rows = false, columns = false;
};

struct FragmentBuffer {
  Slots slots;
  /// If the buffer starts afresh at some sweep, that one; else null.
  const ir::Node* first_sweep = nullptr;
  /// It holds f32, and the matmul that alone reads it does the cast that precedes each store.
  bool is_rounded_late = false;
};

struct Fragments {
  WarpGrid grid;
  /// Every Matmul's sweep is here.
  std::set<const ir::Node*> sweeps = {};
  std::map<int, FragmentBuffer> buffers = {};
  /// By Store to one of those buffers.
  std::map<const ir::Node*, Masks> masks = {};
};

Fragments plan_fragments(const ir::Program& program, const ir::Block& body, const Uses& uses);

}  // namespace tegula::cuda
