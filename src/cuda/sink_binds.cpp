#include "cuda/sink_binds.h"

#include <algorithm>
#include <set>
#include <utility>

#include "codegen/spelling.h"
#include "cuda/uses.h"
#include "ir/schedule.h"
#include "passes/extents.h"
#include "passes/statement.h"

namespace tegula::cuda {

using namespace ir;

namespace {

/// Several times the blocks that a GPU runs at once, so that uneven shares even out.
constexpr int64_t kFixedGridBlocks = 4096;
/// A temporary is not given a largest size beyond this, which only a clamp on a user's integer
/// sets.
constexpr int64_t kLargestConstantExtent = int64_t{1} << 24;

/// Visits the steps of the host, at any depth.
void for_each_step(const Block& block, const std::function<void(const Node&)>& visit) {
  for (const Node* step : block) {
    visit(*step);
    if (step->op == Op::Loop || step->op == Op::When) for_each_step(step->body, visit);
  }
}

class Sinker {
 public:
  explicit Sinker(const Program& program) : program_(program), builder_(program.empty_copy()) {
    for_each_step(program.body, [&](const Node& step) {
      if (step.op == Op::Bind) bound_.insert(step.symbols[0].atom()->id);
    });
  }

  bool can_sink() const {
    const auto is_bound = [&](const Expr& e) { return depends_on_data(e); };
    bool can = !bound_.empty() && std::ranges::none_of(program_.returned_scalars, is_bound);
    for_each_step(program_.body, [&](const Node& step) {
      // The host needs the integers to print, and waits for the GPU there anyway.
      can &= step.op != Op::Print;
      if (step.op == Op::Loop || step.op == Op::When)
        can &= std::ranges::none_of(expressions_of(step), is_bound);
    });
    for_each_node(program_.body, [&](const Node& node) {
      for (const Expr& e : expressions_of(node))
        can &= !contains(e, [&](const Atom& atom) {
          return atom.kind == Atom::Kind::Real &&
                 !codegen::can_spell(static_cast<RealOp>(atom.id)) && is_bound(Expr(atom));
        });
      if (node.is_value() || node.is_statement())
        can &= std::ranges::all_of(node.shape, [&](const Expr& e) { return has_capacity(e); });
    });
    for (const Buffer& buffer : program_.buffers) {
      const bool can_grow =
          buffer.kind == Buffer::Kind::Temporary || buffer.kind == Buffer::Kind::Local;
      can &= std::ranges::all_of(
          buffer.shape, [&](const Expr& e) { return can_grow ? has_capacity(e) : !is_bound(e); });
    }
    return can;
  }

  Program run() {
    for (Buffer& buffer : builder_.program().buffers) {
      if (std::ranges::none_of(buffer.shape, [&](const Expr& e) { return depends_on_data(e); }))
        continue;
      buffer.shape = passes::capacity_of(substitute(buffer.shape, as_loaded()));
      buffer.strides = contiguous_strides(buffer.shape);
    }
    add_steps(program_.body, {});
    return builder_.finish();
  }

 private:
  /// A Bind with the buffer that its value was saved in, or a Require.
  struct Fact {
    const Node* step;
    int saved = -1;
  };

  bool is_bound(const Atom& atom) const {
    return atom.kind == Atom::Kind::Scalar && bound_.contains(atom.id);
  }

  /// Unlike `contains`, this looks at the extents of counters too.
  bool depends_on_data(const Expr& e) const { return substitute(e, as_loaded()) != e; }

  Replacement as_loaded() const {
    return [this](const Atom& atom) {
      return is_bound(atom) ? std::optional(loaded_symbol(atom.id)) : std::nullopt;
    };
  }

  bool has_capacity(const Expr& extent) const {
    if (!depends_on_data(extent)) return true;
    const std::optional<Expr> bound = upper_bound(substitute(extent, as_loaded()));
    return bound && bound->constant_term() <= kLargestConstantExtent;
  }

  void add_steps(const Block& block, std::vector<Fact> facts) {
    Block waiting;
    const auto flush = [&] {
      if (!waiting.empty()) add_saving_kernel(std::exchange(waiting, {}), facts);
    };
    for (const Node* step : block) {
      if (step->is_value()) continue;
      if (step->op == Op::Bind || (step->op == Op::Require && depends_on_data(step->condition))) {
        waiting.push_back(step);
        continue;
      }
      // What the host checks for itself is raised before the waiting steps run at all.
      if (step->op != Op::Require) flush();
      if (step->op == Op::Parallel) {
        add_kernel(*step, facts);
      } else if (step->is_region()) {
        builder_.add_region(*step, [&] { add_steps(step->body, facts); });
      } else {
        passes::add_step(builder_, *step);
      }
    }
    flush();
  }

