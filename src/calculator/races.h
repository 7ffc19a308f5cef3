// Finds two iterations of one Parallel that touch the same element, unless both only read it or
// both update it by the same atomic operation.
//
// The calculator runs iterations one after another, so each access gets a time. An earlier access
// came from another iteration if it lies between the start of a Parallel that is still running and
// the start of that Parallel's current iteration.
#pragma once

#include <vector>

#include "ir/program.h"

namespace tegula::calculator {

class RaceFinder {
 public:
  struct Touch {
    const ir::Node* node = nullptr;
    int64_t time = -1;
  };
  /// What is remembered of one element.
  struct History {
    Touch read;
    Touch write;
    Touch atomic;
  };

  bool is_watching() const { return !running_.empty(); }
  void begin_parallel() { running_.push_back({++now_, now_}); }
  void begin_iteration() { running_.back().iteration_start = ++now_; }
  void end_parallel() { running_.pop_back(); }

  /// Notes a Load, Store or Atomic, and returns the earlier access that it races with, if any.
  const ir::Node* touch(History& history, const ir::Node& access) const;

  /// The user's error for such a pair, at the element `index`.
  static std::string describe(const ir::Node& access, const ir::Node& earlier,
                              const std::string& index);

 private:
  struct Running {
    int64_t start;
    int64_t iteration_start;
  };

  bool is_concurrent(const Touch& touch) const;

  std::vector<Running> running_;
  int64_t now_ = 0;
};

/// The user's error for reading the element `index` of `empty`.
std::string describe_unwritten(const std::string& index);

}  // namespace tegula::calculator
