#include "cuda/homes.h"

#include <algorithm>

namespace tegula::cuda {

using namespace ir;
using passes::Access;

Homes::Homes(Program& program, const Block& whole, const Block& block)
    : program_(program), sizes_(program.hints), is_outermost_(&whole == &block) {
  for_each_node(whole, [&](const Node& node) {
    ++access_counts_[node.buffer];
    if (node.op == Op::Bind) bound_symbols_.insert(node.symbols[0].atom()->id);
  });
  for (const Node* node : block) {
    const size_t position = positions_.size();
    positions_[node] = position;
    for (const Value operand : node->operands) users_[operand].push_back(node);
    for_each_node({node}, [&](const Node& inner) {
      if (inner.writes()) writes_[program.buffers[inner.buffer].alias_class].push_back(position);
    });
  }
  // Now that all writes are known. In this order, neither recurses far.
  for (const Node* node : block) {
    if (node->is_value()) expiry_of(node), source_bytes(node);
  }
}

bool Homes::depends_on_data(const Expr& e) const {
  return contains(
      e, [&](const Atom& atom) { return atom.is_symbol() && bound_symbols_.contains(atom.id); });
}

View Homes::view_of(Value value, bool through_casts) const {
  View view{value, IndexMap::identity(value->shape)};
  for (; !homes_.contains(view.source); view.source = view.source->operands[0]) {
    const Node& node = *view.source;
    if (node.op == Op::Reindex && node.map.conditions.empty()) {
      view.map = compose(view.map, node.map);
    } else if (!through_casts || !node.is(Primitive::Cast) || node.saturate ||
               !holds_all_of(node.dtype, node.operands[0]->dtype)) {
      break;
    }
  }
  return view;
}

size_t Homes::next_write(const Node& load) const {
  const auto found = writes_.find(program_.buffers[load.buffer].alias_class);
  if (found == writes_.end()) return SIZE_MAX;
  const auto next = std::ranges::upper_bound(found->second, positions_.at(&load));
  return next == found->second.end() ? SIZE_MAX : *next;
}

std::optional<Access> Homes::place_of(const View& view, const Node& reader) const {
  const Node& source = *view.source;
  const Access* home = home_of(&source);
  if (home == nullptr && (source.op != Op::Load || !source.map.conditions.empty() ||
                          next_write(source) < positions_.at(&reader)))
    return std::nullopt;
  const Access place{home != nullptr ? home->buffer : source.buffer,
                     compose(view.map, home != nullptr ? home->map : source.map)};
  const auto is_unknown = [&](const Expr& e) { return depends_on_data(e); };
  if (std::ranges::any_of(place.map.index, is_unknown) ||
      std::ranges::any_of(program_.buffers[place.buffer].shape, is_unknown))
    return std::nullopt;
  return place;
}

size_t Homes::expiry_of(Value value) {
  if (const auto known = expiries_.find(value); known != expiries_.end()) return known->second;
  size_t expiry = value->mixes_elements() ? 0 : SIZE_MAX;
  if (value->op == Op::Load) expiry = next_write(*value);
  for (const Value operand : value->operands) expiry = std::min(expiry, expiry_of(operand));
  return expiries_[value] = expiry;
}

bool Homes::is_formula(Value value, const Node& reader) {
  return expiry_of(value) > positions_.at(&reader);
}

double Homes::source_bytes(Value value) {
  if (const auto known = source_bytes_.find(value); known != source_bytes_.end())
    return known->second;
  double bytes = 0;
  if (value->op == Op::Load || value->mixes_elements()) {
    bytes = sizes_.count(value->shape);
    if (value->op == Op::Load)
      bytes = std::min(bytes, sizes_.count(program_.buffers[value->buffer].shape));
    bytes *= itemsize(value->dtype);
  } else {
    for (const Value operand : value->operands) bytes = std::max(bytes, source_bytes(operand));
    // What is rounded would be stored so.
    bytes = std::min(bytes, sizes_.count(value->shape) * itemsize(value->dtype));
  }
  return source_bytes_[value] = bytes;
}

bool Homes::is_free_store(const Node& node) const {
  if (!is_outermost_ || node.op != Op::Store || !node.indices().empty()) return false;
  const Buffer& buffer = program_.buffers[node.buffer];
  // Any other write is in bounds only thanks to the checks and reads that come before it.
  return buffer.kind == Buffer::Kind::Output && access_counts_.at(node.buffer) == 1 &&
         node.map.is_identity_of(buffer.shape) &&
         std::ranges::none_of(buffer.shape, [&](const Expr& e) { return depends_on_data(e); });
}

bool Homes::settle(Value value, const std::function<bool(const Access&)>& suits) {
  if (const Access* home = home_of(value)) return suits(*home);
  std::vector<std::pair<Value, IndexMap>> forms = {{value, IndexMap::identity(value->shape)}};
  for (size_t k = 0; k < forms.size(); ++k) {
    const auto [form, map] = forms[k];
    for (const Node* user : users_[form]) {
      if (user->op == Op::Reindex && user->map.is_reshape &&
          element_count(user->shape) == element_count(value->shape))
        forms.emplace_back(user, IndexMap::reshape(value->shape, user->shape));
      if (!is_free_store(*user) || is_taken(*user)) continue;
      const Access place{user->buffer, compose(map, user->map)};
      if (!suits(place)) continue;
      taken_.insert(user);
      homes_.emplace(value, place);
      return true;
    }
  }
  const Access place{program_.add_buffer(Buffer::Kind::Temporary, value->dtype, value->shape),
                     IndexMap::identity(value->shape)};
  if (!suits(place)) {
    program_.buffers.pop_back();
    return false;
  }
  homes_.emplace(value, place);
  return true;
}

void Homes::settle_inputs(Value value, const Node& reader) {
  if (homes_.contains(value) || is_formula(value, reader)) return;
  const bool pads = value->is(Primitive::Select) && value->operands[0]->op == Op::Mask;
  if (value->op == Op::Reindex || pads || sizes_.count(value->shape) > source_bytes(value)) {
    if (value->op != Op::Load && !value->mixes_elements()) {
      for (const Value operand : value->operands) settle_inputs(operand, reader);
      return;
    }
  }
  settle(value, [](const Access& /*place*/) { return true; });
}

const Access* Homes::home_of(Value value) const {
  const auto found = homes_.find(value);
  return found == homes_.end() ? nullptr : &found->second;
}

}  // namespace tegula::cuda
