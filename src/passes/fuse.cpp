#include "passes/fuse.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "passes/materialize.h"
#include "passes/size_classes.h"
#include "passes/split_reduction.h"
#include "passes/spread.h"
#include "passes/straighten_rows.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// For each dim of `write`, its dim in the buffer; if it writes all, or scatters along one dim.
std::optional<std::vector<int>> dims_written(const Node& write, const Buffer& buffer) {
  std::vector<int> places(buffer.shape.size());
  std::iota(places.begin(), places.end(), 0);
  if (write.map.is_identity_of(buffer.shape)) return places;
  if (write.indices().size() != 1 || write.shape.size() != places.size()) return std::nullopt;
  const auto indexed = std::ranges::find(write.map.index, indexed_axis(0));
  if (indexed == write.map.index.end()) return std::nullopt;
  const std::vector<Expr> axes = axes_of(write.shape);
  std::vector<int> found;
  for (const Expr& coordinate : axes) {
    const auto own = std::ranges::find(write.map.index, coordinate);
    found.push_back(
        static_cast<int>((own != write.map.index.end() ? own : indexed) - write.map.index.begin()));
  }
  return std::ranges::is_permutation(found, places) ? std::optional(found) : std::nullopt;
}

class Fuser {
 public:
  Fuser(const Program& program, const Target& target)
      : builder_(program.empty_copy()), model_(target), ample_(ample_sizes(program, target)) {}

  Program run(const Block& body) {
    add_block(body, true);
    return builder_.finish();
  }

 private:
  void add_block(const Block& body, bool is_outermost) {
    const int first_own = is_outermost ? 0 : static_cast<int>(builder_.program().buffers.size());
    const Block steps = builder_.build_block([&] {
      materialize(builder_, body,
                  {.kind = Buffer::Kind::Temporary,
                   .prices = model_.target().temporaries,
                   .is_whole_program = is_outermost},
                  model_);
    });
    const std::vector<Statement> statements = statements_of(steps);
    std::map<int, int> readers;
    std::set<int> fixed;
    for (const Statement& statement : statements) {
      for (const Access& read : statement.reads) ++readers[read.buffer];
      for (const Access& access : statement.accesses()) {
        if (statement.matmul != nullptr) fixed.insert(access.buffer);
      }
    }
    for (const Node* step : steps) {
      if (step->is_value() || step->is_statement()) continue;
      if (step->op == Op::Barrier) fixed.insert(step->buffer);
      for_each_node(step->is_region() ? step->body : step->operands, [&](const Node& node) {
        ++readers[node.buffer];
        fixed.insert(node.buffer);
      });
    }
    for (const Statement& statement : statements) {
      // A fill, as before a scatter, suits any order.
      if (statement.root->buffer >= first_own && !statement.reads.empty() &&
          fixed.insert(statement.root->buffer).second)
        lay_out_as_its_source(statement);
    }

    auto first = statements.begin();
    auto end = first;
    for (const Node* node : steps) {
      if (node->is_statement()) ++end;
      if (node->is_value() || node->is_statement()) continue;
      add_groups({std::exchange(first, end), end}, readers);
      why_first_ = "nothing fuses across the check, loop, print or barrier before it";
      if (node->op == Op::Loop || node->op == Op::When) {
        const SizeClass outer =
            std::exchange(around_, node->note ? node->note->size_class : around_);
        builder_.add_region(*node, [&] { add_block(node->body, false); });
        around_ = outer;
      } else {
        add_step(builder_, *node);
      }
    }
    add_groups({first, end}, readers);
  }

  /// A temporary takes the order of what it is computed from, so that writing it transposes
  /// nothing.
  void lay_out_as_its_source(const Statement& statement) {
    Program& program = builder_.program();
    Buffer& buffer = program.buffers[statement.root->buffer];
    if (buffer.kind != Buffer::Kind::Temporary) return;
    const std::optional<std::vector<int>> places = dims_written(*statement.root, buffer);
    if (!places) return;
    std::vector<int> order = memory_order(program, statement.reads, places->size(), ample_);
    for (int& dim : order) dim = (*places)[dim];
    buffer.lay_out(canonical_order(order));
  }

  void add_groups(std::span<const Statement> statements, const std::map<int, int>& readers) {
    if (!model_.target().straightens_rows) return add_run(statements, readers);
    std::vector<std::vector<Statement>> runs;
    builder_.build_block([&] { runs = straighten_rows(builder_, statements, ample_, model_); });
    for (const std::vector<Statement>& run : runs) {
      add_run(run, readers);
      why_first_ = "rows that lie scattered in memory are copied first, by a kernel of its own";
    }
  }

  void add_run(std::span<const Statement> statements, const std::map<int, int>& readers) {
    if (statements.empty()) return;
    std::vector<Choice> choices;
    builder_.build_block([&] {
      Surveyor surveyor(builder_.program(), ample_, readers);
      std::vector<Statement> spread;
      for (const Statement& statement : statements) {
        for (const Statement& step :
             model_.fastest_form(surveyor, statement, splits_by_dims(builder_, statement, ample_)))
          std::ranges::move(spread_operands(builder_, model_, surveyor, step),
                            std::back_inserter(spread));
      }
      choices = group_by_size_class(builder_, model_, spread, readers);
    });
    for (const Choice& choice : choices) {
      if (choice.size() == 1) {
        add_variant(choice[0], around_);
        continue;
      }
      SizeClass size_class{choice_count_++};
      for (const Variant& variant : choice) {
        size_class.condition = variant.condition * around_.condition;
        size_class.description = variant.description;
        size_class.fixed = variant.fixed;
        builder_.add_region({.op = Op::When, .condition = size_class.condition},
                            [&] { add_variant(variant, size_class); });
        ++size_class.variant;
      }
    }
  }

  void add_variant(const Variant& variant, const SizeClass& size_class) {
    for (const Group& group : variant.groups) {
      const std::string why = group.why_apart.empty() ? why_first_ : group.why_apart;
      Node region{.op = Op::Group,
                  .note = std::make_shared<KernelNote>(KernelNote{why, variant.sizes, size_class})};
      for (const Member& member : group.members) region.row_axes.push_back(member.row_axes);
      builder_.add_region(std::move(region), [&] {
        for (const Member& member : group.members) {
          Rebuilder(builder_, member.statement, Rebuilder::Broadcasts::Keep)
              .whole(IndexMap::identity(member.statement.kept()));
        }
      });
    }
  }

  Builder builder_;
  CostModel model_;
  Sizes ample_;
  int choice_count_ = 0;
  /// The class that an earlier pass has put the present block in.
  SizeClass around_ = {};
  /// Why the first group of a run of statements starts a kernel.
  std::string why_first_ = {};
};

}  // namespace

Program fuse(const Program& program, const Target& target) {
  return Fuser(program, target).run(program.body);
}

}  // namespace tegula::passes
