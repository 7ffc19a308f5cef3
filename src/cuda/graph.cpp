#include "cuda/graph.h"

#include <utility>

#include "support/fail.h"

namespace tegula::cuda {

struct Graph::Handles {
  explicit Handles(Device place) : device(place) {}
  Handles(const Handles&) = delete;
  Handles& operator=(const Handles&) = delete;

  ~Handles() {
    try {
      const Gpu& on = gpu(device);
      const RelaxedScope scope(on);
      if (runnable != nullptr) on.api.destroy_runnable_graph(runnable);
      if (described != nullptr) on.api.destroy_graph(described);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // In a forked child, or once the driver has shut down at exit, there is nothing to destroy.
    }
  }

  Device device;
  void* described = nullptr;
  void* runnable = nullptr;
  Launches::Needs needs;
};

Graph::Graph(Device device)
    : on_(gpu(device)), handles_(std::make_shared<Handles>(device)), launches_({handles_}) {
  const RelaxedScope scope(on_);
  on_.api.check(on_.api.create_graph(&handles_->described, 0), "create a graph");
}

void Graph::add(void* function, const Driver::Grid& grid, std::span<const int64_t> words,
                const Launches::Needs& needs) {
  const RelaxedScope scope(on_);
  last_node_ = on_.api.add_to_graph(handles_->described, last_node_, function, grid, words);
  handles_->needs.insert(needs.begin(), needs.end());
}

void Graph::finish() {
  const RelaxedScope scope(on_);
  on_.api.check(on_.api.instantiate_graph(&handles_->runnable, handles_->described, 0),
                "build a graph");
  on_.api.destroy_graph(std::exchange(handles_->described, nullptr));
}

void Graph::launch(const Stream& stream) {
  const ContextScope scope(on_);
  on_.api.check(on_.api.launch_graph(handles_->runnable, stream.handle), "launch a graph");
  launches_.note(stream);
}

}  // namespace tegula::cuda
