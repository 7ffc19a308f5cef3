#include "runtime/explain.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/schedule.h"
#include "support/text.h"

namespace tegula {

using ir::Buffer;
using ir::Node;
using ir::Op;

namespace {

using Ops = std::vector<std::shared_ptr<const ir::Origin>>;

std::string place_of(const ir::Origin& op) {
  if (op.line == 0) return "no line";
  return text(op.file.substr(op.file.rfind('/') + 1), ":", op.line);
}

std::vector<std::string> distinct_names(const Ops& ops) {
  std::vector<std::string> names;
  for (const auto& op : ops) {
    if (std::ranges::count(names, op->op) == 0) names.push_back(op->op);
  }
  return names;
}

std::string name_for(const Ops& ops) {
  constexpr size_t kMostNames = 4;
  if (ops.empty()) return "copy";
  const std::vector<std::string> names = distinct_names(ops);
  return text(join(std::span(names).first(std::min(names.size(), kMostNames))),
              names.size() > kMostNames ? text(" and ", names.size() - kMostNames, " more") : "",
              " (", place_of(*ops.back()), ")");
}

/// The formula, unless it is too long to read, and its value in the call that was traced.
std::string quantity(const ir::Expr& count, std::string_view unit, const ir::Sizes& sizes) {
  constexpr size_t kLongestFormula = 48;
  const std::string formula = text(count, " ", unit);
  const bool depends_on_data = ir::contains(
      count, [&](const ir::Atom& atom) { return atom.is_symbol() && !sizes.knows(atom.id); });
  if (count.is_constant() || depends_on_data) return formula;
  if (formula.size() > kLongestFormula) return text(sizes.of(count), " ", unit, " as traced");
  return text(formula, " (", sizes.of(count), " as traced)");
}

class Explainer {
 public:
  Explainer(const ir::Program& program, Script& script)
      : program_(program), script_(script), sizes_(program.hints) {}

  void add_block(const ir::Block& block) {
    for (const Node* node : block) {
      if (node->op == Op::Bind)
        line("read ", node->symbols[0], " from ", describe(node->operands[0]->buffer));
      if (node->op == Op::Require) line("check: ", node->fault.message);
      if (node->op == Op::Print) line(node->origin->op);
      if (node->op == Op::Loop) line("repeat ", node->shape[0], " times:");
      if (node->library) {
        line("a cuBLASLt ", tegula::describe(*node->library), ", or where that is declined:");
      } else if (node->op == Op::When) {
        line("when ", describe_condition(*node), ":");
      }
      if (node->is_launch()) {
        add_kernel(*node);
      } else {
        ++depth_;
        add_block(node->body);
        --depth_;
      }
    }
  }

 private:
  void line(const auto&... parts) {
    script_.explanation += text(std::string(2 * depth_, ' '), parts..., "\n");
  }

  std::string describe(int id) const {
    const Buffer& buffer = program_.buffers[id];
    const std::string name =
        buffer.kind == Buffer::Kind::Temporary
            ? text("temporary ", id)
            : text(buffer.kind == Buffer::Kind::Output ? "output " : "argument ", buffer.position);
    return text(name, " (", buffer.dtype, ir::format_shape(buffer.shape), ")");
  }

  std::string describe_condition(const Node& when) const {
    const ir::KernelNote* note = (when.note || when.body.empty() ? when : *when.body[0]).note.get();
    if (note == nullptr || note->size_class.condition != when.condition)
      return text(when.condition);
    return text(note->size_class.description,
                note->size_class.is_spare(program_) ? " (not as traced)" : "");
  }

  /// Each element counts once, however often it is reached.
  ir::Expr bytes_of(const std::set<int>& buffers, const std::map<int, ir::Expr>& reached) const {
    ir::Expr bytes;
    for (const int id : buffers) {
      const Buffer& buffer = program_.buffers[id];
      ir::Expr elements = 1;
      for (size_t dim = 0; dim < buffer.shape.size(); ++dim)
        elements = elements * (buffer.strides[dim] == 0 ? 1 : buffer.shape[dim]);
      if (const auto found = reached.find(id); found != reached.end())
        bytes = bytes + min(elements, found->second) * itemsize(buffer.dtype);
    }
    return bytes;
  }

  void add_kernel(const Node& parallel) {
    std::set<int> reads;
    std::set<int> writes;
    KernelSummary summary;
    std::set<const ir::Origin*> seen;
    std::shared_ptr<const ir::Origin> last_write;
    ir::for_each_node(parallel.body, [&](const Node& node) {
      if (node.buffer >= 0 && program_.buffers[node.buffer].kind != Buffer::Kind::Local) {
        (node.writes() ? writes : reads).insert(node.buffer);
      }
      if (node.origin && node.writes()) last_write = node.origin;
      if (node.origin && node.computes() && seen.insert(node.origin.get()).second)
        summary.ops.push_back(node.origin);
    });
    // It only moves data.
    if (summary.ops.empty() && last_write) summary.ops.push_back(last_write);
    summary.name = name_for(summary.ops);
    summary.workload = parallel.note->workload;
    summary.size_class = parallel.note->size_class.condition;
    summary.choice = parallel.note->choice;
    summary.candidates = parallel.note->candidates;
    summary.bytes =
        bytes_of(reads, summary.workload.read) + bytes_of(writes, summary.workload.written);

    const size_t number = script_.summaries.size();
    const codegen::KernelCode& code = script_.kernels[number];
    const auto named = [&](int id) { return describe(id); };
    line("kernel ", number, ": ", quantity(code.iterations, "parallel iterations", sizes_));
    if (number > 0 && !parallel.note->why_apart.empty())
      line("  starts a new kernel because ", parallel.note->why_apart);
    if (!reads.empty()) line("  reads ", join(reads, ", ", named));
    add_lines(summary.ops);
    if (!writes.empty()) line("  writes ", join(writes, ", ", named));
    line("  moves ", quantity(summary.bytes, "bytes", sizes_));
    const ir::KernelNote& note = *parallel.note;
    line("  schedule: ", to_string(note.schedule.value(), code.is_spare ? nullptr : &sizes_));
    for (const std::string& reason : note.why_chosen) line("    ", reason);
    script_.summaries.push_back(std::make_shared<const KernelSummary>(std::move(summary)));
  }

  void add_lines(const Ops& ops) {
    std::map<std::pair<std::string, int>, Ops> by_line;
    for (const auto& op : ops) by_line[{op->file, op->line}].push_back(op);
    for (const auto& [place, own] : by_line)
      line("  ", place_of(*own[0]), ": ", join(distinct_names(own)));
  }

  const ir::Program& program_;
  Script& script_;
  ir::Sizes sizes_;
  size_t depth_ = 0;
};

}  // namespace

std::string describe(const ir::LibraryCall& call) {
  return text("matmul of ", call.a_dtype,
              call.b_dtype != call.a_dtype ? text(" and ", call.b_dtype) : "",
              call.allows_tf32 ? " as tf32" : "", call.scales.empty() ? "" : " with scales",
              call.bias ? " plus a bias" : "", " into ", call.result_dtype);
}

void explain(const ir::Program& program, Script& script) {
  const auto spares = std::ranges::count_if(script.kernels, &codegen::KernelCode::is_spare);
  const auto count = std::ssize(script.kernels) - spares;
  script.explanation =
      text(count, count == 1 ? " kernel" : " kernels", " for ", script.target, "\n");
  if (spares > 0) script.explanation += text("and ", spares, " for calls of other sizes\n");
  Explainer(program, script).add_block(program.body);
}

}  // namespace tegula
