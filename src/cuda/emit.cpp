// Prints one Parallel as a CUDA kernel over the prelude. A block runs whole iterations. Each run of
// sweeps is compiled twice: once for whole tiles and whole aligned packs, and once element by
// element for all else.
#include "codegen/records.h"
#include "codegen/spelling.h"
#include "cuda/kernel_context.h"
#include "cuda/plain_matmul.h"
#include "cuda/target.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace codegen;
using namespace ir;

namespace {

/// The words of a launch before the buffers; see cuda/backend.cpp.
constexpr size_t kFixedWords = 5;

class BodyEmitter {
 public:
  explicit BodyEmitter(KernelContext& context) : c_(context), schedule_(context.schedule) {}

  void run() {
    for (const auto& [id, placement] : schedule_.memory.buffers) {
      if (placement.kind == Placement::Kind::Registers) {
        declare_registers(id, c_.program.buffers[id].dtype, text("[", placement.where, "]"));
        continue;
      }
      c_.declare_local(id, text(placement.kind == Placement::Kind::Shared ? "shared" : "scratch",
                                " + (", c_.print(placement.where), ")"));
    }
    declare_fragments(nullptr);
    emit_block(c_.parallel.body);
  }

 private:
  void declare_registers(int buffer, DType dtype, const std::string& dims) {
    const std::string& name =
        c_.locals.emplace(buffer, text("kept", c_.locals.size())).first->second;
    c_.out.line(register_type(dtype), " ", name, dims, " = {};");
  }

  /// A buffer that is declared where its life starts takes no registers before that.
  void declare_fragments(const Node* first_sweep) {
    for (const auto& [id, buffer] : schedule_.fragments.buffers) {
      if (buffer.first_sweep != first_sweep) continue;
      declare_registers(id, buffer.is_rounded_late ? float32 : c_.program.buffers[id].dtype,
                        text("[", buffer.slots.rows, "][", buffer.slots.columns, "]"));
    }
  }

  bool is_copy(const Node* step) const { return schedule_.copies.tiles.contains(step); }
  bool is_pointwise(const Node* step) const {
    return step->op == Op::Sweep && !is_copy(step) && passes::matmul_in(*step) == nullptr &&
           passes::row_routine_in(*step) == nullptr;
  }

  void emit_block(Block block) {
    std::erase_if(block,
                  [&](const Node* step) { return schedule_.copies.prefetched.contains(step); });
    for (auto step = block.begin(); step != block.end();) {
      const auto is_other = [&](const Node* next) {
        return is_copy(*step) ? !is_copy(next) || schedule_.barriers.contains(next)
                              : !is_pointwise(*step) || !is_pointwise(next);
      };
      const Block run(step, std::find_if(step + 1, block.end(), is_other));
      for (const Node* each : run) declare_fragments(each);
      if (is_pointwise(*step)) {
        emit_sweeps(c_, run);
      } else {
        c_.wait_before(**step);
        for (const Node* each : run) emit_step(*each);
        if (is_copy(*step)) finish_copies(c_);
      }
      step += std::ssize(run);
    }
  }

  void emit_step(const Node& step) {
    const auto emit_body = [&] { emit_block(step.body); };
    switch (step.op) {
      case Op::Sweep:
        if (passes::row_routine_in(step) != nullptr)
          return c_.run_row_routine(step, {text(schedule_.threads())});
        return is_copy(&step) ? start_copy(c_, step) : emit_matmul(c_, step);
      case Op::Loop: return emit_loop(c_, step, emit_body);
      case Op::When: return c_.out.block(text("if (", c_.print(step.condition), ")"), emit_body);
      case Op::Bind: {
        const Node& load = *step.operands[0];
        const std::string pointer = c_.pointer(load.buffer);
        return c_.bind(step, text("load(", pointer, " + (", c_.print(c_.offset_of(load)), "))"));
      }
      case Op::Require:
        // The outputs are unspecified after a fault, so the block's other iterations can go too.
        return c_.out.block(text("if (!(", c_.print(step.condition), "))"), [&] {
          c_.out.line(c_.report(step));
          if (!schedule_.copies.pipelines.empty()) finish_copies(c_);
          c_.out.line("return;");
        });
      case Op::Print:
        c_.out.block("if (thread == 0)", [&] { append_record(c_, step); });
        // No other thread may overwrite the operands meanwhile.
        return c_.out.line("sync_block();");
      default: return;  // the Load of a Bind or a Print
    }
  }

