// A call's temporaries and scratch lie in one block, at offsets that are planned once for each
// binding of the sizes.
#pragma once

#include <mutex>

#include "runtime/host.h"
#include "runtime/steps.h"

namespace tegula {

class Executable;

/// What has no place here is allocated when a step first uses it, if one ever does.
struct WorkspacePlan {
  /// What Host promises on a GPU. It divides every offset.
  static constexpr size_t kAlignmentBytes = 256;

  struct Place {
    size_t offset = 0;
    /// Zero if there is no place.
    size_t bytes = 0;
  };

  size_t bytes = 0;
  /// How many of those are gaps even when the most is live.
  size_t wasted_bytes = 0;
  /// By user, or empty.
  std::vector<Place> places;

  Place place_of(size_t user) const { return places.empty() ? Place() : places[user]; }

  /// The users are the slots, then the kernels' scratch, then that of the library calls.
  static size_t kernel_user(const Script& script, int kernel) { return script.slot_count + kernel; }
  static size_t library_user(const Script& script, int call) {
    return script.slot_count + script.kernels.size() + call;
  }
};

/// Plans the workspace of one script. Safe from many threads.
class WorkspacePlanner {
 public:
  explicit WorkspacePlanner(const Script& script);

  /// Whether any call could need workspace.
  bool is_needed() const { return is_needed_; }

  /// For a caller who lends the block. It has a place for all that may run, except where tensor
  /// data gives the size.
  WorkspacePlan plan_ahead(const Executable& executable, const int64_t* symbols,
                           const CallSettings& settings) const;

  /// For a call that allocates its own block; recent plans are remembered. The plan is empty where
  /// a block would raise the peak: if data decides what other memory is needed, or if it packs
  /// badly.
  std::shared_ptr<const WorkspacePlan> plan(const Executable& executable, const int64_t* symbols,
                                            const CallSettings& settings) const;

 private:
  class Needs;
  struct Lifetime {
    int first = INT32_MAX;
    int last = -1;
  };
  struct Remembered {
    std::vector<int64_t> key;
    std::shared_ptr<const WorkspacePlan> plan;
  };

  void survey(const Script& script, const StepList& steps, int& moment, std::vector<int>& bound);
  WorkspacePlan place(const std::vector<size_t>& sizes) const;

  bool is_needed_ = false;
  /// By user, in steps as they are written.
  std::vector<Lifetime> lifetimes_;
  /// Those of the arguments' symbols on which a plan depends.
  std::vector<int> key_symbols_;

  mutable std::mutex mutex_;
  /// A model alternates among a few sizes, such as those of a prompt and of a token.
  mutable std::array<Remembered, 8> remembered_;
  mutable size_t oldest_ = 0;
};

}  // namespace tegula
