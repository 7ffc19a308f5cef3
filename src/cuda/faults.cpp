#include "cuda/faults.h"

#include <atomic>
#include <map>

#include "support/fail.h"
#include "support/fork.h"

namespace tegula::cuda {
namespace {

/// With whether the message shows values.
using Faults = std::vector<std::tuple<ErrorKind, std::string, bool>>;

struct Table {
  /// Fault n is at n - 1.
  Faults faults;
  /// Tracing the same line again and again must not grow the table.
  std::map<Faults, int32_t> bases;
};

std::mutex mutex;
[[maybe_unused]] const bool fork_safe = hold_across_fork<mutex>();

/// Needs `mutex`. Never destroyed, since other threads may still be running at exit.
Table& table() {
  static Table& instance = *new Table;
  return instance;
}

}  // namespace

int32_t register_faults(const std::vector<codegen::Check>& checks) {
  Faults faults;
  for (const auto& [origin, fault, shows_values] : checks)
    faults.emplace_back(fault.kind, origin.describe(fault.message), shows_values);
  const std::lock_guard lock(mutex);
  Faults& all = table().faults;
  const auto [slot, is_new] = table().bases.try_emplace(faults, static_cast<int32_t>(all.size()));
  if (is_new) all.insert(all.end(), faults.begin(), faults.end());
  return slot->second;
}

bool has_fault(const Gpu& gpu) { return gpu.fault_word.load() != 0; }

void raise_fault(const Gpu& gpu) {
  if (!has_fault(gpu)) return;
  MappedWord::Memory& memory = *gpu.fault_word.on_host;
  const int32_t number = std::atomic_ref(memory.word).exchange(0);
  if (number == 0) return;  // another thread is raising it
  const std::lock_guard lock(mutex);
  ensure(number > 0 && number <= std::ssize(table().faults), "a kernel reported an unknown fault");
  const auto& [kind, message, shows_values] = table().faults[number - 1];
  const std::string words =
      ir::Fault{kind, message}.filled(std::span(memory.values).first(shows_values ? 2 : 0));
  std::atomic_ref(memory.has_values).store(0);
  fail(kind, words,
       "\nA GPU kernel found this after its launch, so it may belong to an earlier call, whose "
       "outputs are unspecified.");
}

}  // namespace tegula::cuda
