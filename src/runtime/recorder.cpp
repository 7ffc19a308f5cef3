#include "runtime/recorder.h"

#include <algorithm>
#include <atomic>

#include "cuda/device.h"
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

codegen::Status Recorder::launch(const Script& script, size_t position,
                                 const codegen::Kernel& kernel, codegen::Launch launch,
                                 const int64_t* symbols) {
  const DefaultFloatEnvironment environment;
  LaunchRecord record{.device = launch.stream.device};
  codegen::Status status;
  if (record.device.is_cuda()) {
    kernel.prepare(record.device);
    const std::optional<double> seconds =
        cuda::seconds_for(launch.stream, [&] { status = kernel.launch(launch); });
    if (!seconds) return status;
    record.whole.end();
    record.whole.start_ns = record.whole.end_ns - static_cast<int64_t>(*seconds * 1e9);
  } else {
    record.threads.resize(launch.most_threads);
    launch.thread_spans = record.threads.data();
    record.whole.start();
    status = kernel.launch(launch);
    record.whole.end();
    std::erase_if(record.threads, [](const TimeSpan& span) { return span.end_ns == 0; });
  }
  if (position < script.summaries.size()) {
    const auto count = [&](const ir::Expr& e) {
      return static_cast<double>(std::max<int64_t>(ir::evaluate(e, symbols), 0));
    };
    record.summary = script.summaries[position];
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
  return status;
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
