#include "runtime/rehearsal.h"

#include <algorithm>
#include <utility>

namespace tegula {

Rehearsal::Rehearsal(const Executable& executable, const int64_t* symbols,
                     const CallSettings& settings, int64_t longest_loop)
    : executable_(executable),
      settings_(settings),
      longest_loop_(longest_loop),
      symbols_(symbols, symbols + executable.script().symbol_count) {}

bool Rehearsal::is_known(const ir::Expr& e) const {
  return is_unknown_.empty() || !ir::contains(e, [&](const ir::Atom& atom) {
           return atom.is_symbol() && is_unknown_[atom.id];
         });
}

bool Rehearsal::are_known(std::span<const ir::Expr> exprs) const {
  return std::ranges::all_of(exprs, [&](const ir::Expr& e) { return is_known(e); });
}

std::optional<int64_t> Rehearsal::value_of(const ir::Expr& e) const {
  return is_known(e) ? std::optional(ir::evaluate(e, symbols())) : std::nullopt;
}

bool Rehearsal::surely_fails(const step::Require& step) const {
  return is_sure_ && value_of(step.condition) == 0;
}

void Rehearsal::forget(int symbol) {
  is_unknown_.resize(symbols_.size());
  is_unknown_[symbol] = true;
  symbols_[symbol] = 0;
}

void Rehearsal::rehearse(const StepList& steps) {
  for (const Step& step : steps) std::visit([&](const auto& held) { rehearse(held); }, step.action);
}

void Rehearsal::rehearse_unsure(const StepList& steps) {
  const bool was_sure = std::exchange(is_sure_, false);
  rehearse(steps);
  is_sure_ = was_sure;
}

void Rehearsal::rehearse(const step::Launch& step) {
  constexpr int64_t kPlenty = INT32_MAX;
  const codegen::KernelCode& code = script().kernels[step.kernel];
  EvaluatedLaunch evaluated(executable_, step.kernel, symbols(), settings_);
  codegen::Launch& launch = evaluated.launch;
  if (!is_known(code.iterations)) launch.iterations = kPlenty;
  if (!is_known(code.iteration_work)) launch.iteration_work = kPlenty;
  if (launch.iterations > 0) on_launch(step.kernel, launch);
}

void Rehearsal::rehearse(const step::Library& step) {
  const codegen::MatmulLibrary* library = settings_.library();
  if (library == nullptr) return rehearse(step.fallback);
  const ir::LibraryCall& call = script().library_calls[step.call];
  if (!are_known(call.sizes)) {
    if (on_library(step.call, nullptr)) rehearse_unsure(step.fallback);
    return;
  }
  const codegen::LibraryMatmul matmul = evaluate(call, symbols());
  if (!library->suits(matmul) || on_library(step.call, &matmul)) rehearse(step.fallback);
}

void Rehearsal::rehearse(const step::Bind& step) {
  on_read(step.slot);
  forget(step.symbol);
}

void Rehearsal::rehearse(const step::Print& step) {
  for (const int slot : step.slots) on_read(slot);
}

void Rehearsal::rehearse(const step::Loop& step) {
  const std::optional<int64_t> count = value_of(step.count);
  if (!count || *count > longest_loop_) {
    if (step.counter) forget(*step.counter);
    return count ? rehearse(step.body) : rehearse_unsure(step.body);
  }
  for (int64_t i = 0; i < *count; ++i) {
    if (step.counter) symbols_[*step.counter] = i;
    if (step.counter && !is_unknown_.empty()) is_unknown_[*step.counter] = false;
    rehearse(step.body);
  }
}

void Rehearsal::rehearse(const step::When& step) {
  const std::optional<int64_t> condition = value_of(step.condition);
  if (!condition) return rehearse_unsure(step.body);
  if (*condition != 0) rehearse(step.body);
}

}  // namespace tegula
