// Prints the loop over the vectors of a Sweep: plainly, in stages, in phases or in stretches.
#pragma once

#include <functional>

#include "cpu/node_printer.h"
#include "cpu/stages.h"
#include "cpu/vector_loop.h"

namespace tegula::cpu {

/// In a short body a loop's own steps count; a long one would only compile more slowly if unrolled.
constexpr int kShortBody = 20;

/// A stretch of one dim: all of it, or the chunk that starts at the variable `chunk`.
struct Span {
  ir::Expr extent;
  bool is_chunk = false;
};

class LoopPrinter {
 public:
  /// What follows the sweep's body for each vector.
  using Step = std::function<void(const SweepBody&, const VectorAccess&)>;

  /// `body` has nothing known of any vector.
  LoopPrinter(Context& context, const ir::Node& sweep, const SweepBody& body, NodePrinter& nodes)
      : c_(context),
        sweep_(sweep),
        coordinate_(ir::axes_of(sweep.shape)[sweep.vector_axis]),
        body_(body),
        nodes_(nodes) {}

  VectorAccess any_vector(std::optional<ir::Expr> count = {}) const;
  /// The body for each kind of vector that `span` has, in the way that `loop` says.
  void vector_loop(const Span& span, const VectorLoop& loop, const Step& step);
  /// A plain loop of `step` alone.
  void each_vector(const std::function<void(const VectorAccess&)>& step);

 private:
  VectorAccess tail_of(const ir::Expr& extent) const;
  void print_prefetches(const SweepBody& body);
  void print_vector(const SweepBody& body, const VectorAccess& access, const Step& step);
  /// Starts the coordinate, and gives the end of `span`.
  std::string start_loop(const Span& span);
  void count_vectors(const std::string& end, const std::function<void()>& each);
  void in_stages(const std::string& end, const SweepBody& body, std::span<const Stage> stages,
                 const Step& step);
  /// The body for each whole vector from the coordinate to `end`.
  void whole_vectors(const std::string& end, const SweepBody& body, const Step& step);
  void print_phase(const VectorLoop::Phase& phase, const Step& step);
  void in_phases(const Span& span, const std::string& end,
                 const std::vector<VectorLoop::Phase>& phases, const Step& step);
  /// Runs `version` as far as it holds, up to `limit`, and then starts the next stretch.
  void print_version(const VectorLoop::Version& version, const Step& step);
  void in_stretches(const Span& span, const std::string& end, const VectorLoop& loop,
                    const Step& step);

  Context& c_;
  const ir::Node& sweep_;
  ir::Expr coordinate_;
  const SweepBody& body_;
  NodePrinter& nodes_;
};

}  // namespace tegula::cpu
