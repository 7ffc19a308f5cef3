#include "passes/choose.h"

#include <algorithm>
#include <numeric>

#include "passes/grid.h"
#include "passes/size_classes.h"
#include "support/text.h"

namespace tegula::passes {

using namespace ir;

namespace {

struct Candidate {
  Schedule schedule;
  /// At each of the kernel's sizes.
  std::vector<Estimate> estimates = {};
  /// Its time as a multiple of the best, averaged over those.
  double score = 0;
};

class Chooser {
 public:
  Chooser(const Program& program, const Block& steps, const Target& target)
      : program_(program), target_(target), model_(target), ample_(ample_sizes(program, target)) {
    for_each_node(steps, [&](const Node& node) {
      if (node.op != Op::Group && node.op != Op::Parallel) return;
      std::set<int> read;
      for_each_node(node.body, [&](const Node& load) {
        if (load.op == Op::Load) read.insert(load.buffer);
      });
      for (const int buffer : read) reading_kernels_[buffer].push_back(&node);
    });
  }

  KernelNote note_for(const Node& kernel) {
    KernelNote note =
        kernel.note
            ? *kernel.note
            : KernelNote{"it is a parallel loop", {ample_}, {}, target_.written(kernel, target_)};
    const size_t number = note.choice = kernel_count_++;
    if (kernel.op == Op::Parallel) return note;
    const std::vector<Candidate> ranking = rank(kernel);
    const size_t place = number < target_.ranks.size() ? target_.ranks[number] : 0;
    note.candidates = static_cast<int>(ranking.size());
    const Candidate& chosen = ranking[place < ranking.size() ? place : 0];
    note.schedule = chosen.schedule;
    note.why_chosen = reasons(chosen, ranking);
    return note;
  }

 private:
  /// For Surveyor: 0 for the buffers that no other kernel reads.
  std::map<int, int> readers_beside(const Node& group) {
    std::map<int, int> readers;
    for_each_node(group.body, [&](const Node& node) {
      const auto is_other = [&](const Node* kernel) {
        return kernel != &group &&
               !(kernel->note && kernel->note->size_class.excludes(group.note->size_class));
      };
      if (node.op == Op::Load && std::ranges::none_of(reading_kernels_[node.buffer], is_other))
        readers[node.buffer] = 0;
    });
    return readers;
  }

  /// `order`, cut between neighbours unless they are one dim to every access, whatever the sizes.
  std::vector<std::vector<int>> joined_dims(std::span<const Member> members,
                                            const KernelFacts& facts,
                                            const std::vector<int>& order) const {
    std::vector<std::vector<int>> dims;
    for (const int dim : order) dims.push_back({dim});
    if (dims.size() < 2) return dims;
    const Grid grid(facts.shape, dims);
    std::vector<Expr> values;
    for (size_t m = 0; m < members.size(); ++m) {
      std::vector<Expr> own = members[m].statement.index_values;
      const std::vector<Access> accesses = members[m].statement.accesses();
      for (size_t k = 0; k < accesses.size(); ++k) {
        if (!facts.parts[m].flows[k].is_internal) own.push_back(offset_of(program_, accesses[k]));
      }
      own = grid.restated(members[m], std::move(own));
      values.insert(values.end(), own.begin(), own.end());
    }
    dims.clear();
    for (size_t k = 0; k < order.size(); ++k) {
      if (k == 0 || !can_merge_dims(values, grid.shape(), k - 1)) dims.emplace_back();
      dims.back().push_back(order[k]);
    }
    return dims;
  }

  /// Any legal one. Its blocks are small, so that small tensors have ragged tiles.
  Schedule random_schedule(const KernelFacts& facts) {
    const auto below = [&](size_t limit) { return static_cast<int>(model_.random()() % limit); };
    std::vector<int> order(facts.rows.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, model_.random());
    std::vector<std::vector<int>> dims;
    for (const int dim : order) {
      if (dims.empty() || below(3) > 0) dims.emplace_back();
      dims.back().push_back(dim);
    }
    const std::vector<Schedule> listed = target_.candidates(arranged(facts, dims), target_);
    Schedule schedule = listed[below(listed.size())];
    for (Expr& block : schedule.blocks) {
      const int64_t power = int64_t{1} << below(6);
      if (below(2) == 0)
        block = facts.tiling == Schedule::Tiling::Lanes ? power : power + below(power);
    }
    if (below(2) == 0) schedule.lanes = below(dims.size() + 1) - 1;
    schedule.transposes = below(4) > 0;
    if (below(4) == 0) schedule.kept_bytes = 0;
    return schedule;
  }

