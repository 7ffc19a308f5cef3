#include "runtime/worker.h"

#include <ATen/Parallel.h>
#include <pthread.h>

#include <algorithm>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace tegula::device {
namespace {

/// One lock serves all workers, so that `fork` can find them all at rest though they wait for each
/// other.
struct Crew {
  std::mutex mutex;
  std::condition_variable progress;
  std::vector<Worker*> workers;
  std::exception_ptr error;
  std::atomic<bool> has_error = false;
};

/// Never destroyed, since the threads last until the process ends.
Crew& crew = *new Crew;

thread_local bool is_worker_thread = false;

/// The tasks that a worker may have queued before the caller waits, which bounds their memory.
constexpr Worker::Ticket kMostQueued = 4096;

}  // namespace

Worker::Worker() {
  const std::lock_guard lock(crew.mutex);
  crew.workers.push_back(this);
}

void Worker::enqueue(std::function<void()> task) {
  std::unique_lock lock(crew.mutex);
  crew.progress.wait(lock, [&] { return submitted_ - completed_ < kMostQueued; });
  if (!has_thread_) std::thread(&Worker::serve, this).detach();
  has_thread_ = true;
  tasks_.push_back(std::move(task));
  ++submitted_;
  has_task_.notify_one();
}

void Worker::serve() {
  pthread_setname_np(pthread_self(), "tegula-stream");
  is_worker_thread = true;
  at::init_num_threads();  // OpenMP keeps its thread count by thread
  std::unique_lock lock(crew.mutex);
  while (true) {
    has_task_.wait(lock, [&] { return !tasks_.empty(); });
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exception_ptr error;
    try {
      task();
    } catch (...) {
      error = std::current_exception();
    }
    task = nullptr;  // what it owns may take other locks
    lock.lock();
    if (error && !crew.has_error.exchange(true)) crew.error = error;
    ++completed_;
    crew.progress.notify_all();
  }
}

void Worker::wait(Ticket ticket) const {
  if (has_passed(ticket)) return;
  std::unique_lock lock(crew.mutex);
  crew.progress.wait(lock, [&] { return has_passed(ticket); });
}

bool Worker::is_this_thread() { return is_worker_thread; }

void Worker::wait_for_all() {
  std::vector<std::pair<const Worker*, Ticket>> points;
  {
    const std::lock_guard lock(crew.mutex);
    for (const Worker* worker : crew.workers) points.emplace_back(worker, worker->now());
  }
  for (const auto& [worker, ticket] : points) worker->wait(ticket);
}

void Worker::raise_deferred() {
  if (!crew.has_error) return;
  const std::lock_guard lock(crew.mutex);
  if (crew.has_error.exchange(false)) std::rethrow_exception(std::exchange(crew.error, nullptr));
}

void Worker::pause_for_fork() {
  std::unique_lock lock(crew.mutex);
  const auto is_idle = [](const Worker* worker) { return worker->has_passed(worker->now()); };
  crew.progress.wait(lock, [&] { return std::ranges::all_of(crew.workers, is_idle); });
  lock.release();
}

void Worker::resume_after_fork(bool in_child) {
  if (in_child) {
    // The condition variables still count the parent's threads as waiters.
    new (&crew.progress) std::condition_variable;
    for (Worker* worker : crew.workers) {
      new (&worker->has_task_) std::condition_variable;
      worker->has_thread_ = false;
    }
  }
  crew.mutex.unlock();
}

}  // namespace tegula::device
