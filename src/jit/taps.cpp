#include "jit/taps.h"

#include <algorithm>

#include "ir/builder.h"

namespace tegula {

using namespace ir;

Taps::Taps(const Program& traced, bool (*chosen)(const Node&)) {
  std::map<const Node*, std::vector<Expr>> counters_around;
  for_each_node(traced.body, [&](const Node& region) {
    if (!region.is_region()) return;
    std::vector<Expr> counters =
        counters_around.contains(&region) ? counters_around[&region] : std::vector<Expr>();
    counters.insert(counters.end(), region.symbols.begin(), region.symbols.end());
    for (const Node* node : region.body) counters_around[node] = counters;
  });

  Builder builder(traced.fork().empty_copy());
  Program& program = builder.program();
  int position =
      static_cast<int>(std::ranges::count(traced.buffers, Buffer::Kind::Output, &Buffer::kind));
  const auto new_size = [&] {
    sizes_.push_back(1);
    return size_symbol(program.symbol_count++);
  };
  rewrite_nested(builder, traced.body, [&](const Node& original, Node node) {
    const Value value = builder.add(std::move(node));
    if (!chosen(original)) return value;
    Tap& tap = taps_[&original] = {position++, {}, {}};
    Shape room = value->shape;
    IndexMap place = IndexMap::identity(room);
    if (counters_around.contains(&original)) {
      tap.counters = counters_around[&original];
      tap.first_size = sizes_.size();
      // A stage that goes astray must still stay inside the tap.
      room.clear();
      place = {};
      for (const Expr& counter : tap.counters)
        place.index.push_back(min(counter, room.emplace_back(new_size()) - 1));
      for (const Expr& extent : value->shape) {
        place.domain.push_back(min(extent, room.emplace_back(new_size())));
        place.index.push_back(axis(static_cast<int>(place.domain.size()) - 1, place.domain.back()));
      }
    }
    const int buffer = program.add_buffer(Buffer::Kind::Output, value->dtype, room);
    program.buffers[buffer].position = tap.position;
    builder.store(buffer, place, builder.reindex(value, IndexMap::identity(place.domain)));
    return value;
  });
  tapped_ = builder.finish();
}

bool Taps::make_room(const Node& node, const std::vector<int64_t>& shape, const int64_t* symbols) {
  const auto tap = taps_.find(&node);
  if (tap == taps_.end() || !tap->second.first_size) return true;
  bool had_room = true;
  size_t next = *tap->second.first_size;
  const auto hold = [&](int64_t count) {
    had_room = had_room && count <= sizes_[next];
    sizes_[next] = std::max(sizes_[next], count);
    ++next;
  };
  for (const Expr& counter : tap->second.counters) hold(evaluate(counter, symbols) + 1);
  for (const int64_t extent : shape) hold(extent);
  return had_room;
}

std::vector<Bits> Taps::read(const Node& node, const std::vector<int64_t>& shape,
                             const int64_t* symbols,
                             const std::vector<calculator::Memory>& outputs) const {
  const Tap& tap = taps_.at(&node);
  const calculator::Memory& memory = outputs[tap.position];
  std::vector<int64_t> offsets = {0};
  for (size_t dim = 0; dim < memory.shape.size(); ++dim) {
    const bool is_loop = dim < tap.counters.size();
    const int64_t first = is_loop ? evaluate(tap.counters[dim], symbols) : 0;
    const int64_t count = is_loop ? 1 : shape[dim - tap.counters.size()];
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = first; i < first + count; ++i)
        finer.push_back(offset * memory.shape[dim] + i);
    }
    offsets = std::move(finer);
  }
  std::vector<Bits> values;
  values.reserve(offsets.size());
  for (const int64_t offset : offsets)
    values.push_back(read_element(&memory.bytes[offset * itemsize(memory.dtype)], memory.dtype));
  return values;
}

}  // namespace tegula
