#include "passes/size_classes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "passes/recompute.h"
#include "passes/short_sizes.h"
#include "support/text.h"

namespace tegula::passes {

using namespace ir;

namespace {

std::set<int> symbols_of(std::span<const Expr> exprs) {
  std::set<int> symbols;
  for (const Expr& e : exprs) {
    contains(e, [&](const Atom& atom) {
      if (atom.is_symbol()) symbols.insert(atom.id);
      return false;
    });
  }
  return symbols;
}

double largest_buffer(const Program& program, const Sizes& sizes) {
  double most = 0;
  for (const Buffer& buffer : program.buffers) {
    if (buffer.kind != Buffer::Kind::Local) most = std::max(most, sizes.count(buffer.shape));
  }
  return most;
}

/// For each run-time stride, how many run-time extents it steps over.
std::map<int, int> stride_degrees(const Program& program, const Sizes& sizes) {
  std::map<int, int> degrees;
  for (const Buffer& buffer : program.buffers) {
    const auto span = [&](const Expr& stride) { return std::abs(sizes.of(stride)); };
    for (const Expr& stride : buffer.strides) {
      const Atom* symbol = stride.atom();
      if (symbol == nullptr || !symbol->is_symbol() || !sizes.knows(symbol->id)) continue;
      int& degree = degrees[symbol->id] = 0;
      for (size_t dim = 0; dim < buffer.shape.size(); ++dim)
        degree +=
            !buffer.shape[dim].is_constant() && span(buffer.strides[dim]) < span(stride) ? 1 : 0;
    }
  }
  return degrees;
}

/// The sizes of 1 that follow a larger dim of an argument, as those that `keepdim` leaves do.
std::set<int> inner_ones(const Program& program, const Sizes& sizes) {
  std::set<int> ones;
  for (const Buffer& buffer : program.buffers) {
    bool follows = false;
    for (const Expr& size : buffer.kind == Buffer::Kind::Argument ? buffer.shape : Shape()) {
      if (sizes.of(size) == 1 && follows) ones.merge(symbols_of({&size, 1}));
      follows |= sizes.of(size) > 1;
    }
  }
  return ones;
}

/// The sizes of 1 that the program was written for, as a product's one column. At any other size
/// the kernels that matter would have nothing to do.
std::set<int> preferred_ones(const Program& program, const Sizes& sizes) {
  std::set<int> ones;
  for (const Expr& preference : program.hints.preferences) {
    for (const int id : symbols_of({&preference, 1})) {
      Sizes grown = sizes;
      if (grown.knows(id) && std::exchange(grown[id], 2) == 1 && grown.of(preference) == 0)
        ones.insert(id);
    }
  }
  return ones;
}

/// Neighbouring groups between which no statement is shared.
struct Unit {
  std::vector<Group> groups;
  std::set<int> sources;
};

std::vector<Unit> units_of(std::vector<Group> groups) {
  std::map<int, size_t> last_group;
  for (size_t k = 0; k < groups.size(); ++k) {
    for (const int source : groups[k].sources) last_group[source] = k;
  }
  std::vector<Unit> units;
  for (size_t k = 0, end = 0; k < groups.size(); ++k) {
    if (k == end) units.emplace_back();
    for (const int source : groups[k].sources) end = std::max(end, last_group[source] + 1);
    units.back().sources.insert(groups[k].sources.begin(), groups[k].sources.end());
    units.back().groups.push_back(std::move(groups[k]));
  }
  return units;
}

/// The sizes of calls that differ from the ample one in `measure` alone.
struct Ladder {
  Expr measure;
  /// From the nearest outwards.
  std::vector<Sizes> below = {}, above = {};
};

class Classifier {
 public:
  Classifier(Builder& scratch, CostModel& model, const std::map<int, int>& readers)
      : scratch_(scratch),
        model_(model),
        budget_(model.target().budget),
        readers_(readers),
        real_(scratch.program().hints),
        ample_(ample_sizes(scratch.program(), model.target())),
        is_telling_(largest_buffer(scratch.program(), real_) >= budget_.telling_elements) {}

