#include "runtime/kernel_cache.h"

#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <map>

#include "runtime/stats.h"
#include "support/fork.h"
#include "support/sha256.h"
#include "support/text.h"

namespace tegula::kernel_cache {
namespace {

constexpr size_t most_compilers = 16;  // each takes some 200 MB

/// What this process has loaded, and what its threads are working on.
struct Registry {
  std::map<std::string, void*> loaded;
  std::map<const PreludeFile*, std::string> prelude_digests;
  std::set<std::string> claimed;
  std::condition_variable released;
};

std::mutex mutex;

/// Needs `mutex`. Never destroyed, since other threads may still be building at exit.
Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

/// The threads that held claims, or waited for them, do not exist in a child.
void forget_other_threads() {
  registry().claimed.clear();
  new (&registry().released) std::condition_variable;
}

[[maybe_unused]] const bool fork_safe =
    hold_across_fork<mutex>() && pthread_atfork(nullptr, nullptr, forget_other_threads) == 0;

}  // namespace

Claim::Claim(const std::vector<std::string>& wanted) {
  std::unique_lock lock(mutex);
  registry().released.wait(lock, [&] {
    for (const std::string& key : wanted) {
      if (registry().claimed.insert(key).second) keys_.insert(key);
    }
    return !keys_.empty();
  });
}

Claim::~Claim() {
  const std::lock_guard lock(mutex);
  for (const std::string& key : keys_) registry().claimed.erase(key);
  registry().released.notify_all();
}

std::vector<std::string> keys_of(const Kernels& kernels) {
  std::vector<std::string> keys;
  for (const Kernel* kernel : kernels) keys.push_back(kernel->key);
  return keys;
}

void remember(Kernel& kernel, void* code) {
  const std::lock_guard lock(mutex);
  registry().loaded[kernel.key] = kernel.code = code;
}

void drop_loaded(Kernels& kernels) {
  const std::lock_guard lock(mutex);
  for (Kernel* kernel : kernels) {
    const auto found = registry().loaded.find(kernel->key);
    if (found != registry().loaded.end()) kernel->code = found->second;
  }
  std::erase_if(kernels, [](const Kernel* kernel) { return kernel->code != nullptr; });
}

std::string prelude_digest(std::span<const PreludeFile> files) {
  const std::lock_guard lock(mutex);
  std::string& digest = registry().prelude_digests[files.data()];
  if (digest.empty()) {
    digest = sha256(join(
        files, "", [](const PreludeFile& file) { return text(file.name, '\0', file.text, '\0'); }));
  }
  return digest;
}

std::vector<Kernels> split_into_units(Kernels kernels) {
  cpu_set_t cores;
  const size_t core_count =
      sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : most_compilers;
  std::vector<Kernels> units(std::min({kernels.size(), core_count, most_compilers}));
  std::vector<size_t> lengths(units.size());
  std::sort(kernels.begin(), kernels.end(),
            [](const Kernel* a, const Kernel* b) { return a->source.size() > b->source.size(); });
  for (Kernel* kernel : kernels) {
    const auto shortest = std::min_element(lengths.begin(), lengths.end());
    *shortest += kernel->source.size() + 1;
    units[shortest - lengths.begin()].push_back(kernel);
  }
  return units;
}

std::vector<void*> find_or_build(const std::vector<std::string>& sources,
                                 const std::string& recipe_key,
                                 const std::function<int64_t(Kernels)>& load_or_compile) {
  std::map<std::string_view, Kernel> by_source;
  Kernels missing;
  for (const std::string& source : sources) {
    const auto [slot, is_new] = by_source.try_emplace(source);
    if (!is_new) continue;
    slot->second = {sha256(recipe_key + source), source};
    missing.push_back(&slot->second);
  }

  // A thread waits for others' kernels only while it holds none, so threads cannot deadlock.
  int64_t compiled = 0;
  for (drop_loaded(missing); !missing.empty(); drop_loaded(missing)) {
    const Claim claim(keys_of(missing));
    Kernels mine = missing;
    std::erase_if(mine, [&](const Kernel* kernel) { return !claim.has(kernel->key); });
    drop_loaded(mine);
    if (!mine.empty()) compiled += load_or_compile(mine);
  }
  count_cache_hits(std::ssize(by_source) - compiled);

  std::vector<void*> codes;
  for (const std::string& source : sources) codes.push_back(by_source.at(source).code);
  return codes;
}

void* find_or_load(const std::string& identity, const std::function<void*()>& load) {
  return find_or_build({identity}, "loaded", [&](const Kernels& missing) {
    remember(*missing[0], load());
    return 0;
  })[0];
}

}  // namespace tegula::kernel_cache
