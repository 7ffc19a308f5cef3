#include "cuda/launches.h"

#include <algorithm>
#include <map>

#include "cuda/device.h"
#include "cuda/faults.h"
#include "support/lasting.h"

namespace tegula::cuda {
namespace {

std::atomic<int64_t> waits_begun = 0;

/// What the dropped kernels of one queue need.
struct Pending {
  /// The launches of `marked` come before it.
  std::unique_ptr<Event> event;
  Launches::Needs marked, unmarked;
  int64_t waits_before = 0;
};

struct Dropped {
  std::map<Queue, Pending> by_queue;
  /// The driver does not say which graphs are alive, so these stay.
  Launches::Needs captured;
  int64_t waits_done = 0;

  bool is_done(const Pending& pending) const { return pending.waits_before < waits_done; }
  bool is_needed() const {
    return !captured.empty() ||
           !std::ranges::all_of(by_queue, [&](const auto& entry) { return is_done(entry.second); });
  }
};

/// Adds to what is pending. One event serves a queue, so what a second had marked waits again.
void add_pending(const Queue& queue, Pending added) {
  const Lasting<Dropped> dropped;
  Pending& pending = dropped->by_queue[queue];
  if (pending.event == nullptr) {
    pending.event.swap(added.event);
    pending.marked.swap(added.marked);
  }
  pending.unmarked.merge(added.marked);
  pending.unmarked.merge(added.unmarked);
  pending.waits_before = std::max(pending.waits_before, added.waits_before);
}

/// Frees what an earlier event has cleared, and records one for the rest.
void advance(const Queue& queue, const Stream& stream) {
  auto entry = Lasting<Dropped>()->by_queue.extract(queue);
  if (entry.empty()) return;
  Pending& pending = entry.mapped();
  try {
    if (pending.event != nullptr && pending.event->has_passed() && !has_fault(gpu(stream.device))) {
      pending.event = nullptr;
      pending.marked.clear();
    }
    if (pending.event == nullptr && !pending.unmarked.empty()) {
      pending.event = std::make_unique<Event>(stream);
      pending.marked.swap(pending.unmarked);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // The caller's launch was made, and a later one tries again.
  }
  if (pending.event != nullptr || !pending.unmarked.empty()) add_pending(queue, std::move(pending));
}

}  // namespace

Launches::~Launches() {
  if (is_captured_) {
    Lasting<Dropped>()->captured.merge(needs_);
    return;
  }
  for (const Queue& queue : queues_)
    add_pending(queue, {.unmarked = needs_, .waits_before = waits_before_});
}

void Launches::note(const Stream& stream) {
  if (is_captured_.load(std::memory_order_relaxed)) return;
  const auto handle = reinterpret_cast<uintptr_t>(stream.handle);
  if (handle > kLegacyStream && is_capturing(stream)) {
    is_captured_ = true;
    return;
  }
  const int64_t waits = waits_begun;
  for (int64_t noted = waits_before_; noted < waits;)
    waits_before_.compare_exchange_weak(noted, waits);

  const Queue queue{stream.device.cuda_index, handle > kLegacyStream ? stream.handle : nullptr,
                    handle == kPerThreadStream ? std::this_thread::get_id() : std::thread::id()};
  if (const Queue* last = last_queue_; last != nullptr && *last == queue) return;
  {
    const Lasting<Dropped> lock;
    const auto [place, is_new] = queues_.insert(queue);
    last_queue_ = &*place;
    if (!is_new) return;
  }
  advance(queue, stream);
}

void release_after(const std::function<void()>& wait) {
  const int64_t number = ++waits_begun;
  wait();
  std::vector<Pending> done;
  const Lasting<Dropped> dropped;
  dropped->waits_done = std::max(dropped->waits_done, number);
  for (auto entry = dropped->by_queue.begin(); entry != dropped->by_queue.end();) {
    const auto current = entry++;
    if (dropped->is_done(current->second))
      done.push_back(std::move(dropped->by_queue.extract(current).mapped()));
  }
}

}  // namespace tegula::cuda