  /// Their blocks are formulas of the run-time sizes, which the target lists with the best first.
  std::vector<Candidate> product_candidates(const KernelFacts& facts) {
    std::vector<Candidate> candidates;
    for (Schedule& schedule : target_.candidates(facts, target_))
      candidates.push_back({std::move(schedule)});
    if (target_.seed) std::ranges::shuffle(candidates, model_.random());
    return candidates;
  }

  /// The best first.
  std::vector<Candidate> rank(const Node& group) {
    const std::vector<Member> members = members_of(group);
    const std::vector<Sizes>& sizes = group.note->sizes;
    const std::map<int, int> readers = readers_beside(group);
    std::vector<KernelFacts> facts;
    for (const Sizes& each : sizes)
      facts.push_back(Surveyor(program_, each, readers).facts_of(members));
    if (facts[0].tiling == Schedule::Tiling::Product) return product_candidates(facts[0]);
    if (target_.seed && model_.random()() % 4 > 0) return {{random_schedule(facts[0])}};

    std::vector<Candidate> candidates;
    for (const std::vector<int>& order : orders_of(facts.back())) {
      const std::vector<std::vector<int>> dims = joined_dims(members, facts.back(), order);
      std::vector<KernelFacts> kernels;
      for (const KernelFacts& each : facts) kernels.push_back(arranged(each, dims));
      for (const KernelFacts& kernel : kernels) {
        for (Schedule& schedule : target_.candidates(kernel, target_)) {
          if (std::ranges::count(candidates, schedule, &Candidate::schedule) > 0) continue;
          Candidate& candidate = candidates.emplace_back(Candidate{std::move(schedule)});
          for (size_t k = 0; k < sizes.size(); ++k)
            candidate.estimates.push_back(
                model_.estimate(kernels[k], candidate.schedule, sizes[k]));
        }
      }
    }
    for (size_t k = 0; k < sizes.size(); ++k) {
      const auto ns = [&](const Candidate& candidate) { return candidate.estimates[k].ns; };
      const double least = ns(*std::ranges::min_element(candidates, {}, ns));
      for (Candidate& candidate : candidates)
        candidate.score += ns(candidate) / least / static_cast<double>(1 + k);
    }
    const double least = std::ranges::min_element(candidates, {}, &Candidate::score)->score;
    std::iter_swap(candidates.begin(), std::ranges::find_if(candidates, [&](const Candidate& each) {
                     return each.score <= least * target_.budget.tie;
                   }));
    std::ranges::stable_sort(std::span(candidates).subspan(1), {}, &Candidate::score);
    return candidates;
  }

  std::vector<std::string> reasons(const Candidate& chosen,
                                   std::span<const Candidate> ranking) const {
    if (chosen.estimates.empty()) return {};
    const auto time_of = [&](const Candidate& candidate) {
      return to_string(candidate.estimates[0], target_.machine);
    };
    std::vector<std::string> lines = {text("estimated at ", time_of(chosen))};
    if (ranking.size() == 1) return {lines[0], "it is the only candidate"};
    if (&chosen != ranking.data()) {
      lines.push_back(
          text("it was measured to beat ", ranking[0].schedule, ": ", time_of(ranking[0])));
    } else {
      lines.push_back(text(
          ranking[1].score > chosen.score * target_.budget.tie ? "it beats" : "it is plainer than",
          " the next of ", ranking.size(), " candidates, ", ranking[1].schedule, ": ",
          time_of(ranking[1])));
    }
    return lines;
  }

  const Program& program_;
  const Target& target_;
  CostModel model_;
  Sizes ample_;
  std::map<int, std::vector<const Node*>> reading_kernels_;
  int kernel_count_ = 0;
};

}  // namespace

Program choose_schedules(const Program& program, const Target& target) {
  Builder builder(program.empty_copy());
  Chooser chooser(builder.program(), program.body, target);
  rewrite_steps(builder, program.body, [&](const Node& original, Node node) {
    if (node.op == Op::Group || node.op == Op::Parallel)
      node.note = std::make_shared<KernelNote>(chooser.note_for(original));
    return builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace tegula::passes
