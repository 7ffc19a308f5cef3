#include "cpu/emit.h"

#include "codegen/records.h"
#include "cpu/matmul.h"
#include "cpu/short_nans.h"
#include "cpu/sweep_emitter.h"
#include "cpu/sweep_facts.h"
#include "passes/sweeps.h"

namespace tegula::cpu {

using namespace codegen;
using namespace ir;
using passes::capacity_of;

namespace {

struct Needs {
  Expr scratch_bytes;
  Expr work;
};

/// State may cross any loop, so all locals are declared at the start of the kernel; except that
/// those of one of its Whens cost nothing unless it runs.
void declare_locals(Context& c, const Block& block, bool defers_to_whens) {
  std::map<int, int> users;
  for (const Node* node : block) {
    for (const int buffer : passes::locals_in(c.program, {node}))
      users[buffer] += defers_to_whens && node->op == Op::When ? 1 : 2;
  }
  for (const int buffer : passes::locals_in(c.program, block)) {
    if (users[buffer] > 1 && !c.locals.contains(buffer))
      c.declare_local(buffer, c.take_scratch(passes::local_bytes(c.program.buffers[buffer])));
  }
}

/// For weighing work: how often a loop runs, if its bounds give no hint.
constexpr int64_t kTypicalTrips = 64;

Needs emit_block(Context& c, const Block& block, const LoopNest& loops, bool is_outermost) {
  const Expr start = c.scratch_top;
  declare_locals(c, block, is_outermost);
  const Expr top = c.scratch_top;
  Needs needs;
  for (const Node* node : block) {
    Needs inner;
    const auto body = [&] { inner = emit_block(c, node->body, loops.inside(*node), false); };
    if (const Value matmul = passes::matmul_in(*node)) {
      print_matmul(c, *node, loops);
      inner = {c.scratch_top - top, matmul_work(*matmul)};
    } else if (const Value routine = passes::row_routine_in(*node)) {
      c.run_row_routine(*node, {});
      // A scan moves each vector a few times. A sort moves each key that it keeps many times.
      inner.work = element_count(capacity_of(routine->operands[0]->shape)) * 16;
      if (routine->op == Op::Sort)
        inner.work = inner.work + element_count(capacity_of(node->shape)) * c.lanes() * 20;
    } else if (node->op == Op::Sweep) {
      emit_sweep(c, *node);
      inner = {c.scratch_top - top,
               element_count(capacity_of(node->shape)) * vector_work(c.program, *node, c.lanes())};
    } else if (node->op == Op::Bind) {
      const Node& load = *node->operands[0];
      c.bind(*node, text("first_lane(load_splat(", c.pointer(load.buffer), " + (",
                         c.print(c.offset_of(load)), ")))"));
    } else if (node->op == Op::Require) {
      c.out.line("if ((", c.print(node->condition), ") == 0) ", c.fail(*node));
    } else if (node->op == Op::Print) {
      append_record(c, *node);
    } else if (node->op == Op::When) {
      c.out.block(text("if ((", c.print(node->condition), ") != 0)"), body);
      const Expr runs = varies_in_kernel(node->condition) ? 1 : node->condition;
      inner = {inner.scratch_bytes * runs, inner.work * runs};
    } else if (node->op == Op::Loop) {
      c.out.block("", [&] { c.count_up(node->symbols[0], node->shape[0], body); });
      inner.work = inner.work * max(upper_bound(node->shape[0]).value_or(kTypicalTrips), 0);
    }
    c.scratch_top = top;
    needs = {max(needs.scratch_bytes, inner.scratch_bytes), needs.work + inner.work};
  }
  return {top - start + needs.scratch_bytes, needs.work};
}

}  // namespace

codegen::KernelCode emit(const Program& program, const Node& parallel,
                         const passes::Target& target) {
  codegen::KernelCode code;
  Context c{{program, parallel, code},
            target,
            plan_memory_hints(program, parallel, target.machine),
            values_with_short_nans(program, parallel)};
  for (const auto& [buffer, condition] : c.hints.streamed) {
    c.out.line("const bool ", c.streams(buffer), " = ", c.print(condition),
               " != 0 && is_line_aligned(", c.pointer(buffer), ");");
  }
  declare_amx(c);
  c.out.block("for (int64_t iteration = begin; iteration < end; ++iteration)", [&] {
    c.unflatten("iteration", parallel.symbols, parallel.shape);
    const Needs needs = emit_block(c, parallel.body, LoopNest().inside(parallel), true);
    code.scratch_bytes = c.shows_values ? max(needs.scratch_bytes, 64) : needs.scratch_bytes;
    code.iteration_work = needs.work;
  });
  c.out.line("return 0;");
  code.iterations = element_count(parallel.shape);

  Source head(1);
  for (size_t k = 0; k < code.buffers.size(); ++k) {
    const std::string type = c.pointer_type(code.buffers[k]);
    head.line(type, " const b", k, " = static_cast<", type, ">(buffers[", k, "]);");
  }
  for (size_t k = 0; k < code.parameters.size(); ++k)
    head.line("const int64_t p", k, " = parameters[", k, "];");
  head.line("char* const memory = static_cast<char*>(scratch);");
  code.source = text(
      "TEGULA_KERNEL(void* const* buffers, const int64_t* parameters, int64_t begin, int64_t end,\n"
      "              void* scratch) {\n",
      head.str(), c.out.str(), "}\n");
  return code;
}

}  // namespace tegula::cpu
