#include "cpu/engine.h"

#include <cstring>

#include "cpu/graph.h"
#include "resources/allocator.h"

namespace tegula::cpu {
namespace {

/// A launch is done when it returns, so there is never anything to wait for.
class CpuEngine final : public codegen::Engine {
 public:
  bool shares_host_memory() const override { return true; }
  void begin_call(const Stream& /*stream*/,
                  std::span<const ir::ArrayView> /*arrays*/) const override {}

  void* allocate(const Stream& /*stream*/, size_t bytes) const override {
    return allocate_host(bytes);
  }
  void release(const Stream& /*stream*/, void* block) const noexcept override {
    release_host(block);
  }

  void copy(const Stream& /*stream*/, void* to, const void* from, size_t bytes) const override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void wait(const Stream& /*stream*/) const override {}

  std::optional<codegen::Timing> time(const Stream& /*stream*/, int most_threads,
                                      const std::function<void(TimeSpan*)>& launch) const override {
    codegen::Timing timing{.threads = std::vector<TimeSpan>(most_threads)};
    timing.whole.start();
    launch(timing.threads.data());
    timing.whole.end();
    std::erase_if(timing.threads, [](const TimeSpan& span) { return span.end_ns == 0; });
    return timing;
  }

#ifndef __SANITIZE_ADDRESS__  // which must be told of each temporary's life
  bool can_replay(const Stream& /*stream*/) const override { return true; }
  std::unique_ptr<codegen::Graph> new_graph(Device /*device*/) const override {
    return std::make_unique<Graph>();
  }
#endif

  const codegen::MatmulLibrary* library() const override { return nullptr; }
};

constexpr CpuEngine kEngine;

}  // namespace

const codegen::Engine& engine() { return kEngine; }

}  // namespace tegula::cpu
