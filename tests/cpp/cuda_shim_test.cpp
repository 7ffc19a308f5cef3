// The host shim catches what would go wrong on a GPU.
#include <thread>

#include "cuda_samples.h"

namespace tegula::simt {

#define TEGULA_KERNEL_NAME tegula_test_fault_kernel
TEGULA_KERNEL(64, 2) {
  if (block_index() == block_count() - 1 && thread_index() == 63) {
    report_fault(arguments.word[0], arguments.word[1]);
  }
}

namespace {

TEST(SimtShim, AKernelExportsItsBodyAndThreadCount) {
  int32_t status = 0;
  const Words<2> words{{reinterpret_cast<int64_t>(&status), 7}};
  EXPECT_EQ(tegula_test_fault_kernel_threads, 64);
  EXPECT_EQ(tegula_simt_launch(tegula_test_fault_kernel, &words, 3, 64), nullptr);
  EXPECT_EQ(status, 7);
}

template <class T>
void check_shuffles(T scale) {
  const auto body = [=] {
    for (int distance = 0; distance < 32; ++distance) {
      const T got = shuffle_xor(T(thread_index() * scale), distance);
      EXPECT_EQ(got, T((thread_index() ^ distance) * scale));
    }
  };
  EXPECT_EQ(launch(2, 64, body), "");
}

TEST(SimtShim, ShufflesExchangeWithinAWarp) {
  check_shuffles<F32>(0.1f);
  check_shuffles<F64>(-0.1);
  check_shuffles<I32>(-3);
  check_shuffles<U32>(0x3000001);
  check_shuffles<I64>(-0x100000003);
  check_shuffles<U64>(0x300000080000001);
}

/// For each block, how many threads did not read what their mirror image wrote.
std::vector<int> count_stale_reads(int blocks, int threads, bool has_barrier) {
  std::vector<int> stale(blocks);
  const auto body = [&] {
    TEGULA_SHARED(bytes, 1024 * sizeof(I32));
    EXPECT_TRUE(is_aligned(bytes, 16));
    auto* const slots = reinterpret_cast<I32*>(bytes);
    store(slots + thread_index(), thread_index());
    if (has_barrier) sync_block();
    const int mirror = threads - 1 - thread_index();
    if (load(slots + mirror) != mirror) ++stale[block_index()];
  };
  EXPECT_EQ(launch(blocks, threads, body), "");
  return stale;
}

TEST(SimtShim, AMissingBarrierReadsGarbageInEveryBlock) {
  EXPECT_EQ(count_stale_reads(3, 1024, true), std::vector(3, 0));
  EXPECT_EQ(count_stale_reads(3, 40, true), std::vector(3, 0));
  EXPECT_EQ(count_stale_reads(3, 64, false), std::vector(3, 32));
}

TEST(SimtShim, TheOrderOfThreadsFlipsBetweenBlocksAndLaunches) {
  std::vector<int> order;
  const auto body = [&] { order.push_back(thread_index()); };
  EXPECT_EQ(launch(2, 64, body), "");
  EXPECT_EQ(launch(1, 64, body), "");
  for (int i = 0; i < 64; ++i) {
    EXPECT_EQ(order[64 + i], 63 - order[i]);
    EXPECT_EQ(order[128 + i], 63 - order[i]);
  }
}

TEST(SimtShim, SeveralHostThreadsLaunchAtOnce) {
  const auto work = [] { EXPECT_EQ(count_stale_reads(200, 128, true), std::vector(200, 0)); };
  const std::jthread first(work), second(work);
}

TEST(SimtShim, ABarrierNeedsTheWholeBlock) {
  const auto one_warp = [] {
    if (thread_index() < 32) sync_block();
  };
  EXPECT_ERROR(launch(1, 64, one_warp), "but thread 32 has exited");
  const auto two_barriers = [] {
    if (thread_index() < 32) sync_block();
    if (thread_index() >= 32) sync_block();
  };
  EXPECT_ERROR(launch(1, 64, two_barriers), "but thread 32 waits at the barrier on line");
  EXPECT_EQ(count_stale_reads(1, 64, true), std::vector{0});
}

TEST(SimtShim, AShuffleNeedsTheWholeWarp) {
  const auto one_exits = [] {
    if (thread_index() != 5) shuffle_xor(1, 1);
  };
  EXPECT_ERROR(launch(1, 32, one_exits), "but thread 5 has exited");
  const auto deadlock = [] {
    if (thread_index() < 16) shuffle_xor(1, 1);
    sync_block();
  };
  EXPECT_ERROR(launch(1, 32, deadlock), "but thread 16 waits at the barrier");
  EXPECT_ERROR(launch(1, 40, [] { shuffle_xor(1, 1); }), "only 8 threads");
  EXPECT_ERROR(launch(1, 64, [] { shuffle_xor(1, 32); }), "distance of 32");
}

TEST(SimtShim, AMisalignedAccessEndsTheLaunch) {
  alignas(16) float data[8] = {};
  const auto loads = [&] {
    F32 pack[4];
    load_pack(data + 2, pack);
    data[0] = 1;
  };
  EXPECT_ERROR(launch(2, 32, loads), "misaligned access of 16 bytes");
  EXPECT_ERROR(launch(2, 32, [&] { store_pack(data + 1, {1.0f, 1.0f}); }), "access of 8 bytes");
  for (const float element : data) EXPECT_EQ(element, 0);
}

TEST(SimtShim, AGpusLimitsAreErrors) {
  const auto overruns = [] {
    TEGULA_SHARED(bytes, 32);
    bytes[thread_index()] = 0;
  };
  EXPECT_EQ(launch(1, 32, overruns), "");
  EXPECT_ERROR(launch(1, 33, overruns), "outside a shared array");
  const auto too_large = [] {
    TEGULA_SHARED(first, 32 << 10);
    TEGULA_SHARED(second, 32 << 10);
    *first = *second;
  };
  EXPECT_ERROR(launch(1, 1, too_large), "bytes of shared memory");
  EXPECT_ERROR(launch(0, 32, [] {}), "cannot launch");
  EXPECT_ERROR(launch(1, 1025, [] {}), "cannot launch");
}

TEST(SimtShim, DynamicSharedMemoryComesFromTheLaunch) {
  const auto uses = [] {
    TEGULA_DYNAMIC_SHARED(bytes, 100 << 10);
    bytes[(100 << 10) - 1] = 0;
  };
  EXPECT_EQ(launch(1, 32, uses, 100 << 10), "");
  EXPECT_ERROR(launch(1, 32, uses, 64), "but the launch gave 64");
}

TEST(SimtShim, AnAsynchronousCopySpoilsItsPlaceAtOnceAndLandsAtItsWait) {
  alignas(16) const I32 source[4] = {1, 2, 3, 4};
  const auto copies = [&] {
    TEGULA_SHARED(bytes, 32);
    auto* const words = reinterpret_cast<I32*>(bytes);
    words[0] = 1;
    for (const int place : {0, 4}) {
      ptx::copy_async(words + place, source, 12);
      ptx::commit_copies();
    }
    EXPECT_NE(words[0], 1);
    ptx::wait_for_copies<1>();
    EXPECT_EQ(std::vector(words, words + 4), (std::vector{1, 2, 3, 0}));
    EXPECT_NE(words[4], 1);
  };
  EXPECT_ERROR(launch(1, 1, copies), "without waiting for a copy");
}

TEST(SimtShim, MatrixLoadsNeedSharedMemoryAndTheWholeWarp) {
  alignas(16) const uint16_t row[8] = {};
  uint32_t out[4];
  EXPECT_ERROR(launch(1, 32, [&] { ptx::load_matrices<false>(out, row); }),
               "outside shared memory");
  const auto one_exits = [&] {
    TEGULA_SHARED(bytes, 16);
    if (thread_index() != 5) ptx::load_matrices<false>(out, bytes);
  };
  EXPECT_ERROR(launch(1, 32, one_exits), "but thread 5 has exited");
}

}  // namespace
}  // namespace tegula::simt
