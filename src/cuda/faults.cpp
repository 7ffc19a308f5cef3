#include "cuda/faults.h"

#include <algorithm>
#include <atomic>
#include <map>

#include "support/fail.h"
#include "support/lasting.h"

namespace tegula::cuda {
namespace {

struct Table {
  std::map<int32_t, std::weak_ptr<const Faults>> by_base;

  bool is_needed() const {
    return std::ranges::any_of(by_base, [](const auto& entry) { return !entry.second.expired(); });
  }
};

}  // namespace

std::shared_ptr<const Faults> register_faults(const std::vector<codegen::Check>& checks) {
  if (checks.empty()) return nullptr;
  const auto faults = std::make_shared<Faults>();
  for (const auto& [origin, fault, shows_values] : checks)
    faults->errors.emplace_back(fault.kind, origin.describe(fault.message), shows_values);
  const Lasting<Table> table;
  std::erase_if(table->by_base, [](const auto& entry) { return entry.second.expired(); });
  for (const auto& [base, entry] : table->by_base) {
    std::shared_ptr<const Faults> other = entry.lock();
    if (other == nullptr) continue;
    if (other->errors == faults->errors) return other;
    // The first gap that is wide enough.
    if (base - faults->base < std::ssize(checks))
      faults->base = base + static_cast<int32_t>(other->errors.size());
  }
  table->by_base[faults->base] = faults;
  return faults;
}

bool has_fault(const Gpu& gpu) { return gpu.fault_word.load() != 0; }

void raise_fault(const Gpu& gpu) {
  if (!has_fault(gpu)) return;
  const Lasting<Table> table;
  const int32_t number = gpu.fault_word.load();
  if (number == 0) return;  // another thread has raised it
  // They may go as soon as the word is clear.
  const auto after = table->by_base.lower_bound(number);
  const std::shared_ptr<const Faults> faults =
      after != table->by_base.begin() ? std::prev(after)->second.lock() : nullptr;
  MappedWord::Memory& memory = *gpu.fault_word.on_host;
  std::atomic_ref(memory.word).store(0);
  ensure(faults != nullptr && number - faults->base <= std::ssize(faults->errors),
         "a kernel reported an unknown fault");
  const auto& [kind, message, shows_values] = faults->errors[number - faults->base - 1];
  const std::string words =
      ir::Fault{kind, message}.filled(std::span(memory.values).first(shows_values ? 2 : 0));
  std::atomic_ref(memory.has_values).store(0);
  fail(kind, words,
       "\nA GPU kernel found this after its launch, so it may belong to an earlier call, whose "
       "outputs are unspecified.");
}

}  // namespace tegula::cuda
