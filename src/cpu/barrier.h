// Where a team meets between two kernels. OpenMP's barrier makes a system call every time, which
// took a twenty-fifth of the time of a small model's token, and std::barrier sleeps too soon.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

namespace tegula::cpu {

class alignas(64) Barrier {
 public:
  /// Returns once `team` threads have called it, and each then sees what the others wrote before.
  void wait(int team) {
    const uint32_t round = round_.load(std::memory_order_relaxed);
    if (arrived_.fetch_add(1, std::memory_order_acq_rel) + 1 == team) {
      arrived_.store(0, std::memory_order_relaxed);
      ++round_;
      round_.notify_all();
      return;
    }
    for (int tries = 0; tries < kSpins + kYields; ++tries) {
      if (round_.load(std::memory_order_acquire) != round) return;
      tries < kSpins ? pause() : std::this_thread::yield();
    }
    round_.wait(round);
  }

 private:
  /// Some tens of microseconds, and then a few milliseconds in which a thread that has no core of
  /// its own can have this one. Waking a sleeper costs little beside that.
  static constexpr int kSpins = 1024, kYields = 8192;

  static void pause() {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }

  std::atomic<int> arrived_ = 0;
  std::atomic<uint32_t> round_ = 0;
};

}  // namespace tegula::cpu
