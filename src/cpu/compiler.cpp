#include "cpu/compiler.h"

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <future>
#include <map>
#include <optional>

#include "cpu/toolchain.h"
#include "resources/disk_cache.h"
#include "resources/kernel_cache.h"
#include "resources/stats.h"
#include "support/debug.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/lasting.h"
#include "support/library.h"
#include "support/process.h"
#include "support/sha256.h"

namespace tegula::cpu {
namespace {

using namespace kernel_cache;
using Words = std::vector<std::string>;

constexpr size_t most_output_bytes = 8000;

// Precompiled preludes that may fail in a row before this process stops making them.
constexpr int most_prelude_failures = 2;

struct PreludeFailures {
  std::map<std::string, int> by_recipe;
};

/// Fills in all the kernels that a library holds. Returns the loader's complaint, if any.
std::string load_kernels(const Kernel& first, std::string_view bytes, const Kernels& kernels) {
  const LoadedLibrary library = load_library("tegula-" + first.key, bytes);
  if (library.handle == nullptr) return library.complaint;
  std::string complaint;
  for (Kernel* kernel : kernels) {
    if (kernel->code != nullptr) continue;
    if (void* function = dlsym(library.handle.get(), kernel->symbol().c_str())) {
      remember(*kernel, {library.handle, function});
    } else {
      complaint = dlerror();
    }
  }
  return complaint;
}

/// A compiler with its flags.
struct Recipe {
  Toolchain toolchain;
  Features features;
  Words command = {};
  std::string key = {};  ///< covers all that a kernel depends on, but for its own source
};

Recipe make_recipe(const Features& features) {
  Recipe recipe{find_toolchain(), features};
  recipe.command = recipe.toolchain.exact_command();
  for (const std::string& flag : compile_flags(features)) recipe.command.push_back(flag);
  recipe.key = sha256(join(
      Words{prelude_digest(prelude_files()), sha256(recipe.toolchain.identity),
            sha256(recipe.toolchain.version), join(recipe.command), join(link_flags(features))},
      "\n"));
  return recipe;
}

ProcessResult run_compiler(const Recipe& recipe, const WorkFolder& work,
                           std::initializer_list<Words> arguments) {
  Words command = recipe.command;
  for (const Words& words : arguments) command.insert(command.end(), words.begin(), words.end());
  // With TMPDIR in the work folder, even a killed compiler leaves nothing behind. But clang takes a
  // percent sign there for a place to put a random digit.
  Words settings = {"LC_ALL=C"};
  if (!recipe.toolchain.is_clang || work.path().find('%') == std::string::npos)
    settings.push_back("TMPDIR=" + work.path());
  return run_process(command, settings);
}

[[noreturn]] void fail_compile(const Recipe& recipe, const ProcessResult& result) {
  fail(ErrorKind::Compile, "could not build a kernel: ", join(recipe.toolchain.command, " "), ' ',
       result, ".\n", result.output.substr(0, most_output_bytes));
}

/// Whether someone stopped the compiler, as Ctrl-C does, so that trying again would be wrong.
bool was_stopped(const ProcessResult& result) {
  return result.signal == SIGINT || result.signal == SIGTERM || result.signal == SIGKILL ||
         result.signal == SIGHUP || result.signal == SIGQUIT;
}

/// Writes the prelude's headers and a file that includes them before `code`, and returns its path.
std::string write_with_prelude(const WorkFolder& work, std::string_view code) {
  for (const PreludeFile& file : prelude_files()) work.write(file.name, file.text);
  return work.write("with_prelude.cpp", text("#include \"prelude.h\"\n", code));
}

void record_prelude_outcome(const Recipe& recipe, bool worked) {
  const Lasting<PreludeFailures> all;
  int& failures = all->by_recipe[recipe.key];
  failures = worked ? 0 : failures + 1;
}

bool prelude_keeps_failing(const Recipe& recipe) {
  return Lasting<PreludeFailures>()->by_recipe[recipe.key] >= most_prelude_failures;
}

/// The precompiled prelude's path, or nothing if kernels must do without.
std::optional<std::string> precompile_prelude(const Recipe& recipe, const DiskCache& cache) {
  const Claim claim({recipe.key});
  if (prelude_keeps_failing(recipe)) return std::nullopt;
  if (std::optional<std::string> path = cache.find_precompiled(recipe.key)) return path;

  const DebugTimer timer(text("precompile the ", isa_of(recipe.features), " prelude"));
  const WorkFolder work = cache.work_folder();
  const std::string output = work.path() + "/precompiled";
  // clang would otherwise look for the headers again, in a folder that is gone by then.
  const Words embed =
      recipe.toolchain.is_clang ? Words{"-Xclang", "-fmodules-embed-all-files"} : Words{};
  const ProcessResult result = run_compiler(
      recipe, work, {embed, {"-x", "c++-header", write_with_prelude(work, ""), "-o", output}});
  if (was_stopped(result)) fail_compile(recipe, result);
  std::optional<std::string> path;
  if (result.succeeded()) path = cache.publish_precompiled(output, recipe.key);
  if (!path) record_prelude_outcome(recipe, false);
  return path;
}

Words include_precompiled(const Recipe& recipe, const std::string& path) {
  if (recipe.toolchain.is_clang) return {"-include-pch", path};
  // g++ adds the suffix itself. No plain header has this name, so a rejection cannot go unnoticed.
  return {"-include", path.substr(0, path.rfind('.'))};
}

std::string translation_unit(const Kernels& kernels) {
  std::string unit = "using namespace tegula::simd;\n";
  for (const Kernel* kernel : kernels) {
    unit += text("\n#define TEGULA_KERNEL extern \"C\" int ", kernel->symbol(), '\n',
                 kernel->source, "\n\n#undef TEGULA_KERNEL\n");
  }
  return unit;
}

struct Built {
  std::string bytes;
  bool used_precompiled;
};

/// Compiles kernels into a library, and publishes that under `keys`.
Built build_unit(const Recipe& recipe, const DiskCache& cache,
                 const std::optional<std::string>& precompiled, const Kernels& kernels,
                 const Words& keys) {
  const WorkFolder work = cache.work_folder();
  const std::string library = work.path() + "/kernels.so";
  const std::string code = translation_unit(kernels);
  const auto compile = [&](const Words& include, const std::string& source) {
    return run_compiler(recipe, work,
                        {include, {source, "-o", library}, link_flags(recipe.features)});
  };
  const auto built = [&](const ProcessResult& result) {
    if (was_stopped(result)) fail_compile(recipe, result);
    return result.succeeded() && access(library.c_str(), F_OK) == 0;
  };
  const bool with_precompiled =
      precompiled &&
      built(compile(include_precompiled(recipe, *precompiled), work.write("kernels.cpp", code)));
  if (!with_precompiled) {
    // Only the plain headers can tell a bad kernel from an evicted or rejected prelude.
    const ProcessResult result = compile({}, write_with_prelude(work, code));
    if (!built(result)) fail_compile(recipe, result);
  }
  std::optional<std::string> bytes = read_file(library);
  if (!bytes) fail(ErrorKind::Compile, "could not read the library that was built, ", library);
  cache.publish(library, keys);
  return {std::move(*bytes), with_precompiled};
}

/// Returns those of the kernels that had to be compiled.
Kernels load_or_compile(const Recipe& recipe, Kernels kernels) {
  const DiskCache cache;
  {
    const DebugTimer timer(text("look for ", kernels.size(), " kernel(s) on disk"));
    for (const Kernel* kernel : kernels) {
      if (kernel->code != nullptr) continue;
      if (const auto bytes = cache.find(kernel->key)) load_kernels(*kernel, *bytes, kernels);
    }
  }
  drop_loaded(kernels);
  if (kernels.empty()) return {};

  require_compile_allowed();
  const std::optional<std::string> precompiled = precompile_prelude(recipe, cache);
  const DebugTimer timer(text("compile ", kernels.size(), " kernel(s)"));
  const std::vector<Kernels> units = split_into_units(kernels);
  const auto build = [&](size_t unit) {
    return build_unit(recipe, cache, precompiled, units[unit], keys_of(units[unit]));
  };
  std::vector<std::future<Built>> others;  // these join when destroyed, so errors are safe
  for (size_t unit = 1; unit < units.size(); ++unit) others.push_back(std::async(build, unit));
  bool served = true;
  for (size_t unit = 0; unit < units.size(); ++unit) {
    const Built built = unit == 0 ? build(0) : others[unit - 1].get();
    served &= built.used_precompiled;
    // On this thread, which holds the loader's lock if it is in a plugin's static constructor or
    // destructor.
    const std::string complaint = load_kernels(*units[unit][0], built.bytes, units[unit]);
    if (!complaint.empty()) fail(ErrorKind::Compile, "could not load a kernel: ", complaint);
  }
  if (precompiled) {
    record_prelude_outcome(recipe, served);
    if (!served) cache.discard_precompiled(recipe.key);
  }
  cache.trim();
  return kernels;
}

}  // namespace

std::vector<LoadedKernel> build_kernels(const std::vector<std::string>& sources,
                                        const Features& features, const std::vector<bool>& spares) {
  if (sources.empty()) return {};
  const Recipe recipe = make_recipe(features);
  return find_or_build(sources, spares, recipe.key,
                       [&](const Kernels& missing) { return load_or_compile(recipe, missing); });
}

Library build_library(const std::vector<std::string>& sources, const Features& features,
                      const std::vector<bool>& spares) {
  const Recipe recipe = make_recipe(features);
  Library library;
  std::map<std::string_view, Kernel> by_source;
  Kernels distinct;
  for (const std::string& source : sources) {
    const auto [slot, is_new] = by_source.try_emplace(source, Kernel{sha256(source), source});
    if (is_new) distinct.push_back(&slot->second);
    if (spares.empty() || !spares[library.symbols.size()]) slot->second.is_spare = false;
    library.symbols.push_back(slot->second.symbol());
  }
  const std::string key = sha256(text(recipe.key, " library ", join(keys_of(distinct))));
  const DiskCache cache;
  if (std::optional<std::string> bytes = cache.find(key)) {
    library.bytes = std::move(*bytes);
    return library;
  }

  require_compile_allowed();
  library.bytes =
      build_unit(recipe, cache, precompile_prelude(recipe, cache), distinct, {key}).bytes;
  kernel_cache::count_compiled(distinct);
  cache.trim();
  return library;
}

}  // namespace tegula::cpu
