// A block runs whole iterations. Each run of
// sweeps is compiled twice: once for whole tiles and whole aligned packs, and once element by
// element for all else.
#include "cuda/emit.h"

#include "codegen/records.h"
#include "codegen/spelling.h"
#include "cuda/kernel_context.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace codegen;
using namespace ir;

namespace {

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

std::string word(const auto& position) { return text("arguments.word[", position, "]"); }

/// One Parallel, without the kernel around it.
struct Part {
  KernelCode code;
  /// The types of its buffers, and how it declares those and its parameters.
  std::vector<std::string> types, signature;
  /// What its iterations share, and the code of one.
  std::string head, iteration;
  bool exchanges;
};

Part emit_part(const Program& program, const Node& parallel, int architecture) {
  Part part{};
  KernelCode& code = part.code;
  KernelContext c{{program, parallel, code}, BlockSchedule(program, parallel.body, architecture)};
  c.out = Source(2);
  c.unflatten("iteration", parallel.symbols, parallel.shape);
  BodyEmitter(c).run();
  part.iteration = c.out.str();
  part.exchanges = c.exchanges;
  code.iterations = element_count(parallel.shape);
  code.scratch_bytes = c.schedule.memory.scratch_bytes;
  code.shared_bytes = c.schedule.memory.shared_bytes;
  code.block_threads = c.schedule.threads();
  for_each_node(parallel.body, [&](const Node& node) {
    code.uses_tensor_cores |= node.op == Op::Matmul && itemsize(node.operands[0]->dtype) <= 2;
  });
  for (const int buffer : code.buffers) {
    // Without this promise no load may pass a store, and a thread has one load in flight at a time.
    const bool is_fixed = !is_written_in(program, parallel.body, buffer);
    part.signature.push_back(
        text(c.pointer_type(buffer), is_fixed ? " __restrict__" : "", " b", part.types.size()));
    part.types.push_back(c.pointer_type(buffer));
  }
  for (size_t k = 0; k < code.parameters.size(); ++k)
    part.signature.push_back(text("int64_t p", k));
  if (const Fragments& fragments = c.schedule.fragments; !fragments.sweeps.empty()) {
    part.head = text("  const Warps<", fragments.grid.down, ", ", fragments.grid.across,
                     "> warps(thread);\n");
  }
  return part;
}

/// The kernel that runs `whole`, with the names for the words of its launch and its shared memory.
std::string kernel_around(const Part& whole, size_t words) {
  const KernelCode& code = whole.code;
  Source head(1);
  if (code.scratch_bytes != 0) {
    head.line("char* const scratch = reinterpret_cast<char*>(", word(1), " + block_index() * ",
              word(2), ");");
  }
  if (!code.checks.empty())
    head.line("const int64_t fault_address = ", word(3), ", fault_base = ", word(4), ";");
  if (code.shared_bytes > 0) head.line("TEGULA_DYNAMIC_SHARED(shared, ", code.shared_bytes, ");");
  if (whole.exchanges)
    head.line("TEGULA_SHARED(exchange, ", code.block_threads * itemsize(float64), ");");
  // The remainder tells the compiler the range, which spares it signs and carries in every index.
  head.line("const int thread = thread_index() % ", code.block_threads, "u;");
  std::vector<std::string> signature = {text(code.block_threads), text(words)};
  signature.insert(signature.end(), whole.signature.begin(), whole.signature.end());
  return text("TEGULA_KERNEL(", join(signature), ") {\n", head.str(), whole.head,
              "  for (int64_t iteration = block_index(); iteration < ", word(0),
              "; iteration += block_count()) {\n", whole.iteration, "  }\n}\n");
}

/// Parts with the same code share a function, and differ in their words alone. Those are the
/// buffers of all, then the parameters of all, and then the number of each one's first iteration.
KernelCode emit_batch(const Program& program, const Node& batch, int architecture) {
  std::vector<std::vector<Part>> kinds;
  size_t buffers = 0, parameters = 0;
  for (const Node* parallel : batch.body) {
    Part part = emit_part(program, *parallel, architecture);
    buffers += part.code.buffers.size();
    parameters += part.code.parameters.size();
    const auto kind = std::ranges::find_if(kinds, [&](const std::vector<Part>& each) {
      return each[0].iteration == part.iteration && each[0].signature == part.signature;
    });
    (kind != kinds.end() ? *kind : kinds.emplace_back()).push_back(std::move(part));
  }

  Part whole{};
  KernelCode& code = whole.code;
  code = {.iterations = 0,
          .block_threads = kMostThreads,
          .schedule = to_string(batch.note->schedule.value()),
          .is_spare = batch.note->size_class.is_spare(program)};
  const size_t first_start = kFixedWords + buffers + parameters;
  std::vector<Expr> starts;
  std::string functions;
  Source out(2);
  out.line("int part = ", batch.body.size() - 1, ";");
  out.line("while (iteration < ", word(text(first_start, " + part")), ") --part;");
  for (const std::vector<Part>& parts : kinds) {
    const Part& model = parts[0];
    const KernelCode& own = model.code;
    const auto nth = [&](size_t first, size_t each) {
      return text(first, " + (part - ", starts.size(), ") * ", each);
    };
    std::vector<std::string> declared = {"int64_t iteration", "int thread"};
    std::vector<std::string> passed = {text("iteration - ", word(text(first_start, " + part"))),
                                       "thread"};
    const auto pass = [&](const std::string& declaration, const std::string& value) {
      declared.push_back(declaration);
      passed.push_back(value);
    };
    if (own.shared_bytes > 0) pass("char* shared", "shared");
    if (model.exchanges) pass("char* exchange", "exchange");
    if (!own.checks.empty()) {
      pass("int64_t fault_address", "fault_address");
      pass("int64_t fault_base", text("fault_base + ", nth(code.checks.size(), own.checks.size())));
    }
    for (size_t k = 0; k < own.buffers.size(); ++k) {
      const std::string position = nth(kFixedWords + code.buffers.size() + k, own.buffers.size());
      pass(model.signature[k], text("ptx::in_global<", model.types[k], ">(", word(position), ")"));
    }
    for (size_t k = 0; k < own.parameters.size(); ++k) {
      pass(model.signature[own.buffers.size() + k],
           word(nth(kFixedWords + buffers + code.parameters.size() + k, own.parameters.size())));
    }
    const std::string name = text("part", starts.size());
    functions +=
        text("TEGULA_DEVICE void ", name, "(", join(declared), ") {\n", model.iteration, "}\n");
    out.line(starts.empty() ? "" : "else ", "if (part < ", starts.size() + parts.size(), ") ", name,
             "(", join(passed), ");");

    for (const Part& part : parts) {
      std::ranges::copy(part.code.buffers, std::back_inserter(code.buffers));
      std::ranges::copy(part.code.parameters, std::back_inserter(code.parameters));
      std::ranges::copy(part.code.checks, std::back_inserter(code.checks));
      starts.push_back(code.iterations);
      code.iterations = code.iterations + max(part.code.iterations, 0);
    }
    code.shared_bytes = std::max(code.shared_bytes, own.shared_bytes);
    code.depends_on_order |= own.depends_on_order;
    whole.exchanges |= model.exchanges;
  }
  // The block's next iteration may be of a part that has other things in that memory.
  if (code.shared_bytes > 0) out.line("sync_block();");
  whole.iteration = out.str();
  std::ranges::copy(starts, std::back_inserter(code.parameters));
  code.source = functions + kernel_around(whole, first_start + starts.size());
  return code;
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

KernelCode emit(const Program& program, const Node& kernel, int architecture) {
  if (kernel.op == Op::Batch) return emit_batch(program, kernel, architecture);
  Part part = emit_part(program, kernel, architecture);
  part.code.source = kernel_around(part, kFixedWords);
  return std::move(part.code);
}

size_t words_in_batch(const KernelCode& code) {
  return code.buffers.size() + code.parameters.size() + 1;
}

}  // namespace tegula::cuda
