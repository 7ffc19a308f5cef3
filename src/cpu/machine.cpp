#include "cpu/machine.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "cpu/isa.h"
#include "cpu/threads.h"
#include "support/fail.h"
#include "support/files.h"

namespace tegula::cpu {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int kUsualCores = 8;

struct Family {
  std::string_view name, isa;
  /// Its features beyond those, for products.
  std::array<std::string_view, 5> products;
  int64_t own_kb, shared_kb_per_core;
};

constexpr std::array<Family, 6> kFamilies = {
    {{"generic", "generic", {}, 512, 2048},
     {"zen3", "avx2", {}, 512, 4096},
     {"zen4", "avx512", {kByteProducts, kBFloatProducts}, 1024, 4096},
     {"icelake", "avx512", {kByteProducts}, 1280, 1536},
     {"sapphirerapids", "amx", {kByteProducts, kBFloatProducts, kAmxBFloat, kAmxBytes}, 2048, 1920},
     {"graniterapids",
      "amx",
      {kByteProducts, kBFloatProducts, kAmxBFloat, kAmxBytes, kAmxHalf},
      2048,
      4032}}};

int64_t cache_bytes(int level, int64_t otherwise) {
  const int64_t bytes = sysconf(level);
  return bytes > 0 ? bytes : otherwise;
}

}  // namespace

passes::Machine host_machine() {
  Features features = resolve_features();
  const int lanes = lane_count(features);
  if (const std::string name = environment_variable("TEGULA_SCHEDULE_FOR"); !name.empty()) {
    passes::Machine machine = machine_named(name);
    machine.features = std::move(features);
    machine.lanes = lanes;
    return machine;
  }
  // A virtual machine sees the whole cache of its host, and shares it with others.
  constexpr int64_t kMostSharedPerCore = int64_t{8} << 20;
  static const int cores = usable_cores();
  static const int64_t own = cache_bytes(_SC_LEVEL2_CACHE_SIZE, kFamilies[0].own_kb << 10);
  static const int64_t shared = std::clamp(cache_bytes(_SC_LEVEL3_CACHE_SIZE, 0), own * cores,
                                           std::max(own, kMostSharedPerCore) * cores);
  return {std::move(features), cores, lanes, kLineBytes, own, shared};
}

passes::Machine machine_named(std::string_view name) {
  constexpr int kMostCores = 1024;
  const size_t times = std::min(name.rfind('x'), name.size());
  int cores = kUsualCores;
  const bool is_counted =
      times == name.size() || std::from_chars(name.begin() + times + 1, name.end(), cores) ==
                                  std::from_chars_result{name.end(), std::errc()};
  const auto* family = std::ranges::find(kFamilies, name.substr(0, times), &Family::name);
  if (family == kFamilies.end() || !is_counted || cores < 1 || cores > kMostCores) {
    fail(ErrorKind::Value, "[compile] unknown processor '", name, "'; use one of ",
         join(kFamilies, ", ", [](const Family& each) { return each.name; }),
         ", with a count of cores as in 'cpu:zen4x16' if that is not ", kUsualCores);
  }
  Features features = features_of(family->isa);
  for (const std::string_view feature : family->products) {
    if (!feature.empty()) features.emplace(feature);
  }
  const int lanes = lane_count(features);
  return {std::move(features),
          cores,
          lanes,
          kLineBytes,
          family->own_kb << 10,
          (family->shared_kb_per_core << 10) * cores};
}

}  // namespace tegula::cpu
