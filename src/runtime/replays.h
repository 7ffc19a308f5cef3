// A call that keeps coming with the same sizes, scalars and addresses is made into a graph, which
// one launch then replays. Every call still gets outputs and workspace of its own from its caller,
// and is replayed only if those lie just where the graph's do. So nothing in a graph can be stale.
#pragma once

#include <mutex>

#include "runtime/host.h"
#include "runtime/steps.h"

namespace tegula {

/// Of one script. Safe from many threads.
class Replays {
 public:
  /// What a call's steps came to.
  struct Outcome {
    int launches;
    /// It did nothing but launch kernels, on memory that it had from the start.
    bool is_plain;
  };
  /// Takes the steps. Given a graph, their launches go into that instead.
  using Run = std::function<Outcome(codegen::Graph*)>;

  /// Null if no call of the script could be replayed, or if TEGULA_GRAPHS is 0.
  static std::unique_ptr<Replays> make(const Script& script);

  /// `addresses` are those of the arguments, the outputs and the workspace.
  void run(const int64_t* symbols, std::span<void* const> addresses, Host& host,
           const CallSettings& settings, const Run& run);

 private:
  struct Entry {
    std::vector<int64_t> key;
    int launches = 0;
    int64_t calls = 0, replays = 0;
    std::unique_ptr<codegen::Graph> graph;
  };

  Entry& entry_for(std::span<const int64_t> key);
  void build(Entry& entry, const CallSettings& settings, const Run& run);

  /// Those of the arguments' symbols that some step uses.
  std::vector<int> symbols_;
  std::mutex mutex_;
  std::vector<Entry> entries_;
  size_t oldest_ = 0;
  /// How often a call comes before it gets a graph.
  int64_t patience_ = 2;
};

}  // namespace tegula
