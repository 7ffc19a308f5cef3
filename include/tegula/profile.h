#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace tegula {

class Recorder;

/// The totals for the kernels that come from the same ops on the same lines.
struct KernelProfile {
  std::string name;
  int64_t launches = 0;
  double seconds = 0;
  /// Each element that a launch reads or writes counts once.
  double bytes = 0;
  /// Of arithmetic on floats, and of matmuls.
  double operations = 0;
  /// The time of a plain copy of as many bytes, or if that is longer of as many operations in a
  /// large matmul, over `seconds`. Unknown for a plan that was loaded from an export.
  std::optional<double> share_of_ceiling = {};
};

/// Times the kernels that any thread launches from now until `stop`. Each launch on a GPU is waited
/// for, unless it is being captured in a graph, and then it is left out.
class Profile {
 public:
  Profile();
  void stop();

  /// The slowest first. The first use in a process measures the ceilings, which takes a moment.
  std::vector<KernelProfile> kernels() const;
  /// The same as text.
  std::string table() const;
  /// Writes JSON that Perfetto opens, with one lane for each thread and GPU.
  void write_trace(const std::string& path) const;

 private:
  std::shared_ptr<Recorder> recorder_;
};

}  // namespace tegula
