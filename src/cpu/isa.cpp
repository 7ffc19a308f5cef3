#include "cpu/isa.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <span>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "cpu/amx_access.h"
#include "support/fail.h"
#include "support/files.h"

namespace tegula::cpu {
namespace {

/// One of the prelude's implementations of a vector.
struct Unit {
  std::string_view name, macro;
  int lanes;
  std::span<const std::string_view> needs, can_use;
};

constexpr auto kAvx2 = std::to_array<std::string_view>({"avx2", "fma", "f16c"});
constexpr auto kAvx512 = std::to_array<std::string_view>(
    {"avx2", "avx512f", "avx512bw", "avx512dq", "avx512vl", "fma", "f16c", "bmi2"});
constexpr std::array kProducts = {kByteProducts, kBFloatProducts};
constexpr auto kWithAmx = std::to_array<std::string_view>(
    {"avx2", "avx512f", "avx512bw", "avx512dq", "avx512vl", "fma", "f16c", "bmi2", kAmx});
constexpr std::array kAmxProducts = {kByteProducts, kBFloatProducts, kAmxBFloat, kAmxBytes,
                                     kAmxHalf};
constexpr std::array<Unit, 4> kUnits = {{{"generic", "TEGULA_GENERIC", 4, {}, {}},
                                         {"avx2", "TEGULA_AVX2", 8, kAvx2, {}},
                                         {"avx512", "TEGULA_AVX512", 16, kAvx512, kProducts},
                                         {"amx", "TEGULA_AVX512", 16, kWithAmx, kAmxProducts}}};

bool has_unit(const Features& features, const Unit& unit) {
  return std::ranges::all_of(unit.needs,
                             [&](std::string_view name) { return features.contains(name); });
}

const Unit& widest_unit(const Features& features) {
  return *std::find_if(kUnits.rbegin(), kUnits.rend(),
                       [&](const Unit& unit) { return has_unit(features, unit); });
}

const Unit& unit_named(std::string_view isa) {
  const auto* unit = std::ranges::find(kUnits, isa, &Unit::name);
  if (unit == kUnits.end())
    fail(ErrorKind::Value,
         "TEGULA_ISA must be amx, avx512, avx2, generic or amx-model, but it is '", isa, "'.");
  return *unit;
}

/// The file of the libmvec that kernels would load, or null. They are linked with that very file,
/// since a compiler with a C library of its own, as conda's, may have an older one or none.
const char* find_libmvec() {
  void* const library = dlopen("libmvec.so.1", RTLD_NOW | RTLD_LOCAL);
  // This routine arrived in glibc 2.35, with the rest of those that the prelude calls.
  void* const routine = library != nullptr ? dlsym(library, "_ZGVdN8v_erff") : nullptr;
  Dl_info origin{};
  return routine != nullptr && dladdr(routine, &origin) != 0 ? origin.dli_fname : nullptr;
}

const char* libmvec_path() {
  static const char* const path = find_libmvec();
  return path;
}

bool uses_libmvec(const Features& features) { return features.contains("avx2") && has_libmvec(); }

}  // namespace

Features host_features() {
  Features features = usable_amx_features();
  features.emplace(kAmxModel);
#if defined(__x86_64__)
  // The built-in also checks that the system saves the wide registers, but older ones lack "f16c".
  __builtin_cpu_init();
  static const bool has_f16c = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  }();
  if (has_f16c) features.emplace("f16c");
#define TEGULA_DETECT(name) \
  if (__builtin_cpu_supports(name)) features.emplace(name)
  TEGULA_DETECT("avx2");
  TEGULA_DETECT("fma");
  TEGULA_DETECT("bmi2");
  TEGULA_DETECT("avx512f");
  TEGULA_DETECT("avx512bw");
  TEGULA_DETECT("avx512dq");
  TEGULA_DETECT("avx512vl");
  TEGULA_DETECT("avx512vnni");
  TEGULA_DETECT("avx512bf16");
#undef TEGULA_DETECT
#endif
  return features;
}

Features features_of(std::string_view isa) {
  const Unit& unit = unit_named(isa);
  return {unit.needs.begin(), unit.needs.end()};
}

std::vector<std::string_view> supported_isas() {
  std::vector<std::string_view> names;
  for (const Unit& unit : kUnits) {
    if (has_unit(host_features(), unit)) names.push_back(unit.name);
  }
  return names;
}

Features resolve_features() {
  const std::string wanted = environment_variable("TEGULA_ISA");
  const Unit& unit =
      wanted.empty() || wanted == kAmxModel ? widest_unit(host_features()) : unit_named(wanted);
  if (!has_unit(host_features(), unit)) {
    fail(ErrorKind::Value, "TEGULA_ISA is ", wanted,
         ", which this CPU lacks. Unset it, or choose from: ", join(supported_isas()), ".");
  }
  Features features = features_of(unit.name);
  for (const std::string_view name : unit.can_use) {
    if (host_features().contains(name)) features.emplace(name);
  }
  if (wanted == kAmxModel) {
    std::erase_if(features, is_of_amx);
    features.emplace(kAmxModel);
  }
  return features;
}

std::optional<std::string_view> amx_feature_for(const Features& features, DType operand) {
  if (itemsize(operand) > 2) return std::nullopt;
  if (features.contains(kAmxModel)) return kAmxModel;
  const std::string_view name = operand == bfloat16  ? kAmxBFloat
                                : operand == float16 ? kAmxHalf
                                                     : kAmxBytes;
  return features.contains(name) ? std::optional(name) : std::nullopt;
}

std::string_view isa_of(const Features& features) {
  return features.contains(kAmxModel) ? kAmxModel : widest_unit(features).name;
}
int lane_count(const Features& features) { return widest_unit(features).lanes; }

std::vector<std::string> missing_features(std::vector<std::string> features) {
  std::erase_if(features, [](const std::string& name) { return host_features().contains(name); });
  return features;
}

bool has_libmvec() { return libmvec_path() != nullptr; }

std::vector<std::string> compile_flags(const Features& features) {
  std::vector<std::string> flags = {"-std=c++20", "-fno-math-errno", "-fno-strict-aliasing",
                                    "-fwrapv",    "-fno-exceptions", "-fPIC",
                                    "-pipe"};
  flags.push_back(text("-D", widest_unit(features).macro));
#if defined(__x86_64__)
  // An export lists what it needs, so a -march in CXX must add nothing.
  flags.emplace_back("-march=x86-64");
#endif
  for (const std::string& feature : features) {
    if (!is_of_amx(feature)) flags.push_back("-m" + feature);
  }
  if (uses_libmvec(features)) flags.emplace_back("-DTEGULA_LIBMVEC");
  return flags;
}

std::vector<std::string> link_flags(const Features& features) {
  // Reading libstdc++'s symbols would take three quarters of the link, and kernels use none.
  std::vector<std::string> flags = {"-shared", "-nostdlib", "-Wl,--as-needed"};
  if (uses_libmvec(features)) flags.emplace_back(libmvec_path());
  flags.insert(flags.end(), {"-lm", "-lgcc", "-lc"});
  return flags;
}

}  // namespace tegula::cpu
