// Prints one Parallel as a CUDA kernel over the prelude. A block runs whole iterations. The body is
// compiled twice: once for whole aligned packs, and once element by element for all else.
#include <algorithm>
#include <set>

#include "codegen/spelling.h"
#include "cuda/sweep_emitter.h"
#include "cuda/target.h"

namespace tegula::cuda {

using namespace codegen;
using namespace ir;

namespace {

/// The words of a launch before the buffers; see cuda/backend.cpp.
constexpr size_t kFixedWords = 5;

/// Whether other threads must see what the sweep did before they go on: it touches memory that the
/// kernel writes and another sweep touches too. That covers the next iteration's reuse of locals.
bool needs_barrier(const KernelContext& c, const Node& sweep) {
  bool needed = false;
  for_each_node(c.parallel.body, [&](const Node& other) {
    if (other.op != Op::Sweep || &other == &sweep) return;
    for (const Node* own : sweep.body) {
      if (own->buffer < 0 || c.is_in_registers(own->buffer)) continue;
      needed = needed || std::ranges::any_of(other.body, [&](const Node* theirs) {
                 return theirs->buffer >= 0 && (own->writes() || theirs->writes()) &&
                        c.program.buffers[own->buffer].alias_class ==
                            c.program.buffers[theirs->buffer].alias_class;
               });
    }
  });
  return needed;
}

void emit_block(KernelContext& c, const Block& block) {
  for (const Node* node : block) {
    if (node->op == Op::Loop) {
      c.count_up(node->symbols[0], node->shape[0], [&] { emit_block(c, node->body); });
      continue;
    }
    emit_sweep(c, *node);
    if (needs_barrier(c, *node)) c.out.line("sync_block();");
  }
}

void declare_locals(KernelContext& c) {
  for (const auto& [id, placement] : c.memory.buffers) {
    if (placement.kind != Placement::Kind::Registers) {
      c.declare_local(id, text(placement.kind == Placement::Kind::Shared ? "shared" : "scratch",
                               " + (", c.print(placement.where), ")"));
      continue;
    }
    const std::string& name = c.locals.emplace(id, text("kept", c.locals.size())).first->second;
    c.out.line(register_type(c.program.buffers[id].dtype), " ", name, "[", c.print(placement.where),
               "] = {};");
  }
}

void call_body(KernelContext& c) {
  std::vector<std::string> conditions;
  for (const Expr& condition : c.packing_conditions) conditions.push_back(c.print(condition));
  for (const auto& [buffer, bytes] : c.packing_alignments) {
    if (bytes > 0) conditions.push_back(text("is_aligned(", c.pointer(buffer), ", ", bytes, ")"));
  }
  if (conditions.empty()) return c.out.line("body(Flag<true>());");
  c.out.line(join(conditions, " && "), " ? body(Flag<true>()) : body(Flag<false>());");
}

/// The names that stand for the words of the launch, and the shared memory.
std::string head_of(const KernelContext& c, const KernelCode& code) {
  Source head(1);
  const auto word = [](size_t position) { return text("arguments.word[", position, "]"); };
  if (code.scratch_bytes != 0) {
    head.line("char* const scratch = reinterpret_cast<char*>(", word(1), " + block_index() * ",
              word(2), ");");
  }
  if (!code.checks.empty())
    head.line("const int64_t fault_address = ", word(3), ", fault_base = ", word(4), ";");
  size_t position = kFixedWords;
  for (const int id : code.buffers) {
    // Without this promise no load may pass a store, and a thread has one load in flight at a time.
    const bool is_alone =
        std::ranges::count(code.buffers, c.program.buffers[id].alias_class,
                           [&](int other) { return c.program.buffers[other].alias_class; }) == 1;
    const std::string type = c.pointer_type(id);
    const bool is_restricted = is_alone && type.starts_with("const");
    head.line(type, is_restricted ? " __restrict__" : "", " const b", position - kFixedWords,
              " = reinterpret_cast<", type, ">(", word(position), ");");
    ++position;
  }
  for (size_t k = 0; k < code.parameters.size(); ++k)
    head.line("const int64_t p", k, " = ", word(position++), ";");
  if (!c.memory.buffers.empty())
    head.line("TEGULA_SHARED(shared, ", std::max<int64_t>(c.memory.shared_bytes, 16), ");");
  if (c.exchanges) head.line("TEGULA_SHARED(exchange, ", kBlockThreads * itemsize(float64), ");");
  head.line("const int thread = thread_index();");
  return text("TEGULA_KERNEL(", kBlockThreads, ", ", position, ") {\n", head.str());
}

}  // namespace

KernelCode emit(const Program& program, const Node& parallel) {
  KernelCode code;
  KernelContext c{{program, parallel, code}, place_locals(program, parallel.body)};
  c.out.block(
      "for (int64_t iteration = block_index(); iteration < arguments.word[0]; iteration += "
      "block_count())",
      [&] {
        c.unflatten("iteration", parallel.symbols, parallel.shape);
        c.out.block(
            "const auto body = [&](auto packed)",
            [&] {
              c.out.line("constexpr bool kPacked = decltype(packed)::value;");
              declare_locals(c);
              emit_block(c, parallel.body);
            },
            ";");
        call_body(c);
      });
  code.iterations = element_count(parallel.shape);
  code.scratch_bytes = c.memory.scratch_bytes;
  code.block_threads = kBlockThreads;
  code.source = text(head_of(c, code), c.out.str(), "}\n");
  return code;
}

}  // namespace tegula::cuda