  std::vector<Choice> run(std::span<const Statement> statements) {
    std::vector<Choice> choices;
    for (Unit& unit : units_of(group(statements, ample_, budget_.apart_ratio))) {
      std::vector<Statement> own;
      for (const int source : unit.sources) own.push_back(statements[source]);
      Choice choice = classes_of(own, std::move(unit.groups));
      add_fixed_variants(choice, own);
      for (Variant& variant : choice) {
        if (is_telling_ && real_.of(variant.condition) != 0 && variant.sizes[0] != real_)
          variant.sizes.insert(variant.sizes.begin(), real_);
      }
      choices.push_back(std::move(choice));
    }
    return choices;
  }

 private:
  /// `groups` are those of `statements` at the ample sizes.
  Choice classes_of(std::span<const Statement> statements, std::vector<Group> groups) {
    Choice choice = {{1, or_stricter(std::move(groups), statements, ample_), {ample_}}};
    const std::optional<Ladder> ladder = ladder_for(statements, true);
    // Branches can share out even a short column, so there the number of results counts too.
    if (ladder && !model_.target().branch_lanes.empty()) {
      if (const std::optional<Ladder> other = ladder_for(statements, false);
          other && other->measure != ladder->measure)
        add_variant(choice, statements, other->measure, other->below);
    }
    if (ladder) {
      add_variant(choice, statements, ladder->measure, ladder->below);
      add_variant(choice, statements, ladder->measure, ladder->above);
    }
    return choice;
  }

  double traced_ns(const Choice& choice) {
    const auto holds = [&](const Variant& variant) { return real_.of(variant.condition) != 0; };
    return ns_of(std::ranges::find_if(choice, holds)->groups, real_);
  }

  bool is_worth_a_class(double own_ns, double usual_ns) const {
    return usual_ns >= std::max(own_ns * budget_.class_ratio, own_ns + budget_.class_ns);
  }

  /// Gives calls with the traced one's short sizes to kernels of their own, if they are worth it.
  void add_fixed_variants(Choice& choice, std::span<const Statement> statements) {
    const bool is_random = model_.target().seed.has_value();
    if (is_random ? model_.random()() % 3 > 0 : !is_telling_) return;
    const FixedSizes fixed = short_sizes(statements, real_, model_.target().longest_fixed_size);
    if (fixed.values.empty()) return;
    const double usual_ns = traced_ns(choice);
    const FixedBuffers as_seen(scratch_.program(), fixed, buffers_of(statements));
    const std::vector<Statement> restated = with_fixed_sizes(scratch_, statements, fixed);
    if (restated.empty()) return;
    Choice own = classes_of(restated, group(restated, ample_, budget_.apart_ratio));
    if (!is_random && !is_worth_a_class(traced_ns(own), usual_ns)) return;

    const auto narrow = [](Variant& variant, const Expr& condition, const std::string& words) {
      variant.description += text(variant.condition == 1 ? "" : ", ", words);
      variant.condition = variant.condition * condition;
    };
    for (Variant& variant : own) {
      narrow(variant, fixed.condition(), fixed.description());
      variant.fixed = fixed;
      variant.groups[0].why_apart = choice[0].groups[0].why_apart;
    }
    for (Variant& variant : choice)
      narrow(variant, 1 - fixed.condition(), text("not (", fixed.description(), ")"));
    choice.insert(choice.begin(), own.begin(), own.end());
  }

  std::vector<Group> group(std::span<const Statement> statements, const Sizes& sizes,
                           double ratio) {
    Surveyor surveyor(scratch_.program(), sizes, readers_);
    std::vector<Group> groups = group_statements(scratch_, model_, surveyor, statements, ratio);
    if (model_.target().recomputes)
      recompute_lone_values(scratch_, model_, surveyor, readers_, groups);
    return groups;
  }

  /// `hopeful`, unless the statements are faster in the end if none joins at a loss.
  std::vector<Group> or_stricter(std::vector<Group> hopeful, std::span<const Statement> statements,
                                 const Sizes& sizes) {
    // At sizes that were made up, the estimates are no ground for more kernels.
    if (statements.size() < 2 || !is_telling_) return hopeful;
    std::vector<Group> strict = group(statements, sizes, budget_.tie);
    strict[0].why_apart = hopeful[0].why_apart;
    return ns_of(strict, sizes) * budget_.tie < ns_of(hopeful, sizes) ? strict : hopeful;
  }

