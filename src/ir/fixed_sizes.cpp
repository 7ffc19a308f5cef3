#include "ir/fixed_sizes.h"

#include "ir/schedule.h"
#include "support/text.h"

namespace tegula::ir {

Expr FixedSizes::condition() const {
  Expr all = 1;
  for (const auto& [symbol, value] : values) all = all * equals(size_symbol(symbol), value);
  return all;
}

Replacement FixedSizes::replacement() const {
  return [this](const Atom& atom) -> std::optional<Expr> {
    const auto found = atom.kind == Atom::Kind::Size ? values.find(atom.id) : values.end();
    return found != values.end() ? std::optional<Expr>(found->second) : std::nullopt;
  };
}

std::string FixedSizes::description() const {
  return join(values, " and ", [](const auto& entry) {
    return text(size_symbol(entry.first), " = ", entry.second);
  });
}

FixedBuffers::FixedBuffers(Program& program, const FixedSizes& sizes, const std::set<int>& buffers)
    : program_(program) {
  for (const int buffer : buffers) fix(buffer, sizes);
}

FixedBuffers::FixedBuffers(Program& program, const Node& step) : program_(program) {
  if (!step.note || step.note->size_class.fixed.values.empty()) return;
  for_each_node(step.body, [&](const Node& node) {
    if (node.buffer >= 0) fix(node.buffer, step.note->size_class.fixed);
  });
}

FixedBuffers::~FixedBuffers() {
  for (auto& [id, buffer] : general_) program_.buffers[id] = std::move(buffer);
}

void FixedBuffers::fix(int buffer, const FixedSizes& sizes) {
  Buffer& seen = program_.buffers[buffer];
  // A kernel's own buffers were made with its sizes, and layout may still change them.
  if (seen.kind == Buffer::Kind::Local || !general_.try_emplace(buffer, seen).second) return;
  seen.shape = substitute(seen.shape, sizes.replacement());
  seen.strides = substitute(seen.strides, sizes.replacement());
}

}  // namespace tegula::ir
