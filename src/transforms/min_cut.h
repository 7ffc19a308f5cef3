// The cheapest way to part a graph's source from its sink.
#pragma once

#include <cstddef>
#include <vector>

namespace tegula::transforms {

class MinCut {
 public:
  static constexpr size_t kSource = 0, kSink = 1;

  size_t add_vertex();
  /// No path from the source to the sink may have only infinite costs.
  void add_edge(size_t from, size_t to, double cost);
  /// By vertex, whether it is on the sink's side. Of equal cuts, this is the nearest to the sink.
  std::vector<bool> sink_side();

 private:
  struct Edge {
    size_t to;
    double room;
  };

  /// By vertex, how many edges with room lie between it and the sink; -1 if none lead there.
  std::vector<int> distances() const;
  void saturate(const std::vector<int>& distance);

  /// Each is beside its reverse.
  std::vector<Edge> edges_;
  std::vector<std::vector<size_t>> edges_from_{2};
};

}  // namespace tegula::transforms
