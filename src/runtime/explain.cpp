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

class Explainer {
 public:
  Explainer(const ir::Program& program, const std::vector<codegen::KernelCode>& codes)
      : program_(program), codes_(codes) {}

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

  std::string out;

 private:
  void line(const auto&... parts) { out += text(std::string(2 * depth_, ' '), parts..., "\n"); }

  std::string describe(int id) const {
    const Buffer& buffer = program_.buffers[id];
    const std::string name =
        buffer.kind == Buffer::Kind::Temporary
            ? text("temporary ", id)
            : text(buffer.kind == Buffer::Kind::Output ? "output " : "argument ", buffer.position);
    return text(name, " (", buffer.dtype, ir::format_shape(buffer.shape), ")");
  }

  void add_kernel(const Node& parallel) {
    std::set<int> reads;
    std::set<int> writes;
    std::map<int, std::vector<std::string>> ops_by_line;
    ir::for_each_node(parallel.body, [&](const Node& node) {
      if (node.buffer >= 0 && program_.buffers[node.buffer].kind != Buffer::Kind::Local) {
        (node.writes() ? writes : reads).insert(node.buffer);
      }
      if (!node.origin ||
          (node.op != Op::Elementwise && !node.mixes_elements() && node.indices().empty()))
        return;
      std::vector<std::string>& ops = ops_by_line[node.origin->line];
      if (std::ranges::count(ops, node.origin->op) == 0) ops.push_back(node.origin->op);
    });
    const auto named = [&](int id) { return describe(id); };
    const codegen::KernelCode& code = codes_[next_kernel_];
    line("kernel ", next_kernel_++, ": ", code.iterations, " parallel iterations");
    if (code.plain_matmul) line("  cuBLASLt stands in for it when the matmul is large");
    if (!reads.empty()) line("  reads ", join(reads, ", ", named));
    for (const auto& [number, ops] : ops_by_line) line("  line ", number, ": ", join(ops));
    if (!writes.empty()) line("  writes ", join(writes, ", ", named));
  }

  const ir::Program& program_;
  const std::vector<codegen::KernelCode>& codes_;
  size_t next_kernel_ = 0;
  size_t depth_ = 0;
};

}  // namespace

std::string explain(const ir::Program& program, const std::vector<codegen::KernelCode>& codes,
                    std::string_view target) {
  Explainer explainer(program, codes);
  explainer.add_block(program.body);
  return text(codes.size(), codes.size() == 1 ? " kernel" : " kernels", " for ", target, "\n",
              explainer.out);
}

}  // namespace tegula
