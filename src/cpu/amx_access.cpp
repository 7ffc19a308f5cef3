#include "cpu/amx_access.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "cpu/amx_check.h"
#include "support/debug.h"
#include "support/text.h"
#endif

namespace tegula::cpu {

#if defined(__x86_64__)

namespace {

Features processor_features() {
  std::array<unsigned, 4> first{}, second{};
  const auto ask = [](unsigned part, std::array<unsigned, 4>& registers) {
    auto& [eax, ebx, ecx, edx] = registers;
    __get_cpuid_count(7, part, &eax, &ebx, &ecx, &edx);
  };
  ask(0, first);
  if (first[0] >= 1) ask(1, second);
  Features features;
  for (const auto& [name, bits] :
       {std::pair(kAmx, first[3] >> 24), std::pair(kAmxBFloat, first[3] >> 22),
        std::pair(kAmxBytes, first[3] >> 25), std::pair(kAmxHalf, second[0] >> 21)}) {
    if ((bits & 1) != 0) features.emplace(name);
  }
  return features;
}

/// The registers make a signal's frame 8 KB larger, so Linux gives them only on request, and only
/// if every stack for signals has room. That holds for all of the process's threads, and its
/// children.
bool request_permission() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

constexpr std::array kNames = {kAmx, kAmxBFloat, kAmxBytes, kAmxHalf};

/// Plain data, so that it outlasts the destructors of the process.
std::array<bool, kNames.size()> find_usable() {
  Features features = processor_features();
  if (!features.contains(kAmx) || !request_permission()) return {};
  features = checked_amx_features<simd::Amx>(features, [](std::string_view feature) {
    debug_print(
        text("warning: this processor's ", feature,
             " disagrees with plain arithmetic on Tegula's test, so "
             "those products will use the vector units. This is most likely a bug in Tegula"));
  });
  std::array<bool, kNames.size()> usable{};
  for (size_t k = 0; k < kNames.size(); ++k) usable[k] = features.contains(kNames[k]);
  return usable;
}

}  // namespace

Features usable_amx_features() {
  static const auto usable = find_usable();
  Features features;
  for (size_t k = 0; k < kNames.size(); ++k) {
    if (usable[k]) features.emplace(kNames[k]);
  }
  return features;
}

#else

passes::Features usable_amx_features() { return {}; }

#endif

}  // namespace tegula::cpu
