// Dinic's algorithm.
#include "transforms/min_cut.h"

#include <algorithm>
#include <cmath>

namespace tegula::transforms {

size_t MinCut::add_vertex() {
  edges_from_.emplace_back();
  return edges_from_.size() - 1;
}

void MinCut::add_edge(size_t from, size_t to, double cost) {
  edges_from_[from].push_back(edges_.size());
  edges_.push_back({to, cost});
  edges_from_[to].push_back(edges_.size());
  edges_.push_back({from, 0});
}

std::vector<int> MinCut::distances() const {
  std::vector<int> distance(edges_from_.size(), -1);
  std::vector<size_t> queue = {kSink};
  distance[kSink] = 0;
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const size_t edge : edges_from_[queue[next]]) {
      const size_t other = edges_[edge].to;
      if (distance[other] >= 0 || edges_[edge ^ 1].room <= 0) continue;
      distance[other] = distance[queue[next]] + 1;
      queue.push_back(other);
    }
  }
  return distance;
}

void MinCut::saturate(const std::vector<int>& distance) {
  std::vector<size_t> tried(edges_from_.size()), path;
  const auto end_of_path = [&] { return path.empty() ? kSource : edges_[path.back()].to; };
  while (tried[kSource] < edges_from_[kSource].size()) {
    const size_t at = end_of_path();
    if (at == kSink) {
      double flow = HUGE_VAL;
      for (const size_t edge : path) flow = std::min(flow, edges_[edge].room);
      for (const size_t edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
      }
      path.clear();
    } else if (tried[at] == edges_from_[at].size()) {
      path.pop_back();
      ++tried[end_of_path()];
    } else if (const size_t edge = edges_from_[at][tried[at]];
               edges_[edge].room > 0 && distance[edges_[edge].to] == distance[at] - 1) {
      path.push_back(edge);
    } else {
      ++tried[at];
    }
  }
}

std::vector<bool> MinCut::sink_side() {
  std::vector<int> distance = distances();
  for (; distance[kSource] >= 0; distance = distances()) saturate(distance);
  std::vector<bool> side;
  side.reserve(distance.size());
  for (const int each : distance) side.push_back(each >= 0);
  return side;
}

}  // namespace tegula::transforms
