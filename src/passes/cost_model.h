// The one estimate of time behind every choice: instructions, bytes by level of memory, and how
// many of the cores have work.
#pragma once

#include <random>

#include "passes/kernel_facts.h"
#include "passes/target.h"

namespace tegula::passes {

struct Estimate {
  double ns;
  /// Summed over all iterations.
  double compute_ns, memory_ns;
  double iterations;
};

/// One line, for `explain`.
std::string to_string(const Estimate& estimate, const Machine& machine);

/// The instructions that a vector takes to reach memory along a dim with this stride, beyond the
/// load or store itself. The loop along that dim takes `length` elements.
double access_instructions(const Stride& stride, double length, const Target& target);

/// The instructions that a run of `length` elements takes, at `per_vector` for each vector.
double run_instructions(double length, double per_vector, const Target& target);

/// The instructions that each of that many rows of a tile takes to have its lanes folded.
double fold_instructions(double rows, const Target& target);

/// For short rows that are joined into a run whose `length` is known only at run time. Its tail
/// follows no pattern, so those lanes go one by one.
bool has_costly_tail(double length, double row, const Target& target);

class CostModel {
 public:
  explicit CostModel(const Target& target) : target_(target), random_(target.seed.value_or(0)) {}

  const Target& target() const { return target_; }

  /// `facts` are arranged as `schedule` has its dims.
  Estimate estimate(const KernelFacts& facts, const ir::Schedule& schedule, const ir::Sizes& sizes);
  /// The time of the best of the target's candidates for `members` as one kernel.
  double best_ns(Surveyor& surveyor, std::span<const Member> members);
  /// `statement`, or the best of `forms` that do the same, if that is clearly faster.
  std::vector<Statement> fastest_form(Surveyor& surveyor, const Statement& statement,
                                      std::vector<std::vector<Statement>> forms);

  /// 1, unless the target has a seed.
  double noise();
  std::mt19937_64& random() { return random_; }

 private:
  const Target& target_;
  std::mt19937_64 random_;
};

}  // namespace tegula::passes
