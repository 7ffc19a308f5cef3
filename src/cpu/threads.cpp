// The only user of OpenMP, whose pool is shared with PyTorch.
#include "cpu/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "support/fail.h"
#include "support/files.h"
#include "support/float_environment.h"
#include "support/limits.h"
#include "tegula/runtime.h"

// <omp.h> belongs to the compiler, where other tools cannot find it.
extern "C" int omp_get_max_threads();
extern "C" int omp_get_num_procs();
extern "C" int omp_get_num_threads();
extern "C" int omp_get_thread_num();

namespace tegula {
namespace {

// libgomp ends the process when it cannot start a thread, so wild counts are refused here.
constexpr int most_threads = 1024;

std::atomic<int> chosen_threads = 0;

std::atomic<void (*)()> thread_preparation = nullptr;
thread_local bool is_prepared = false;

// A child inherits libgomp's record of the pool but not its threads, and would wait for them.
bool is_forked_child = false;
[[maybe_unused]] const int fork_watch =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

/// The pool's threads wait in OpenMP's code, so that must not be unloaded with a plugin.
[[gnu::constructor]] void keep_openmp_loaded() {
  Dl_info origin{};
  if (dladdr(reinterpret_cast<void*>(omp_get_max_threads), &origin) != 0)
    dlopen(origin.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

/// OpenMP starts a thread for each of the machine's cores, whatever share of them a container has.
int default_threads() {
  static const int most =
      environment_variable("OMP_NUM_THREADS").empty() ? process_limits().cores : Limits().cores;
  if (!std::exchange(is_prepared, true) && thread_preparation != nullptr) (*thread_preparation)();
  return std::min(omp_get_max_threads(), most);
}

struct Ranges {
  /// More threads than this go several to a share.
  static constexpr int kMostShares = 64;
  struct alignas(64) Cursor {
    int64_t next;
  };

  int64_t count;
  int shares;
  int64_t turn;
  cpu::RangeTask task;
  void* context;
  std::array<Cursor, kMostShares> cursors;

  int64_t start(int share, int of) const {
    return share * (count / of) + std::min<int64_t>(share, count % of);
  }

  static void run_share(void* self, int thread, int threads) {
    const Ranges& r = *static_cast<Ranges*>(self);
    r.task(r.context, thread, r.start(thread, threads), r.start(thread + 1, threads));
  }

  static void run_turns(void* self, int thread, int threads) {
    Ranges& r = *static_cast<Ranges*>(self);
    // A share's first turn is its owner's, whom the team must wait for anyway.
    for (int share = thread; share < r.shares; share += threads) {
      const int64_t begin = r.start(share, r.shares);
      const int64_t end = std::min(begin + r.turn, r.start(share + 1, r.shares));
      if (begin < end) r.task(r.context, thread, begin, end);
    }
    for (int visited = 0; visited < r.shares; ++visited) {
      const int share = (thread + visited) % r.shares;
      const std::atomic_ref next(r.cursors[share].next);
      const int64_t end = r.start(share + 1, r.shares);
      while (next.load(std::memory_order_relaxed) < end) {
        const int64_t begin = next.fetch_add(r.turn, std::memory_order_relaxed);
        if (begin < end) r.task(r.context, thread, begin, std::min(begin + r.turn, end));
      }
    }
  }
};

}  // namespace

void set_num_threads(int64_t count) {
  if (count < 1 || count > most_threads) {
    fail(ErrorKind::Value, "[set_num_threads] the count must be from 1 to ", most_threads,
         ", but got ", count, ".");
  }
  chosen_threads.store(static_cast<int>(count), std::memory_order_relaxed);
}

int get_num_threads() {
  if (is_forked_child) return 1;
  const int chosen = chosen_threads.load(std::memory_order_relaxed);
  return chosen > 0 ? chosen : default_threads();
}

int cpu::usable_cores() { return std::min(omp_get_num_procs(), process_limits().cores); }

void cpu::on_new_thread(void (*prepare)()) { thread_preparation = prepare; }

void cpu::run_on_threads(int threads, void (*task)(void* context, int thread, int thread_count),
                         void* context) {
  if (threads <= 1 || is_forked_child) {
    const DefaultFloatEnvironment environment;
    task(context, 0, 1);
    return;
  }
#pragma omp parallel num_threads(threads)
  {
    const DefaultFloatEnvironment environment;
    task(context, omp_get_thread_num(), omp_get_num_threads());
  }
}

void cpu::run_ranges(int64_t count, int threads, int64_t turns, RangeTask task, void* context) {
  Ranges ranges;  // most cursors are never used, and clearing them would show in a small call
  ranges.count = count;
  ranges.task = task;
  ranges.context = context;
  if (threads <= 1 || turns <= 1) return run_on_threads(threads, Ranges::run_share, &ranges);
  ranges.shares = std::min(threads, Ranges::kMostShares);
  ranges.turn = std::max<int64_t>(count / (turns * threads), 1);
  for (int share = 0; share < ranges.shares; ++share)
    ranges.cursors[share].next = ranges.start(share, ranges.shares) + ranges.turn;
  run_on_threads(threads, Ranges::run_turns, &ranges);
}

}  // namespace tegula
