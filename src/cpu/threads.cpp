// The only user of OpenMP, whose pool is shared with PyTorch.
#include "cpu/threads.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "cpu/barrier.h"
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

/// Where the turns of one job have got to.
class Turns {
 public:
  static bool are_taken(const cpu::Sharing& s) {
    return s.threads > 1 && s.turns > 1 && s.count > s.threads;
  }

  /// Of the shares that `thread` owns, so that their cursors start in its cache.
  void reset(const cpu::Sharing& s, int thread, int threads) {
    if (!are_taken(s)) return;
    const Shares shares(s);
    for (int share = thread; share < shares.number; share += threads)
      cursors_[share].next = shares.start(share) + shares.turn;
  }

  /// The part of `thread`, of the `threads` that the job got. False if it failed.
  bool take(const cpu::RangeJob& job, int thread, int threads) {
    const auto run = [&](int64_t begin, int64_t end) {
      return begin >= end || job.task(job.context, thread, begin, end);
    };
    const int64_t count = job.sharing.count;
    if (!are_taken(job.sharing))
      return run(start_of(thread, threads, count), start_of(thread + 1, threads, count));
    const Shares shares(job.sharing);
    bool is_good = true;
    // A share's first turn is its owner's, whom the team must wait for anyway.
    for (int share = thread; share < shares.number; share += threads) {
      const int64_t begin = shares.start(share);
      is_good &= run(begin, std::min(begin + shares.turn, shares.start(share + 1)));
    }
    for (int visited = 0; visited < shares.number; ++visited) {
      const int share = (thread + visited) % shares.number;
      const std::atomic_ref next(cursors_[share].next);
      const int64_t end = shares.start(share + 1);
      while (next.load(std::memory_order_relaxed) < end) {
        const int64_t begin = next.fetch_add(shares.turn, std::memory_order_relaxed);
        is_good &= run(begin, std::min(begin + shares.turn, end));
      }
    }
    return is_good;
  }

 private:
  /// More threads than this go several to a share.
  static constexpr int kMostShares = 64;

  static int64_t start_of(int share, int shares, int64_t count) {
    return share * (count / shares) + std::min<int64_t>(share, count % shares);
  }

  struct Shares {
    explicit Shares(const cpu::Sharing& s)
        : count(s.count),
          number(std::min(s.threads, kMostShares)),
          turn(std::max<int64_t>(s.count / (s.turns * s.threads), 1)) {}
    int64_t start(int share) const { return start_of(share, number, count); }

    int64_t count;
    int number;
    int64_t turn;
  };

  struct alignas(64) Cursor {
    int64_t next;
  };
  /// Most are never used, and clearing them would show in a small call.
  std::array<Cursor, kMostShares> cursors_;
};

class Sequence {
 public:
  explicit Sequence(std::span<const cpu::RangeJob> jobs) : jobs_(jobs), failed_(jobs.size()) {
    if (!jobs.empty()) turns_[0].reset(jobs[0].sharing, 0, 1);
  }

  size_t failed() const { return failed_; }

  static void run(void* self, int thread, int threads) {
    static_cast<Sequence*>(self)->take_part(thread, threads);
  }

 private:
  /// Jobs of one thread are all the first thread's, so the team does not meet between two of them.
  void take_part(int thread, int team) {
    for (size_t i = 0; i < jobs_.size(); ++i) {
      const cpu::RangeJob& job = jobs_[i];
      const bool is_last = i + 1 == jobs_.size();
      if (!is_last) turns_[(i + 1) % 2].reset(jobs_[i + 1].sharing, thread, team);
      const int threads = std::min(job.sharing.threads, team);
      if (thread < threads && failed_.load(std::memory_order_relaxed) >= i &&
          !turns_[i % 2].take(job, thread, threads))
        failed_.store(i, std::memory_order_relaxed);
      if (team > 1 && !is_last && (threads > 1 || jobs_[i + 1].sharing.threads > 1))
        barrier_.wait(team);
    }
  }

  std::span<const cpu::RangeJob> jobs_;
  std::atomic<size_t> failed_;
  /// Of the job in hand and the next.
  std::array<Turns, 2> turns_;
  cpu::Barrier barrier_;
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

size_t cpu::run_in_order(std::span<const RangeJob> jobs) {
  int threads = 1;
  for (const RangeJob& job : jobs) threads = std::max(threads, job.sharing.threads);
  Sequence sequence(jobs);
  run_on_threads(threads, Sequence::run, &sequence);
  return sequence.failed();
}

}  // namespace tegula