  KernelContext& c_;
  const BlockSchedule& schedule_;
};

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
  std::vector<std::string> signature = {text(code.block_threads), text(kFixedWords)};
  for (size_t k = 0; k < code.buffers.size(); ++k) {
    // Without this promise no load may pass a store, and a thread has one load in flight at a time.
    // The compiler heeds it only on a kernel's own parameters.
    const bool is_fixed = !is_written_in(c.program, c.parallel.body, code.buffers[k]);
    signature.push_back(
        text(c.pointer_type(code.buffers[k]), is_fixed ? " __restrict__" : "", " b", k));
  }
  for (size_t k = 0; k < code.parameters.size(); ++k) signature.push_back(text("int64_t p", k));
  if (code.shared_bytes > 0) head.line("TEGULA_DYNAMIC_SHARED(shared, ", code.shared_bytes, ");");
  if (c.exchanges)
    head.line("TEGULA_SHARED(exchange, ", code.block_threads * itemsize(float64), ");");
  // The remainder tells the compiler the range, which spares it signs and carries in every index.
  head.line("const int thread = thread_index() % ", code.block_threads, "u;");
  if (const Fragments& fragments = c.schedule.fragments; !fragments.sweeps.empty())
    head.line("const Warps<", fragments.grid.down, ", ", fragments.grid.across, "> warps(thread);");
  return text("TEGULA_KERNEL(", join(signature), ") {\n", head.str());
}

}  // namespace

void emit_sweeps(KernelContext& c, const Block& sweeps) {
  c.packing = {};
  const std::string name = text("sweeps", c.runs_of_sweeps++);
  // Inlining gives each value of the flag its own code. A generic lambda would too, but within a
  // template NVRTC takes time exponential in the depth of an integer formula.
  c.out.block(
      text("const auto ", name,
           " = [&]([[maybe_unused]] const bool kPacked) __attribute__((always_inline))"),
      [&] {
        for (const Node* sweep : sweeps) {
          c.wait_before(*sweep);
          (c.schedule.fragments.sweeps.contains(sweep) ? emit_fragment_sweep : emit_ordinary_sweep)(
              c, *sweep);
        }
      },
      ";");
  std::vector<std::string> conditions;
  for (const Expr& condition : c.packing.conditions) conditions.push_back(c.print(condition));
  for (const auto& [buffer, bytes] : c.packing.alignments)
    conditions.push_back(text("is_aligned(", c.pointer(buffer), ", ", bytes, ")"));
  if (conditions.empty()) return c.out.line(name, "(true);");
  c.out.line(join(conditions, " && "), " ? ", name, "(true) : ", name, "(false);");
}

KernelCode emit(const Program& program, const Node& parallel, int architecture) {
  KernelCode code;
  KernelContext c{{program, parallel, code}, BlockSchedule(program, parallel.body, architecture)};
  c.out.block(
      "for (int64_t iteration = block_index(); iteration < arguments.word[0]; iteration += "
      "block_count())",
      [&] {
        c.unflatten("iteration", parallel.symbols, parallel.shape);
        BodyEmitter(c).run();
      });
  code.iterations = element_count(parallel.shape);
  code.scratch_bytes = c.schedule.memory.scratch_bytes;
  code.shared_bytes = c.schedule.memory.shared_bytes;
  code.block_threads = c.schedule.threads();
  for_each_node(parallel.body, [&](const Node& node) {
    code.uses_tensor_cores |= node.op == Op::Matmul && itemsize(node.operands[0]->dtype) <= 2;
  });
  code.source = text(head_of(c, code), c.out.str(), "}\n");
  note_plain_matmul(program, parallel, c.schedule, code);
  return code;
}

}  // namespace tegula::cuda
