#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tegula::cpu {

/// OpenMP keeps its count of threads for each thread that calls it. `prepare` runs on each before
/// that is first read there, so that a library which shares the pool can set it.
void on_new_thread(void (*prepare)());

/// The cores that this process may use, however many threads it has asked for.
int usable_cores();

/// Calls `task` once on each thread of a team of at most `threads`, and waits for all. The team
/// may be smaller than asked (it is one in a forked child), so split the work by `thread_count`.
/// Tasks run in the default floating-point environment, and must not throw.
void run_on_threads(int threads, void (*task)(void* context, int thread, int thread_count),
                    void* context);

/// How [0, count) is shared out. Each thread has its own share, so that it meets the same data from
/// call to call, and takes that in about `turns` parts. With more than one, a thread that is done
/// helps the others, since cores are seldom equally fast.
struct Sharing {
  int64_t count;
  int threads;
  int64_t turns;
};

/// False if it failed.
using RangeTask = bool (*)(void* context, int thread, int64_t begin, int64_t end);

struct RangeJob {
  Sharing sharing;
  RangeTask task;
  void* context;
};

/// One team covers each job's range with calls of its task, and ends a job before it starts the
/// next. Returns the position of the job that failed, which is the last to start, or their count.
size_t run_in_order(std::span<const RangeJob> jobs);

}  // namespace tegula::cpu
