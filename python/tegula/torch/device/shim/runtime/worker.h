// The thread behind a stream on host memory.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>

namespace tegula::device {

/// Runs tasks in order. It is never destroyed, and its thread starts with its first task.
class Worker {
 public:
  /// A point in the queue: the number of tasks before it.
  using Ticket = uint64_t;

  Worker();

  void enqueue(std::function<void()> task);
  Ticket now() const { return submitted_; }
  bool has_passed(Ticket ticket) const { return completed_ >= ticket; }
  void wait(Ticket ticket) const;

  /// Whether the caller is a task, which must not wait for a stream: that may be waiting for it.
  static bool is_this_thread();

  /// Waits for the tasks so far of every worker.
  static void wait_for_all();
  /// Throws the first error of any worker's task since the last time. As on a GPU, errors are not
  /// kept by stream, since a result may be read through any stream that waited for it.
  static void raise_deferred();

  /// Lets all work end, and holds back any more until `resume_after_fork`.
  static void pause_for_fork();
  static void resume_after_fork(bool in_child);

 private:
  [[noreturn]] void serve();

  std::deque<std::function<void()>> tasks_;
  std::condition_variable has_task_;
  std::atomic<Ticket> submitted_ = 0, completed_ = 0;
  bool has_thread_ = false;
};

}  // namespace tegula::device
