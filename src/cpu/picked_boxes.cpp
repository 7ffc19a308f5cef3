#include "cpu/picked_boxes.h"

#include <algorithm>

#include "cpu/sweep_facts.h"

namespace tegula::cpu {

using namespace ir;

namespace {

/// The hardware follows shorter boxes, which come one after another.
constexpr int64_t kFewestLines = 4;

/// What `access` may reach, from the outermost loop on in which only its indices move.
std::optional<PickedBox> box_of(const Program& program, const Node& sweep, const Node& access,
                                const passes::Machine& machine) {
  const Buffer& buffer = program.buffers[access.buffer];
  const Expr offset = dot(access.map.index, buffer.strides);
  const std::vector<Expr> axes = axes_of(sweep.shape);
  const auto moves = [&](const Expr& axis) {
    return axis.is_constant() || depends_on(offset, axis);
  };
  const auto picking = std::ranges::find_if_not(axes, moves);
  if (picking == axes.end()) return std::nullopt;
  // A reduction of columns has its last dim outermost.
  const int depth = reduces_columns(sweep) ? 0 : static_cast<int>(picking - axes.begin());

  PickedBox box{access.buffer, depth, offset, 1, {}, 1};
  const auto add_leg = [&](const Expr& axis, const Expr& count) {
    const std::optional<Expr> step = slope(box.start, axis);
    if (!step || contains(*step, Atom::Kind::Axis)) return false;
    box.start = box.start - *step * axis;
    if (*step == box.run) {
      box.run = box.run * count;
    } else if (*step != 0) {
      box.legs.push_back({*step, count});
    }
    return true;
  };
  for (size_t k = 0; k < access.indices().size(); ++k) {
    const auto dim = std::ranges::find(access.map.index, indexed_axis(k));
    if (dim == access.map.index.end() ||
        !add_leg(*dim, buffer.shape[dim - access.map.index.begin()]))
      return std::nullopt;
  }
  const Expr choices = box.run;
  for (auto dim = std::ssize(axes); dim-- > depth;) {
    if (!axes[dim].is_constant() && !add_leg(axes[dim], sweep.shape[dim])) return std::nullopt;
  }
  // Each index picks from one line or two, and those are taken in order.
  if (box.legs.empty() && choices != 1 &&
      proves_nonnegative(machine.line_bytes - choices * itemsize(buffer.dtype)))
    return std::nullopt;
  // One that stays in place is a table, which the first iterations bring in.
  if (!varies_in_kernel(box.start) && !contains(box.start, Atom::Kind::Axis)) return std::nullopt;
  // A row is prefetched while the one before is in use.
  if (depth > 0 && !axes[depth - 1].is_constant() && box.legs.empty())
    box.start = box.start + slope(box.start, axes[depth - 1]).value_or(0);

  const int64_t bytes = itemsize(buffer.dtype);
  Expr lines = ceil_div(box.run * bytes, machine.line_bytes);
  for (const PickedBox::Leg& leg : box.legs) lines = lines * leg.count;
  const Expr picks = element_count(std::span(sweep.shape).subspan(depth));
  // A smaller buffer is likely to be in a core's own cache, and a larger box would not stay there.
  const int64_t cached = machine.own_cache_bytes / 2;
  box.condition = at_least(element_count(buffer.shape) * bytes, cached) *
                  at_least(cached, lines * machine.line_bytes) * at_least(lines, kFewestLines) *
                  at_least(picks, 2 * lines);
  return box;
}

}  // namespace

std::vector<PickedBox> picked_boxes(const Program& program, const Node& sweep,
                                    const SweepBody& body, const passes::Machine& machine) {
  std::vector<PickedBox> boxes;
  for (const Node* node : body.inside()) {
    if (node->buffer < 0 || node->indices().empty() ||
        program.buffers[node->buffer].kind == Buffer::Kind::Local ||
        !std::ranges::all_of(node->indices(), [&](Value index) { return body.varies(index); }))
      continue;
    const std::optional<PickedBox> box = box_of(program, sweep, *node, machine);
    if (box && box->condition != 0 && std::ranges::count(boxes, *box) == 0) boxes.push_back(*box);
  }
  return boxes;
}

}  // namespace tegula::cpu
