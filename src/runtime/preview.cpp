#include "runtime/preview.h"

#include "runtime/devices.h"
#include "runtime/explain.h"
#include "runtime/rehearsal.h"
#include "support/text.h"

namespace tegula {
namespace {

class Preview final : public Rehearsal {
 public:
  Preview(const Executable& executable, const int64_t* symbols, const CallSettings& settings)
      : Rehearsal(executable, symbols, settings) {}

  std::vector<PlanStep> steps() && {
    rehearse(script().steps);
    return std::move(steps_);
  }

 private:
  void on_launch(int kernel, const codegen::Launch& launch) override {
    const codegen::KernelCode& code = script().kernels[kernel];
    const bool is_sized = value_of(code.iterations).has_value();
    PlanStep step{PlanStep::Kind::Kernel, code.schedule, is_sure() && is_sized};
    if (const auto footprint = executable().kernel(kernel).footprint(launch)) {
      if (is_sized && value_of(code.scratch_bytes)) step.blocks = footprint->blocks;
      step.registers = footprint->registers;
      step.spill_bytes = footprint->spill_bytes;
    }
    steps_.push_back(std::move(step));
  }

  bool on_library(int call, const codegen::LibraryMatmul* matmul) override {
    const codegen::MatmulLibrary& library = *settings().library();
    const Device device = settings().stream.device;
    const bool is_assumed = &engine_for(device) != &settings().engine;
    if (!is_assumed && !library.workspace_bytes(device)) return true;
    const ir::LibraryCall& code = script().library_calls[call];
    std::string schedule = text(library.name(), " ", describe(code));
    if (matmul != nullptr) {
      schedule += text(", ", matmul->batches, " x [", matmul->rows, ", ", matmul->depth, "] @ [",
                       matmul->depth, ", ", matmul->columns, "]");
    }
    steps_.push_back({PlanStep::Kind::Library, schedule, is_sure() && matmul != nullptr});
    return matmul == nullptr;
  }

  std::vector<PlanStep> steps_;
};

}  // namespace

std::vector<PlanStep> preview(const Executable& executable, const int64_t* symbols,
                              const CallSettings& settings) {
  return Preview(executable, symbols, settings).steps();
}

}  // namespace tegula
