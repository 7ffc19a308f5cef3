// One launch of a kernel, as its threads see it.
#pragma once

#include <atomic>
#include <cstring>

#include "codegen/backend.h"
#include "cpu/compiler.h"
#include "cpu/threads.h"

namespace tegula::cpu {

struct Job {
  KernelFunction function;
  codegen::Launch launch;
  int64_t scratch_pitch;
  /// Of the first range that failed.
  codegen::Status status = {};

  /// A RangeTask.
  static bool run(void* self, int thread, int64_t begin, int64_t end) {
    Job& job = *static_cast<Job*>(self);
    const codegen::Launch& launch = job.launch;
    char* const scratch = static_cast<char*>(launch.workspace) + thread * job.scratch_pitch;
    TimeSpan* span = launch.thread_spans != nullptr ? launch.thread_spans + thread : nullptr;
    if (span != nullptr && span->start_ns == 0) span->start();
    const int result = job.function(launch.buffers, launch.parameters, begin, end, scratch);
#ifdef __x86_64__
    __builtin_ia32_sfence();  // streamed stores are not ordered by anything else
#endif
    if (span != nullptr) span->end();
    if (result == 0) return true;
    int none = 0;
    // The kernel leaves the message's values at the start of its scratch.
    if (std::atomic_ref(job.status.check).compare_exchange_strong(none, result) &&
        launch.scratch_bytes >= static_cast<int64_t>(sizeof job.status.values))
      std::memcpy(job.status.values.data(), scratch, sizeof job.status.values);
    return false;
  }
};

}  // namespace tegula::cpu
