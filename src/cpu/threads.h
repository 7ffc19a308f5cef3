#pragma once

namespace tegula::cpu {

/// Calls `task` once on each thread of a team of at most `threads`, and waits for all. The team
/// may be smaller than asked (it is one in a forked child), so split the work by `thread_count`.
/// Tasks run in the default floating-point environment, and must not throw.
void run_on_threads(int threads, void (*task)(void* context, int thread, int thread_count),
                    void* context);

}  // namespace tegula::cpu
