#include "cuda/self_check.h"

#include <map>
#include <memory>

#include "support/fail.h"
#include "support/lasting.h"

namespace tegula::cuda {
namespace {

constexpr unsigned kThreads = 64;

/// Small integers make every sum exact. Each instruction, each orientation in shared memory, a
/// ragged depth, and an operand in registers all take part; `word[0]` is where to report.
constexpr char kSource[] = R"(
constexpr int kSide = 32, kPitch = 48, kDepth = 27;

TEGULA_DEVICE int sample(int seed, int line, int k) {
  return (seed + 7 * line + 3 * k + line * k) % 37 - 18;
}

template <class T>
TEGULA_DEVICE Register<T> factor(int value) {
  if constexpr (sizeof(T) == 2) {
    return convert<Register<T>>(F32(value));
  } else {
    return T(value);
  }
}

template <class T>
TEGULA_DEVICE int number(int value) {
  return detail::kIsSame<T, uint8_t> ? uint8_t(value) : value;
}

template <class T, bool AlongDepth>
TEGULA_DEVICE auto stage(char* memory, int seed) {
  T* const data = reinterpret_cast<T*>(memory);
  const Staged<T, kSide, AlongDepth ? kPitch : 1, AlongDepth ? 1 : kPitch, true> tile{data};
  TEGULA_ROLLED
  for (int i = thread_index(); i < kSide * kSide; i += 64) {
    const int line = i / kSide, k = i % kSide;
    store(data + (tile.at(line, k) - data), factor<T>(sample(seed, line, k)));
  }
  return tile;
}

template <class A, class B>
TEGULA_DEVICE_OUTLINE int plain_sum(int row, int column) {
  int sum = 0;
  TEGULA_ROLLED
  for (int k = 0; k < kDepth; ++k)
    sum += number<A>(sample(0, row, k)) * number<B>(sample(5, column, k));
  return sum;
}

template <class V, class A, class B>
TEGULA_DEVICE bool agrees(const Warps<2, 1>& warps, const A& a, const B& b) {
  sync_block();
  V sums[2][8] = {};
  multiply<2, 8, kSide, false, false>(warps, sums, a, b, {kSide, kSide, kDepth});
  sync_block();
  bool all = true;
  TEGULA_UNROLL
  for (int i = 0; i < 16; ++i) {
    const int row = warps.row(i / 8), column = warps.column(i % 8);
    all &= sums[i / 8][i % 8] == V(plain_sum<typename A::Element, typename B::Element>(row, column));
  }
  return all;
}

TEGULA_KERNEL(64, 1) {
  TEGULA_SHARED(left, 2 * kSide * kPitch);
  TEGULA_SHARED(right, 2 * kSide * kPitch);
  const Warps<2, 1> warps(thread_index());
  F32 slots[2][8];
  TEGULA_UNROLL
  for (int i = 0; i < 16; ++i)
    slots[i / 8][i % 8] = F32(sample(0, warps.row(i / 8), warps.column(i % 8)));
  bool all = agrees<F32>(warps, stage<Half, true>(left, 0), stage<Half, false>(right, 5));
  all &= agrees<F32>(warps, stage<BFloat, false>(left, 0), stage<BFloat, true>(right, 5));
  all &= agrees<F32>(warps, held<Half>(slots), stage<Half, true>(right, 5));
  all &= agrees<F32>(warps, held<BFloat>(slots), stage<BFloat, false>(right, 5));
  all &= agrees<I32>(warps, stage<int8_t, true>(left, 0), stage<int8_t, false>(right, 5));
  all &= agrees<I32>(warps, stage<uint8_t, true>(left, 0), stage<uint8_t, true>(right, 5));
  all &= agrees<I32>(warps, stage<int8_t, true>(left, 0), stage<uint8_t, true>(right, 5));
  all &= agrees<I32>(warps, stage<uint8_t, false>(left, 0), stage<int8_t, false>(right, 5));
  if (!all) report_fault(arguments.word[0], 1);
}
)";

struct Built {
  std::map<Platform, std::shared_ptr<Cubin>> by_platform;
};

std::array<std::atomic<bool>, kMostGpus> has_passed;

}  // namespace

std::shared_ptr<Cubin> build_self_check(Platform platform) {
  if (const Lasting<Built> built; built->by_platform.contains(platform))
    return built->by_platform.at(platform);
  const std::shared_ptr<Cubin> cubin = build_kernels({kSource}, platform).front();
  return Lasting<Built>()->by_platform.try_emplace(platform, cubin).first->second;
}

void check_tensor_cores(Cubin& check, Device device) {
  if (has_passed[device.cuda_index].load(std::memory_order_relaxed)) return;
  const Gpu& on = gpu(device);
  const RelaxedScope scope(on);
  void* stream = nullptr;
  on.api.check(on.api.create_stream(&stream, kNonBlocking), "create a stream");
  const std::unique_ptr<void, decltype(on.api.destroy_stream)> owner(stream, on.api.destroy_stream);
  // The word stays set after a failure, so threads that race here agree.
  const auto report = reinterpret_cast<int64_t>(on.self_check_word.on_device);
  on.api.launch_with(check.function(device, 0), {1, kThreads, 0}, stream, {&report, 1});
  on.api.check(on.api.synchronize_stream(stream), "check the tensor cores");
  if (on.self_check_word.load() != 0) {
    fail(ErrorKind::Device, "[matmul] the tensor cores of ", device, " (sm_", on.architecture,
         ") disagree with plain arithmetic on Tegula's test, so it will not use them. This is most "
         "likely a bug in Tegula. Matmuls in float32 and float64 are not affected.");
  }
  has_passed[device.cuda_index] = true;
}

}  // namespace tegula::cuda
