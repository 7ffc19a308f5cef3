// Skips the executable on a CPU that lacks its instruction set.
#include <cstdlib>

namespace {

constexpr int kSkipped = 77;

bool cpu_is_capable() {
#if defined(TEGULA_NEEDS_DOT_PRODUCTS)
  // Every CPU with these has the rest of AVX-512 too.
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bf16");
#elif defined(TEGULA_AVX512)
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(TEGULA_AVX2)
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return true;
#endif
}

// This runs before the tests register themselves, which may already use the instructions.
[[gnu::constructor(101)]] void require_cpu() {
  if (!cpu_is_capable()) std::_Exit(kSkipped);
}

}  // namespace
