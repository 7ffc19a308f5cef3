#include "resources/kernel_cache.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <utility>

#include "resources/stats.h"
#include "support/lasting.h"
#include "support/limits.h"
#include "support/sha256.h"
#include "support/text.h"

namespace tegula::kernel_cache {
namespace {

constexpr size_t most_compilers = 16;  // each takes some 200 MB

/// The kernels that something holds, and some that are gone.
struct Loaded {
  std::map<std::string, std::weak_ptr<void>> by_key;
  /// Sweeping whenever the map has doubled takes a constant time for each kernel.
  size_t next_sweep_size = 0;
};

struct PreludeDigests {
  std::map<const PreludeFile*, std::string> by_files;
};

/// What this process's threads are working on.
struct Claims {
  std::set<std::string> keys;
  std::condition_variable released;
  /// Of the threads that hold keys or wait for them.
  int count = 0;

  bool is_needed() const { return count > 0; }
};

/// The threads that held claims, or waited for them, do not exist in a child.
bool claims_are_inherited = false;
[[maybe_unused]] const int fork_watch =
    pthread_atfork(nullptr, nullptr, [] { claims_are_inherited = true; });

}  // namespace

Claim::Claim(const std::vector<std::string>& wanted) {
  Lasting<Claims> claims;
  if (std::exchange(claims_are_inherited, false)) {
    claims->keys.clear();
    new (&claims->released) std::condition_variable;
    claims->count = 0;
  }
  ++claims->count;
  claims->released.wait(claims.lock(), [&] {
    for (const std::string& key : wanted) {
      if (claims->keys.insert(key).second) keys_.insert(key);
    }
    return !keys_.empty();
  });
}

Claim::~Claim() {
  const Lasting<Claims> claims;
  for (const std::string& key : keys_) claims->keys.erase(key);
  --claims->count;
  claims->released.notify_all();
}

std::vector<std::string> keys_of(const Kernels& kernels) {
  std::vector<std::string> keys;
  for (const Kernel* kernel : kernels) keys.push_back(kernel->key);
  return keys;
}

void remember(Kernel& kernel, Code code) {
  kernel.code = std::move(code);
  const Lasting<Loaded> loaded;
  loaded->by_key[kernel.key] = kernel.code;
  if (loaded->by_key.size() < loaded->next_sweep_size) return;
  std::erase_if(loaded->by_key, [](const auto& entry) { return entry.second.expired(); });
  loaded->next_sweep_size = 2 * loaded->by_key.size();
}

void drop_loaded(Kernels& kernels) {
  const Lasting<Loaded> loaded;
  for (Kernel* kernel : kernels) {
    const auto found = loaded->by_key.find(kernel->key);
    if (kernel->code == nullptr && found != loaded->by_key.end())
      kernel->code = found->second.lock();
  }
  std::erase_if(kernels, [](const Kernel* kernel) { return kernel->code != nullptr; });
}

std::string prelude_digest(std::span<const PreludeFile> files) {
  const Lasting<PreludeDigests> digests;
  std::string& digest = digests->by_files[files.data()];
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
  const size_t quota = process_limits().cores;
  std::vector<Kernels> units(std::min({kernels.size(), core_count, quota, most_compilers}));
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

void count_compiled(const Kernels& kernels) {
  if (kernels.empty()) return;
  count_compiles(std::max<int64_t>(std::ranges::count(kernels, false, &Kernel::is_spare), 1));
}

std::vector<Code> find_or_build(const std::vector<std::string>& sources,
                                const std::vector<bool>& spares, const std::string& recipe_key,
                                const std::function<Kernels(Kernels)>& load_or_compile) {
  std::map<std::string_view, Kernel> by_source;
  Kernels missing;
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto [slot, is_new] = by_source.try_emplace(sources[i]);
    if (is_new) {
      slot->second = {sha256(recipe_key + sources[i]), sources[i]};
      missing.push_back(&slot->second);
    }
    if (spares.empty() || !spares[i]) slot->second.is_spare = false;
  }
  const int64_t wanted = std::ranges::count(missing, false, &Kernel::is_spare);

  // A thread waits for others' kernels only while it holds none, so threads cannot deadlock.
  Kernels compiled;
  for (drop_loaded(missing); !missing.empty(); drop_loaded(missing)) {
    const Claim claim(keys_of(missing));
    Kernels mine = missing;
    std::erase_if(mine, [&](const Kernel* kernel) { return !claim.has(kernel->key); });
    drop_loaded(mine);
    if (!mine.empty()) std::ranges::copy(load_or_compile(mine), std::back_inserter(compiled));
  }
  count_compiled(compiled);
  count_cache_hits(wanted - std::ranges::count(compiled, false, &Kernel::is_spare));

  std::vector<Code> codes;
  for (const std::string& source : sources) codes.push_back(by_source.at(source).code);
  return codes;
}

Code find_or_load(const std::string& identity, bool is_spare, const std::function<Code()>& load) {
  return find_or_build({identity}, {is_spare}, "loaded", [&](const Kernels& missing) {
    remember(*missing[0], load());
    return Kernels();
  })[0];
}

}  // namespace tegula::kernel_cache
