#include "runtime/explain.h"

#include <algorithm>
#include <map>
#include <set>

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

/// A formula that is too long to read gives way to an example.
std::string quantity(const ir::Expr& count, std::string_view unit) {
  constexpr size_t kLongestFormula = 48;
  constexpr int64_t kExampleSize = 1024;
  const std::string formula = text(count);
  if (formula.size() <= kLongestFormula) return text(formula, " ", unit);
  std::set<int> symbols;
  const ir::Expr example =
      ir::substitute(count, [&](const ir::Atom& atom) -> std::optional<ir::Expr> {
        if (!atom.is_symbol()) return std::nullopt;
        symbols.insert(atom.id);
        return kExampleSize;
      });
  return text(example, " ", unit, " if ",
              join(symbols, "", [](int id) { return text("s", id, " = "); }), kExampleSize);
}

class Explainer {
 public:
  Explainer(const ir::Program& program, Script& script) : program_(program), script_(script) {}

  void add_block(const ir::Block& block) {
    for (const Node* node : block) {
      if (node->op == Op::Bind)
        line("read ", node->symbols[0], " from ", describe(node->operands[0]->buffer));
      if (node->op == Op::Require) line("check: ", node->fault.message);
      if (node->op == Op::Print) line(node->origin->op);
      if (node->op == Op::Loop) line("repeat ", node->shape[0], " times:");
      if (node->op == Op::When) line("when ", node->condition, ":");
      if (node->op == Op::Parallel) {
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
    if (parallel.note) summary.workload = parallel.note->workload;
    summary.bytes =
        bytes_of(reads, summary.workload.read) + bytes_of(writes, summary.workload.written);

    const size_t number = script_.summaries.size();
    const codegen::KernelCode& code = script_.kernels[number];
    const auto named = [&](int id) { return describe(id); };
    line("kernel ", number, ": ", quantity(code.iterations, "parallel iterations"));
    if (number > 0 && parallel.note && !parallel.note->why_apart.empty())
      line("  starts a new kernel because ", parallel.note->why_apart);
    if (code.plain_matmul) line("  cuBLASLt stands in for it when the matmul is large");
    if (!reads.empty()) line("  reads ", join(reads, ", ", named));
    add_lines(summary.ops);
    if (!writes.empty()) line("  writes ", join(writes, ", ", named));
    line("  moves ", quantity(summary.bytes, "bytes"));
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
  size_t depth_ = 0;
};

}  // namespace

void explain(const ir::Program& program, Script& script) {
  const size_t count = script.kernels.size();
  script.explanation =
      text(count, count == 1 ? " kernel" : " kernels", " for ", script.target, "\n");
  Explainer(program, script).add_block(program.body);
}

}  // namespace tegula
