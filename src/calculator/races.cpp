#include "calculator/races.h"

#include <algorithm>

#include "support/text.h"

namespace tegula::calculator {

using ir::Node;
using ir::Op;

bool RaceFinder::is_concurrent(const Touch& touch) const {
  return std::ranges::any_of(running_, [&](const Running& parallel) {
    return touch.time >= parallel.start && touch.time < parallel.iteration_start;
  });
}

const Node* RaceFinder::touch(History& history, const Node& access) const {
  if (is_concurrent(history.write)) return history.write.node;
  if (access.op != Op::Load && is_concurrent(history.read)) return history.read.node;
  if (is_concurrent(history.atomic) &&
      (access.op != Op::Atomic || access.primitive != history.atomic.node->primitive))
    return history.atomic.node;

  Touch& kept = access.op == Op::Load ? history.read
                                      : (access.op == Op::Atomic ? history.atomic : history.write);
  // The oldest access within the outermost Parallel is the first that later ones can race with.
  if (!is_concurrent(kept)) kept = {&access, now_};
  return nullptr;
}

std::string RaceFinder::describe(const Node& access, const Node& earlier,
                                 const std::string& index) {
  const auto verb = [](const Node& node) {
    return node.op == Op::Load ? "reads" : (node.op == Op::Atomic ? "updates" : "writes");
  };
  return text(
      access.origin->describe(
          text("parallel iterations race: this ", verb(access), " element ", index, ", which ",
               earlier.origin->op, " ", verb(earlier),
               " in another iteration. Give each iteration elements of its own, combine them with "
               "tg.atomic_, or use tg.loop")),
      earlier.origin->also());
}

std::string describe_unwritten(const std::string& index) {
  return text("reads an element of tg.empty that was never written: ", index,
              ". Write it first, or start from tg.zeros");
}

}  // namespace tegula::calculator
