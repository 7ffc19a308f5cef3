// Times kernel launches, for the profiler and the tuner.
#pragma once

#include <vector>

#include "runtime/host.h"
#include "runtime/steps.h"

namespace tegula {

struct LaunchRecord {
  /// Null for a plan that was loaded from an export.
  std::shared_ptr<const KernelSummary> summary;
  Device device;
  double bytes = 0;
  double operations = 0;
  double product_operations = 0;
  /// Of the whole launch, and on the CPU of each thread that took part.
  TimeSpan whole = {};
  std::vector<TimeSpan> threads = {};
};

/// Collects launches from when it is made until `stop`.
class Recorder {
 public:
  enum class Of : uint8_t {
    AllThreads,
    /// No other recorder sees these.
    ThisThreadAlone,
  };

  explicit Recorder(Of launches);
  ~Recorder() { stop(); }
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  void stop();
  std::vector<LaunchRecord> records() const;

  static bool is_any_on();
  /// Times `launch` as the script's `kernel`, and records it if it says that it did the work.
  static void record(const Script& script, int kernel, const CallSettings& settings,
                     const int64_t* symbols, const std::function<bool(TimeSpan*)>& launch);

 private:
  std::vector<LaunchRecord> records_;
};

/// The median time that the kernels of `call` take, over a few calls after a first one.
double seconds_in_kernels(const std::function<void()>& call);

}  // namespace tegula
