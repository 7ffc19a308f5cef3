// Why a Function is traced again, and the warning for one that keeps being so.
#pragma once

#include "parameters.h"
#include "traces.h"

namespace tegula::python {

class Retracing {
 public:
  struct Cause {
    /// For `explain`. Empty for a function's first trace.
    std::string reason = {};
    /// What has a new value, if that could go on without end.
    std::string culprit = {};
    std::string_view fix = {};
    /// How often it has been the cause.
    int count = 0;
    /// Of the size or number, if that is the culprit.
    int symbol = -1;
  };

  /// Of the trace that is about to be made. It notes the call, for the next to be compared with.
  Cause find_cause(const Parameters& parameters, const Slots& slots, const Leaves& leaves,
                   Specialization& specialization);
  /// Warns at most once. `need` is the line that needed the culprit's value, if that is known.
  void warn_if_frequent(const Cause& cause, const std::string& function, const ir::Origin& need);

  void clear() { const auto dropped = std::exchange(last_traced_, {}); }
  void traverse(Visitor& visit) const {
    for (const Key& key : last_traced_) visit(key.objects);
  }

 private:
  /// Of each argument of the call that was traced last.
  std::vector<Key> last_traced_;
  /// By argument, how often a new key was the cause.
  std::map<std::string, int> new_keys_;
  bool has_warned_ = false;
};

}  // namespace tegula::python
