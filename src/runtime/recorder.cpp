#include "runtime/recorder.h"

#include <algorithm>
#include <atomic>

#include "support/float_environment.h"
#include "support/lasting.h"

namespace tegula {
namespace {

std::atomic<size_t> shared_count = 0;
thread_local Recorder* own_recorder = nullptr;

/// Its lock also guards the records of every recorder.
struct SharedRecorders {
  std::vector<Recorder*> all;

  bool is_needed() const { return !all.empty(); }
};

}  // namespace

Recorder::Recorder(Of launches) {
  if (launches == Of::ThisThreadAlone) {
    own_recorder = this;
    return;
  }
  Lasting<SharedRecorders>()->all.push_back(this);
  ++shared_count;
}

void Recorder::stop() {
  if (own_recorder == this) own_recorder = nullptr;
  shared_count -= std::erase(Lasting<SharedRecorders>()->all, this);
}

std::vector<LaunchRecord> Recorder::records() const {
  const Lasting<SharedRecorders> lock;
  return records_;
}

bool Recorder::is_any_on() {
  return shared_count.load(std::memory_order_relaxed) > 0 || own_recorder != nullptr;
}

void Recorder::record(const Script& script, int kernel, const CallSettings& settings,
                      const int64_t* symbols, const std::function<bool(TimeSpan*)>& launch) {
  const DefaultFloatEnvironment environment;
  bool is_done = false;
  std::optional<codegen::Timing> timing =
      settings.engine.time(settings.stream, settings.most_threads,
                           [&](TimeSpan* thread_spans) { is_done = launch(thread_spans); });
  if (!timing || !is_done) return;
  LaunchRecord record{.device = settings.stream.device,
                      .whole = timing->whole,
                      .threads = std::move(timing->threads)};
  if (kernel >= 0 && kernel < std::ssize(script.summaries)) {
    const auto count = [&](const ir::Expr& e) {
      return static_cast<double>(std::max<int64_t>(ir::evaluate(e, symbols), 0));
    };
    record.summary = script.summaries[kernel];
    record.bytes = count(record.summary->bytes);
    record.product_operations = count(record.summary->workload.product_operations);
    record.operations = count(record.summary->workload.operations) + record.product_operations;
  }

  const Lasting<SharedRecorders> shared;
  if (own_recorder != nullptr) {
    own_recorder->records_.push_back(std::move(record));
  } else {
    for (Recorder* recorder : shared->all) recorder->records_.push_back(record);
  }
}

double seconds_in_kernels(const std::function<void()>& call) {
  const DefaultFloatEnvironment environment;
  constexpr size_t kFewestCalls = 3, kMostCalls = 101;
  constexpr double kEnoughSeconds = 0.02;
  std::vector<double> times;
  for (double total = 0;
       times.size() <= kFewestCalls || (times.size() <= kMostCalls && total < kEnoughSeconds);) {
    const Recorder recorder(Recorder::Of::ThisThreadAlone);
    call();
    double& seconds = times.emplace_back();
    for (const LaunchRecord& record : recorder.records()) seconds += record.whole.seconds();
    if (times.size() > 1) total += seconds;
  }
  std::sort(times.begin() + 1, times.end());
  return times[(times.size() + 1) / 2];
}

}  // namespace tegula
