#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tegula {

/// One thing that a call of a plan would run.
struct PlanStep {
  enum class Kind : uint8_t { Kernel, Library };

  Kind kind = Kind::Kernel;
  /// How a kernel was scheduled, or what a library is asked for, in one line.
  std::string schedule;
  /// False if tensor data decides whether it runs, or how often. It is then listed once.
  bool is_certain = true;

  // The rest are for CUDA kernels alone.

  /// The size of the grid. Nothing if tensor data decides it.
  std::optional<int64_t> blocks = {};
  /// Of each thread.
  std::optional<int> registers = {};
  /// Each thread's stack: spilled registers, and arrays that could not be kept in registers.
  std::optional<int64_t> spill_bytes = {};
};

}  // namespace tegula