  double ns_of(std::span<const Group> groups, const Sizes& sizes) {
    Surveyor surveyor(scratch_.program(), sizes, readers_);
    double ns = 0;
    for (const Group& each : groups) {
      if (each.members[0].statement.matmul == nullptr) ns += model_.best_ns(surveyor, each.members);
    }
    return ns;
  }

  bool is_known(const Expr& e) const {
    const std::set<int> symbols = symbols_of({&e, 1});
    return !symbols.empty() &&
           std::ranges::all_of(symbols, [&](int id) { return real_.knows(id); });
  }

  /// What varies from call to call is the batch of the largest reduction: the number of its rows,
  /// or the length of its columns.
  std::optional<Ladder> ladder_for(std::span<const Statement> statements,
                                   bool prefers_columns) const {
    const Statement* largest = nullptr;
    for (const Statement& statement : statements) {
      // Where branches share out a reduction, chunks share out a sort too.
      const bool is_shared =
          statement.source->op == Op::Sort && !model_.target().branch_lanes.empty();
      if ((statement.reduce != nullptr || is_shared) &&
          (largest == nullptr ||
           ample_.count(statement.domain()) > ample_.count(largest->domain())))
        largest = &statement;
    }
    if (largest == nullptr) return std::nullopt;
    const bool takes_columns = reduces_columns(scratch_.program(), *largest, ample_);
    const Expr& length = largest->domain().back();
    const Expr results = element_count(largest->kept());
    const bool by_length = takes_columns && prefers_columns ? is_known(length) : !is_known(results);
    Ladder ladder{by_length ? length : results};
    if (!is_known(ladder.measure)) return std::nullopt;

    const std::set<int> symbols = symbols_of({&ladder.measure, 1});
    const auto halve = [](Sizes& sizes, const std::set<int>& ids, int64_t least) {
      for (const int id : ids) {
        if (!sizes.knows(id) || sizes[id] < 2 * least) continue;
        sizes[id] /= 2;
        return true;
      }
      return false;
    };
    for (Sizes sizes = ample_; halve(sizes, symbols, 1);) ladder.below.push_back(sizes);
    // Longer columns tend to be fewer, and it is then that threads need them cut.
    std::set<int> others = by_length ? symbols_of(largest->kept()) : std::set<int>();
    std::erase_if(others, [&](int id) { return symbols.contains(id); });
    Sizes sizes = ample_;
    const double count = ample_.count(largest->domain());
    for (int rung = 0; std::ldexp(count, rung) < budget_.largest_elements; ++rung) {
      sizes[*symbols.begin()] *= 2;
      halve(sizes, others, model_.target().machine.lanes);
      ladder.above.push_back(sizes);
    }
    // More rows only help a reduction along them.
    if (!by_length && !takes_columns) ladder.above.clear();
    return ladder;
  }

  /// Gives the far end of `rungs` to kernels of its own, if they are worth it.
  void add_variant(Choice& choice, std::span<const Statement> statements, const Expr& measure,
                   std::span<const Sizes> rungs) {
    if (rungs.empty()) return;
    std::vector<Group> groups =
        or_stricter(group(statements, rungs.back(), budget_.apart_ratio), statements, rungs.back());
    const auto alike = [](const Group& a, const Group& b) {
      return std::ranges::equal(a.members, b.members, [](const Member& x, const Member& y) {
        return x.row_axes == y.row_axes && x.statement.domain() == y.statement.domain();
      });
    };
    if (std::ranges::equal(groups, choice[0].groups, alike)) return;
    bool is_worth_it = false;
    size_t first = rungs.size();
    for (; first > 0; --first) {
      const double usual_ns = ns_of(choice[0].groups, rungs[first - 1]);
      const double own_ns = ns_of(groups, rungs[first - 1]);
      if (own_ns >= usual_ns) break;
      is_worth_it |= is_worth_a_class(own_ns, usual_ns) || model_.target().seed.has_value();
    }
    if (!is_worth_it) return;

    const int64_t edge = rungs[first].of(measure);
    const int64_t usual = ample_.of(measure);
    if (edge == usual) return;
    const Expr condition = edge < usual ? at_least(edge, measure) : at_least(measure, edge);
    // A measure such as `n - m` need not grow with its symbols.
    if (choice.size() > 1 && rungs[first].of(choice[1].condition) != 0) return;
    groups[0].why_apart = choice[0].groups[0].why_apart;
    const Expr own = choice[0].condition * condition;
    choice[0].condition = choice[0].condition - own;
    choice.push_back({own,
                      std::move(groups),
                      {edge < usual ? rungs[first] : rungs[(first + rungs.size()) / 2]}});
    choice.back().description = text(measure, edge < usual ? " <= " : " >= ", edge);
    choice[0].description +=
        text(choice.size() > 2 ? " and " : "", measure, edge < usual ? " > " : " < ", edge);
  }

