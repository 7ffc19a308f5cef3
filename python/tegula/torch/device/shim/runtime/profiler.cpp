// Device time. PyTorch's profiler sets a mark where each operator begins and ends, and later asks
// for the time between two. That is the sum of the device's work which the thread queued between
// them, so an operator that queues none, such as a view or one on the CPU, has none.
#include <torch/csrc/profiler/orchestration/observer.h>
#include <torch/csrc/profiler/stubs/base.h>

#include <deque>
#include <optional>

#include "runtime/framework.h"
#include "runtime/gpu.h"
#include "runtime/streams.h"

namespace tegula::device {
namespace {

using torch::profiler::impl::ProfilerVoidEventStub;

/// One thread's timed work. It lives as long as a mark does.
struct WorkLog {
  struct Span {
    std::optional<Event> start, end;
  };

  WorkLog() { ++Timed::open_logs; }
  ~WorkLog() { --Timed::open_logs; }
  WorkLog(const WorkLog&) = delete;
  WorkLog& operator=(const WorkLog&) = delete;

  std::deque<Span> spans;
  /// Work that is timed within other timed work must not count twice.
  bool is_timing = false;
};

struct Mark {
  std::shared_ptr<WorkLog> log;
  size_t position;
};

thread_local std::weak_ptr<WorkLog> thread_log;

class Stubs final : public torch::profiler::impl::ProfilerStubs {
 public:
  bool enabled() const override { return true; }

  void record(c10::DeviceIndex* index, ProfilerVoidEventStub* mark, int64_t* now) const override {
    if (index != nullptr) *index = current_device();
    if (now != nullptr) *now = c10::getTime();
    std::shared_ptr<WorkLog> log = thread_log.lock();
    if (log == nullptr) thread_log = log = std::make_shared<WorkLog>();
    *mark = std::make_shared<Mark>(Mark{log, log->spans.size()});
  }

  /// In microseconds.
  float elapsed(const ProfilerVoidEventStub* first,
                const ProfilerVoidEventStub* second) const override {
    const auto* start = static_cast<const Mark*>(first->get());
    const auto* end = static_cast<const Mark*>(second->get());
    if (start->log != end->log) return 0;
    double milliseconds = 0;
    for (size_t position = start->position; position < end->position; ++position) {
      const WorkLog::Span& span = start->log->spans[position];
      if (!span.end) continue;
      span.end->wait();
      milliseconds += span.start->milliseconds_until(*span.end);
    }
    // PyTorch drops the fraction, and would take a short kernel for none.
    return static_cast<float>(std::ceil(1000 * milliseconds));
  }

  void synchronize() const override { wait_for_device(current_device()); }
  void onEachDevice(std::function<void(int)> visit) const override {
    for (int index = 0; index < device_count(); ++index) visit(index);
  }
  void mark(const char* /*name*/) const override {}
  void rangePush(const char* /*name*/) const override {}
  void rangePop() const override {}
};

}  // namespace

void Timed::begin(const Stream& stream) {
  const std::shared_ptr<WorkLog> log = thread_log.lock();
  if (log == nullptr || log->is_timing || !torch::profiler::impl::profilerEnabled()) return;
  log->spans.emplace_back().start.emplace(stream, true);
  log->is_timing = true;
  stream_ = &stream;
}

void Timed::end() noexcept {
  const std::shared_ptr<WorkLog> log = thread_log.lock();
  if (log == nullptr || !std::exchange(log->is_timing, false)) return;
  try {
    log->spans.back().end.emplace(*stream_, true);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The span does not count, and the next call on the GPU raises the error.
  }
}

void register_profiler() { torch::profiler::impl::registerPrivateUse1Methods(new Stubs); }

}  // namespace tegula::device
