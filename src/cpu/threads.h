#pragma once

#include <cstdint>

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

using RangeTask = void (*)(void* context, int thread, int64_t begin, int64_t end);

/// Covers [0, count) with calls of `task`. Each thread has its own share, so that it meets the same
/// data from call to call, and takes that in about `turns` parts. With more than one, a thread that
/// is done helps the others, since cores are seldom equally fast.
void run_ranges(int64_t count, int threads, int64_t turns, RangeTask task, void* context);

}  // namespace tegula::cpu
