#include "cpu/graph.h"

#include <utility>

namespace tegula::cpu {

void Graph::add(const Job& job, const Sharing& sharing) {
  const codegen::Launch& launch = jobs_.emplace_back(job).launch;
  ranges_.push_back({sharing, Job::run, nullptr});
  starts_.emplace_back(buffers_.size(), parameters_.size());
  buffers_.insert(buffers_.end(), launch.buffers, launch.buffers + launch.code->buffers.size());
  parameters_.insert(parameters_.end(), launch.parameters,
                     launch.parameters + launch.code->parameters.size());
}

void Graph::finish() {
  for (size_t i = 0; i < jobs_.size(); ++i) {
    jobs_[i].launch.buffers = buffers_.data() + starts_[i].first;
    jobs_[i].launch.parameters = parameters_.data() + starts_[i].second;
    ranges_[i].context = &jobs_[i];
  }
}

void Graph::launch(const Stream& /*stream*/) {
  const size_t failed = run_in_order(ranges_);
  if (failed == jobs_.size()) return;
  const codegen::Status status = std::exchange(jobs_[failed].status, {});
  jobs_[failed].launch.code->checks.at(status.check - 1).raise(status.values);
}

}  // namespace tegula::cpu
