// The kernels that this process has loaded, for any target, and which thread builds the rest.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "codegen/prelude_files.h"

namespace tegula::kernel_cache {

/// Whatever the target runs. It is unloaded with its last holder, which the cache is not.
using Code = std::shared_ptr<void>;

struct Kernel {
  std::string key;
  std::string_view source;
  /// Null until it is loaded.
  Code code = {};
  /// Each use of it is for another size class than that of the call.
  bool is_spare = true;

  std::string symbol() const { return "tegula_" + key; }
};
using Kernels = std::vector<Kernel*>;

/// The code of each source. `recipe_key` covers all that a kernel depends on but its source.
/// `load_or_compile` gets kernels that no other thread is working on, must `remember` each, and
/// returns those that it had to compile. Each distinct kernel counts as one compile or one cache
/// hit, unless it is spare. `spares` is by source, or empty if none is. Safe from many threads.
std::vector<Code> find_or_build(const std::vector<std::string>& sources,
                                const std::vector<bool>& spares, const std::string& recipe_key,
                                const std::function<Kernels(Kernels)>& load_or_compile);

/// Counts kernels that were compiled together. Spare ones add nothing, but alone they count as one.
void count_compiled(const Kernels& kernels);

/// The code of a kernel that was built elsewhere. `load` is called unless it is in memory.
Code find_or_load(const std::string& identity, bool is_spare, const std::function<Code()>& load);

void remember(Kernel& kernel, Code code);

/// Fills in the kernels that are in memory, and keeps only the rest.
void drop_loaded(Kernels& kernels);

std::vector<std::string> keys_of(const Kernels& kernels);

/// Deals kernels into one unit for each usable core, evenly by length of source.
std::vector<Kernels> split_into_units(Kernels kernels);

/// Hashed once for each target.
std::string prelude_digest(std::span<const PreludeFile> files);

/// The sole right, in this process, to build some keys. Waits until one of them at least is free,
/// and takes those that are.
class Claim {
 public:
  explicit Claim(const std::vector<std::string>& wanted);
  ~Claim();
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;

  bool has(const std::string& key) const { return keys_.contains(key); }

 private:
  std::set<std::string> keys_;
};

}  // namespace tegula::kernel_cache
