#include "cpu/isa.h"

#include <cstring>

#if defined(__GLIBC__)
#include <gnu/libc-version.h>
#endif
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

/// The flags for those dot-product extensions of AVX-512 that this CPU has.
std::vector<std::string> dot_product_flags() {
  std::vector<std::string> flags;
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512vnni")) flags.emplace_back("-mavx512vnni");
  if (__builtin_cpu_supports("avx512bf16")) flags.emplace_back("-mavx512bf16");
#endif
  return flags;
}

/// libmvec has had every function that the prelude calls since glibc 2.35.
bool uses_libmvec([[maybe_unused]] Isa isa) {
#if defined(__GLIBC__)
  return isa != Isa::Generic && strverscmp(gnu_get_libc_version(), "2.35") >= 0;
#else
  return false;
#endif
}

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

std::vector<std::string> compile_flags(Isa isa) {
  // Rounding is as written: no fused multiply-adds, and never fast-math.
  std::vector<std::string> flags = {"-std=c++20",
                                    "-O2",
                                    "-ffp-contract=off",
                                    "-fno-math-errno",
                                    "-fno-strict-aliasing",
                                    "-fwrapv",
                                    "-fno-exceptions",
                                    "-fPIC",
                                    "-pipe"};
  switch (isa) {
    case Isa::Generic: flags.emplace_back("-DTEGULA_GENERIC"); break;
    case Isa::Avx2:
      flags.insert(flags.end(), {"-DTEGULA_AVX2", "-mavx2", "-mfma", "-mf16c"});
      break;
    case Isa::Avx512:
      flags.insert(flags.end(), {"-DTEGULA_AVX512", "-mavx512f", "-mavx512bw", "-mavx512dq",
                                 "-mavx512vl", "-mfma", "-mf16c", "-mbmi2"});
      for (const std::string& flag : dot_product_flags()) flags.push_back(flag);
      break;
  }
  if (uses_libmvec(isa)) flags.emplace_back("-DTEGULA_LIBMVEC");
  return flags;
}

std::vector<std::string> features(Isa isa) {
  std::vector<std::string> names;
  for (const std::string& flag : compile_flags(isa)) {
    if (flag.starts_with("-m")) names.push_back(flag.substr(2));
  }
  if (uses_libmvec(isa)) names.emplace_back("libmvec");
  return names;
}

std::vector<std::string> link_flags(Isa isa) {
  // Reading libstdc++'s symbols would take three quarters of the link, and kernels use none.
  std::vector<std::string> flags = {"-shared", "-nostdlib"};
  if (uses_libmvec(isa)) flags.emplace_back("-lmvec");
  flags.insert(flags.end(), {"-lm", "-lgcc", "-lc"});
  return flags;
}

}  // namespace tegula::cpu
