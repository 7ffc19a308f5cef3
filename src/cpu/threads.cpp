// The only user of OpenMP, whose pool is shared with PyTorch.
#include "cpu/threads.h"

#include <pthread.h>

#include <atomic>

#include "support/fail.h"
#include "support/float_environment.h"
#include "tegula/runtime.h"

// <omp.h> belongs to the compiler, where other tools cannot find it.
extern "C" int omp_get_max_threads();
extern "C" int omp_get_num_threads();
extern "C" int omp_get_thread_num();

namespace tegula {
namespace {

// libgomp ends the process when it cannot start a thread, so wild counts are refused here.
constexpr int most_threads = 1024;

std::atomic<int> chosen_threads = 0;

// A child inherits libgomp's record of the pool but not its threads, and would wait for them.
bool is_forked_child = false;
[[maybe_unused]] const int fork_watch =
    pthread_atfork(nullptr, nullptr, [] { is_forked_child = true; });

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
  return chosen > 0 ? chosen : omp_get_max_threads();
}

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

}  // namespace tegula
