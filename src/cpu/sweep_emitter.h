// Prints one Sweep as loops over vectors: an unmasked body, and a masked tail.
#pragma once

#include <utility>

#include "codegen/source.h"
#include "cpu/memory_hints.h"
#include "ir/schedule.h"
#include "passes/target.h"

namespace tegula::cpu {

/// What the sweeps of one kernel share.
struct Context : codegen::KernelWriter {
  const passes::Target& target;
  MemoryHints hints;
  std::set<ir::Value> short_nans;
  /// The scratch that is in use at this point of the kernel.
  ir::Expr scratch_top = {};
  bool shows_values = false;
  /// How many symbols the emitter has made for indices. Their ids are below any program's.
  int index_symbols = 0;

  int lanes() const { return target.machine.lanes; }
  /// Those that the kernel was scheduled for.
  const ir::Sizes& sizes() const { return parallel.note->sizes[0]; }

  ir::Expr new_symbol() { return ir::loaded_symbol(INT32_MIN + index_symbols++); }

  /// The flag that says whether the buffer is stored past the cache; empty if it never is.
  std::string streams(int buffer) {
    return hints.streamed.contains(buffer) ? "streams_" + pointer(buffer) : "";
  }

  /// The statement that ends the kernel when the Check or Require fails.
  std::string fail(const ir::Node& check, const std::string& culprit = "") {
    const int status = names.status_of(check);
    if (check.map.index.empty()) return text("return ", status, ";");
    shows_values = true;
    return text("return fault(", status, ", memory, ", fault_values(check, culprit), ");");
  }

  std::string take_scratch(const ir::Expr& bytes) {
    return text("memory + (", print(std::exchange(scratch_top, scratch_top + bytes)), ")");
  }
};

void emit_sweep(Context& context, const ir::Node& sweep);

}  // namespace tegula::cpu