  Builder& scratch_;
  CostModel& model_;
  const Budget& budget_;
  const std::map<int, int>& readers_;
  const Sizes real_, ample_;
  bool is_telling_;
};

/// Whether the first dim of `argument` is likely to be a batch, and not channels.
bool starts_with_a_batch(const Program& program, const Buffer& argument, const Sizes& sizes) {
  const Expr& first = argument.shape[0];
  const auto lies_outside = [&](const Expr& stride) {
    return std::abs(sizes.of(stride)) >= sizes.of(first * argument.strides[0]);
  };
  // A bias says less about its extent than the data that it is added to.
  const auto says_more = [&](const Buffer& other) {
    return other.kind == Buffer::Kind::Argument && std::ranges::count(other.shape, first) > 0 &&
           sizes.count(other.shape) > sizes.count(argument.shape);
  };
  return std::none_of(argument.strides.begin() + 1, argument.strides.end(), lies_outside) &&
         std::ranges::none_of(program.buffers, says_more);
}

}  // namespace

Sizes ample_sizes(const Program& program, const Target& target) {
  Sizes sizes(program.hints);
  const std::set<int> preferred = preferred_ones(program, sizes);
  const auto known = [&](std::span<const Expr> exprs, std::set<int>& ids) {
    for (const int id : symbols_of(exprs)) {
      if (sizes.knows(id) && !preferred.contains(id)) ids.insert(id);
    }
  };
  const bool is_telling = largest_buffer(program, sizes) >= target.budget.telling_elements;
  std::set<int> extents, batches;
  for (const Buffer& buffer : program.buffers) {
    known(buffer.shape, extents);
    if (buffer.kind != Buffer::Kind::Argument || buffer.shape.empty()) continue;
    if (!is_telling || sizes.of(buffer.shape[0]) < 2 || starts_with_a_batch(program, buffer, sizes))
      known({buffer.shape.data(), 1}, batches);
  }
  const int64_t rows = int64_t{target.budget.rows_per_core} * target.machine.cores;
  // A dim of one element, such as a decoder's one token, says nothing of the next call.
  const std::set<int> staying = is_telling ? inner_ones(program, sizes) : std::set<int>();
  for (const int id : extents) {
    if (sizes[id] <= 1 && !staying.contains(id)) sizes[id] = target.machine.lanes;
  }
  std::map<int, int> degrees = stride_degrees(program, sizes);
  for (const int id : extents) degrees[id] = 1;
  for (double count = 0; !is_telling;) {
    const double before = std::exchange(count, largest_buffer(program, sizes));
    if (count >= target.budget.telling_elements * target.budget.rows_per_core || count <= before)
      break;
    for (const auto& [id, degree] : degrees) sizes[id] <<= degree;
  }
  // A batch of large items seldom grows that far.
  const double room = target.budget.largest_elements / largest_buffer(program, sizes);
  for (const int id : batches) {
    const double most = std::max(room * static_cast<double>(sizes[id]), 2.0 * target.machine.lanes);
    sizes[id] = std::max(sizes[id], std::min(rows, static_cast<int64_t>(most)));
  }
  return sizes;
}

std::vector<Choice> group_by_size_class(Builder& scratch, CostModel& model,
                                        std::span<const Statement> statements,
                                        const std::map<int, int>& readers) {
  return Classifier(scratch, model, readers).run(statements);
}

}  // namespace tegula::passes