  Value add_copy(Node node) {
    node.shape = substitute(node.shape, as_loaded());
    node.symbols = substitute(node.symbols, as_loaded());
    node.map = substitute(node.map, as_loaded());
    node.condition = substitute(node.condition, as_loaded());
    return builder_.add(std::move(node));
  }

  void replay(const std::vector<Fact>& facts) {
    for (const Fact& fact : facts) {
      Node step = *fact.step;
      if (step.op == Op::Bind) step.operands = {builder_.load(fact.saved, {})};
      add_copy(std::move(step));
    }
  }

  /// Later kernels may overwrite the tensor that an integer came from, so they get a copy.
  void add_saving_kernel(const Block& steps, std::vector<Fact>& facts) {
    builder_.set_origin(steps.front()->origin);
    const auto note =
        std::make_shared<KernelNote>(KernelNote{.sizes = {Sizes()}, .schedule = Schedule()});
    builder_.add_region({.op = Op::Parallel, .shape = {1}, .symbols = {0}, .note = note}, [&] {
      replay(facts);
      for (const Node* step : steps) {
        Fact fact{step};
        if (step->op == Op::Bind) {
          fact.saved = builder_.program().add_buffer(Buffer::Kind::Temporary, int64, {});
          builder_.store(fact.saved, {}, add_copy(*step->operands[0]));
        }
        replay({facts.emplace_back(fact)});
      }
    });
  }

  /// Whether the kernel neither uses the integers nor needs their checks to stay within its arrays.
  bool stands_alone(const Node& kernel) const {
    return !any_node({&kernel}, [&](const Node& node) {
      if (std::ranges::any_of(expressions_of(node),
                              [&](const Expr& e) { return depends_on_data(e); }))
        return true;
      return (node.op == Op::Load || node.writes()) && !stays_inside(program_, node);
    });
  }

  void add_body(const Block& body) {
    rewrite_nested(builder_, body,
                   [&](const Node& /*original*/, Node node) { return add_copy(std::move(node)); });
  }

  /// The host will not know the integers, so it cannot count what depends on them.
  std::shared_ptr<const KernelNote> countable_part(KernelNote note) const {
    const auto forget = [&](Expr& count) { count = depends_on_data(count) ? 0 : count; };
    for (auto& [buffer, count] : note.workload.read) forget(count);
    for (auto& [buffer, count] : note.workload.written) forget(count);
    forget(note.workload.operations);
    forget(note.workload.product_operations);
    return std::make_shared<const KernelNote>(std::move(note));
  }

  void add_kernel(Node kernel, const std::vector<Fact>& facts) {
    if (facts.empty() || stands_alone(kernel)) {
      builder_.add(kernel);
      return;
    }
    kernel.note = countable_part(*kernel.note);
    const Shape shape = substitute(kernel.shape, as_loaded());
    if (shape == kernel.shape) {
      builder_.add_region(kernel, [&] {
        replay(facts);
        add_body(kernel.body);
      });
      return;
    }

    // Each share is a run of iterations, so that they keep their order when one block runs them
    // all.
    Shape sizes;
    for (const Expr& extent : shape) sizes.push_back(max(extent, 0));
    const Expr count = element_count(sizes);
    const Expr blocks = min(upper_bound(count).value_or(kFixedGridBlocks), kFixedGridBlocks);
    Node grid = kernel;
    grid.shape = {max(blocks, 1)};
    grid.symbols = {builder_.program().add_counter(grid.shape[0])};
    const Expr share = ceil_div(count, grid.shape[0]);
    Node loop{.op = Op::Loop, .shape = {min(share, count - grid.symbols[0] * share)}};
    loop.symbols = {builder_.program().add_counter(loop.shape[0])};
    builder_.add_region(grid, [&] {
      replay(facts);
      builder_.add_region(loop, [&] {
        const std::vector<Expr> position =
            unflatten_index(grid.symbols[0] * share + loop.symbols[0], sizes);
        // The counters stay, since their ranges bound the tiles.
        for (size_t dim = 0; dim < position.size(); ++dim) {
          if (kernel.symbols[dim].is_constant()) continue;
          add_copy({.op = Op::Bind,
                    .operands = {builder_.index({}, position[dim])},
                    .symbols = {kernel.symbols[dim]}});
        }
        add_body(kernel.body);
      });
    });
  }

  const Program& program_;
  Builder builder_;
  std::set<int> bound_;
};

}  // namespace

Program sink_binds(const Program& program) {
  Sinker sinker(program);
  return sinker.can_sink() ? sinker.run() : program;
}

}  // namespace tegula::cuda
