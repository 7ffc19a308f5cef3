#include "cpu/isa.h"

#include <dlfcn.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "support/fail.h"
#include "support/files.h"

namespace tegula::cpu {
namespace {

Isa detect_best_isa() {
#if defined(__x86_64__)
  // The built-in also checks that the system saves the wide registers, but older ones lack "f16c".
  __builtin_cpu_init();
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("bmi2");
  if (avx2) return avx512 ? Isa::Avx512 : Isa::Avx2;
#endif
  return Isa::Generic;
}

Isa best_isa() {
  static const Isa best = detect_best_isa();
  return best;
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

bool uses_libmvec(Isa isa) { return isa != Isa::Generic && has_libmvec(); }

}  // namespace

Isa resolve_isa() {
  const std::string wanted = environment_variable("TEGULA_ISA");
  if (wanted.empty()) return best_isa();
  for (const Isa isa : {Isa::Generic, Isa::Avx2, Isa::Avx512}) {
    if (wanted != name(isa)) continue;
    if (isa <= best_isa()) return isa;
    fail(ErrorKind::Value, "TEGULA_ISA is ", wanted,
         ", which this CPU lacks. Unset it, or choose from: ", join(supported_isas(), ", ", name),
         ".");
  }
  fail(ErrorKind::Value, "TEGULA_ISA must be avx512, avx2 or generic, but it is '", wanted, "'.");
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas = {Isa::Generic, Isa::Avx2, Isa::Avx512};
  std::erase_if(isas, [](Isa isa) { return isa > best_isa(); });
  return isas;
}

std::string_view name(Isa isa) {
  return isa == Isa::Avx512 ? "avx512" : isa == Isa::Avx2 ? "avx2" : "generic";
}

int lane_count(Isa isa) { return isa == Isa::Avx512 ? 16 : isa == Isa::Avx2 ? 8 : 4; }

Extensions supported_extensions([[maybe_unused]] Isa isa) {
  Extensions extensions;
#if defined(__x86_64__)
  if (isa != Isa::Avx512) return extensions;
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512vnni")) extensions.emplace_back(kByteProducts);
  if (__builtin_cpu_supports("avx512bf16")) extensions.emplace_back(kBFloatProducts);
#endif
  return extensions;
}

std::vector<std::string> features(Isa isa, const Extensions& extensions) {
  std::vector<std::string> names;
  if (isa == Isa::Avx2) names = {"avx2", "fma", "f16c"};
  if (isa == Isa::Avx512)
    names = {"avx512f", "avx512bw", "avx512dq", "avx512vl", "fma", "f16c", "bmi2"};
  names.insert(names.end(), extensions.begin(), extensions.end());
  return names;
}

bool has_libmvec() { return libmvec_path() != nullptr; }

std::vector<std::string> compile_flags(Isa isa, const Extensions& extensions) {
  std::vector<std::string> flags = {"-std=c++20", "-fno-math-errno", "-fno-strict-aliasing",
                                    "-fwrapv",    "-fno-exceptions", "-fPIC",
                                    "-pipe"};
  flags.emplace_back(isa == Isa::Avx512 ? "-DTEGULA_AVX512"
                     : isa == Isa::Avx2 ? "-DTEGULA_AVX2"
                                        : "-DTEGULA_GENERIC");
#if defined(__x86_64__)
  // An export lists what it needs, so a -march in CXX must add nothing.
  flags.emplace_back("-march=x86-64");
#endif
  for (const std::string& feature : features(isa, extensions)) flags.push_back("-m" + feature);
  if (uses_libmvec(isa)) flags.emplace_back("-DTEGULA_LIBMVEC");
  return flags;
}

std::vector<std::string> link_flags(Isa isa) {
  // Reading libstdc++'s symbols would take three quarters of the link, and kernels use none.
  std::vector<std::string> flags = {"-shared", "-nostdlib", "-Wl,--as-needed"};
  if (uses_libmvec(isa)) flags.emplace_back(libmvec_path());
  flags.insert(flags.end(), {"-lm", "-lgcc", "-lc"});
  return flags;
}

}  // namespace tegula::cpu
