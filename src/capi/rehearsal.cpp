#include "capi/rehearsal.h"

#include <utility>

#include "support/fail.h"

namespace tegula::capi {

Rehearsal::Rehearsal(const Executable& executable, std::span<const int64_t> symbols,
                     const Host& host)
    : executable_(executable),
      host_(host),
      symbols_(symbols.begin(), symbols.end()),
      symbols_are_known_(symbols.size(), true) {
  const Script& script = executable.script();
  addresses_.resize(script.slot_count, reinterpret_cast<void*>(Workspace::kAlignmentBytes));
  offsets_.resize(script.slot_count);
  outputs_.resize(script.first_temporary - script.first_output);
  for (size_t i = 0; i < script.kernels.size(); ++i)
    executable.kernel(i).prepare(host.stream().device);
  rehearse(script.steps);
}

std::optional<int64_t> Rehearsal::value_of(const ir::Expr& e) const {
  const auto is_unknown = [&](const ir::Atom& atom) {
    return atom.is_symbol() && !symbols_are_known_[atom.id];
  };
  if (ir::contains(e, is_unknown)) return std::nullopt;
  return ir::evaluate(e, symbols_.data());
}

size_t Rehearsal::take(size_t bytes) {
  const std::optional<size_t> offset = workspace_.take(bytes);
  if (!offset) fail(ErrorKind::Memory, "the workspace does not fit an address space");
  return *offset;
}

void Rehearsal::rehearse(const StepList& steps) {
  for (const Step& step : steps) std::visit([&](const auto& held) { rehearse(held); }, step.action);
}

/// A body gives back all that it takes, so whether it runs does not move any later block.
void Rehearsal::rehearse_unsure(const StepList& steps) {
  const bool was_sure = std::exchange(is_sure_, false);
  rehearse(steps);
  is_sure_ = was_sure;
}

void Rehearsal::rehearse(const step::Allocate& step) {
  std::vector<int64_t> shape;
  for (const ir::Expr& size : step.shape) shape.push_back(size_of(size));
  const bool is_known = std::ranges::all_of(
      step.shape, [&](const ir::Expr& size) { return value_of(size).has_value(); });
  const size_t bytes = is_known ? byte_count(step.dtype, shape) : 0;
  const Script& script = executable_.script();
  if (step.slot < script.first_temporary) {
    outputs_[step.slot - script.first_output] = {step.dtype, shape};
  } else if (is_known) {
    offsets_[step.slot] = take(bytes);
  }
}

void Rehearsal::rehearse(const step::Release& step) {
  if (const auto offset = std::exchange(offsets_[step.slot], std::nullopt))
    workspace_.give_back(*offset);
}

void Rehearsal::rehearse(const step::Launch& step) {
  // A launch needs no less for being larger, and this is more than any device runs at once.
  constexpr int64_t kPlenty = INT32_MAX;
  const codegen::KernelCode& code = executable_.script().kernels[step.kernel];
  EvaluatedLaunch evaluated(executable_, step.kernel, addresses_.data(), symbols_.data(), host_);
  codegen::Launch& launch = evaluated.launch;
  launch.iterations = value_of(code.iterations).value_or(kPlenty);
  launch.iteration_work = value_of(code.iteration_work).value_or(kPlenty);
  if (launch.iterations <= 0 || value_of(code.scratch_bytes).value_or(-1) < 0) return;
  if (const size_t bytes = executable_.kernel(step.kernel).workspace_bytes(launch); bytes > 0)
    workspace_.give_back(take(bytes));
}

void Rehearsal::rehearse(const step::Require& step) {
  const auto is_known = [&](const ir::Expr& e) { return value_of(e).has_value(); };
  if (is_sure_ && is_known(step.condition) && std::ranges::all_of(step.values, is_known))
    step.enforce(symbols_.data());
}

void Rehearsal::rehearse(const step::Loop& step) {
  const std::optional<int64_t> count = value_of(step.count);
  if (step.counter) symbols_are_known_[*step.counter] = count.has_value();
  if (!count) return rehearse_unsure(step.body);
  for (int64_t i = 0; i < *count; ++i) {
    if (step.counter) symbols_[*step.counter] = i;
    rehearse(step.body);
  }
}

void Rehearsal::rehearse(const step::When& step) {
  const std::optional<int64_t> condition = value_of(step.condition);
  if (!condition) return rehearse_unsure(step.body);
  if (*condition != 0) rehearse(step.body);
}

}  // namespace tegula::capi
