// What the emitters of one kernel share. Their code may use `thread`, `warps`, `shared` and
// `exchange`, and within a run of sweeps the flag `kPacked`.
#pragma once

#include <algorithm>

#include "codegen/source.h"
#include "cuda/schedule.h"

namespace tegula::cuda {

/// What must hold for a run of sweeps to take whole tiles and whole, aligned packs.
struct Packing {
  std::vector<ir::Expr> conditions;
  /// In bytes, of each buffer's start.
  std::map<int, int> alignments;

  void require(const ir::Expr& condition) {
    if (condition != 1 && std::ranges::count(conditions, condition) == 0)
      conditions.push_back(condition);
  }
};

struct KernelContext : codegen::KernelWriter {
  BlockSchedule schedule;
  Packing packing = {};
  /// Whether some reduction passes values between warps.
  bool exchanges = false;
  int runs_of_sweeps = 0;

  /// A loop, after one of the prelude's macros for unrolling.
  void loop(std::string_view unrolling, const std::string& head,
            const std::function<void()>& body) {
    out.line(unrolling);
    out.block(text("for (", head, ")"), body);
  }

  void wait_before(const ir::Node& step) {
    if (schedule.barriers.contains(&step)) out.line("sync_block();");
  }

  /// The statement that reports the fault of a Check or a Require.
  std::string report(const ir::Node& check, const std::string& culprit = "") {
    const std::string status = text("(fault_address, fault_base + ", names.status_of(check));
    return check.map.index.empty()
               ? text("report_fault", status, ");")
               : text("report_fault_with", status, ", ", fault_values(check, culprit), ");");
  }
};

/// Neighbouring sweeps that are neither copies nor Matmuls, with the barriers before them.
void emit_sweeps(KernelContext& context, const ir::Block& sweeps);

/// One of those. See cuda/thread_map.h and cuda/fragments.h for who does what.
void emit_ordinary_sweep(KernelContext& context, const ir::Node& sweep);
void emit_fragment_sweep(KernelContext& context, const ir::Node& sweep);

void emit_matmul(KernelContext& context, const ir::Node& sweep);

/// Starts a copy. Its tile is ready after `finish_copies` and a barrier.
void start_copy(KernelContext& context, const ir::Node& sweep);
void finish_copies(KernelContext& context);
/// A Loop, with its pipeline if it has one.
void emit_loop(KernelContext& context, const ir::Node& loop, const std::function<void()>& body);

}  // namespace tegula::cuda
