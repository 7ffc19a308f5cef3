#include "cpu/vector_access.h"

#include <algorithm>

#include "codegen/spelling.h"

namespace tegula::cpu {

using namespace codegen;
using namespace ir;

namespace {

// Ids that no program uses.
constexpr int kLaneId = -1;
constexpr int kVectorId = -2;

}  // namespace

/// A quotient such as `j / 128` or `j / width` is the same in all lanes unless the vector crosses
/// a multiple of the divisor. Often that is impossible; otherwise it is checked as the kernel runs.
std::optional<VectorAccess::Linear> VectorAccess::linear(const Expr& e) const {
  if (contains(e, &Atom::is_indexed_axis)) return std::nullopt;
  if (const std::optional<Expr> step = slope(e, coordinate_)) return Linear{*step, {}};
  const Expr lane = counter_symbol(kLaneId, lanes_);
  std::vector<Expr> provided;
  const Expr moved = substitute(e, [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == Atom::Kind::Axis && atom.id == coordinate_.atom()->id)
      return coordinate_ + lane;
    if (atom.kind != Atom::Kind::FloorDiv || slope(atom.operands[0], coordinate_) != 1)
      return std::nullopt;
    const Expr& divisor = atom.operands[1];
    const Expr aligned =
        substitute(Expr(atom), coordinate_, size_symbol(kVectorId) * lanes_ + lane);
    if (depends_on(aligned, lane))
      provided.push_back(divisor - lanes_ - (atom.operands[0] - divisor * Expr(atom)));
    return Expr(atom);
  });
  const std::optional<Expr> step = slope(moved, lane);
  if (!step) return std::nullopt;
  return Linear{*step, provided};
}

std::optional<VectorAccess::LaneRange> VectorAccess::lanes_where(
    const std::vector<Expr>& conditions) const {
  LaneRange range{0, count_.value_or(lanes_), 1};
  for (const Expr& condition : conditions) {
    const std::optional<Linear> form = linear(condition);
    if (!form || !form->step.is_constant()) return std::nullopt;
    range.provided.insert(range.provided.end(), form->provided.begin(), form->provided.end());
    const int64_t step = form->step.constant_term();
    if (step == 0) range.uniform = range.uniform * at_least(condition, 0);
    if (step > 0) range.first = max(range.first, ceil_div(-condition, step));
    if (step < 0) range.last = min(range.last, floor_div(condition, -step) + 1);
  }
  return range;
}

VectorAccess VectorAccess::with_indices(const std::map<int, std::string>& arrays) const {
  VectorAccess access = *this;
  for (const auto& [id, array] : arrays) access.lane_names_[id] = array + "[lane]";
  return access;
}

std::string VectorAccess::for_lane(const std::string& body) {
  return text("[&](int64_t lane) { return ", body, "; }");
}

std::string VectorAccess::in_lane(const Expr& e) const {
  std::map<int, std::string> names = lane_names_;
  if (!coordinate_.is_constant())
    names[coordinate_.atom()->id] = text("(", print(coordinate_), " + lane)");
  return names_.expr(e, names);
}

std::string VectorAccess::address_in_lane(const std::string& pointer, const Expr& offset,
                                          const std::vector<Expr>& conditions) const {
  const std::string place = text(pointer, " + (", in_lane(offset), ")");
  return conditions.empty() ? place
                            : text(all_hold_in_lane(conditions), " ? ", place, " : nullptr");
}

std::string VectorAccess::piece_at_lane(const LaneRange& range) const {
  // Each of `provided` counts the lanes to spare before a quotient changes.
  Expr spare = range.provided[0];
  for (const Expr& other : range.provided) spare = min(spare, other);
  std::string fields;
  for (const Expr& e : {spare + lanes_, range.first, range.last * range.uniform})
    fields += (fields.empty() ? "" : ", ") + in_lane(e);
  return for_lane(text("Piece{", fields, "}"));
}

std::string VectorAccess::all_hold_in_lane(const std::vector<Expr>& conditions) const {
  return join(conditions, " && ", [&](const Expr& e) { return text(in_lane(e), " >= 0"); });
}

std::string VectorAccess::address(const std::string& pointer, const Expr& offset) const {
  if (offset == 0) return pointer;
  return offset.atom() != nullptr ? text(pointer, " + ", print(offset))
                                  : text(pointer, " + (", print(offset), ")");
}

std::string VectorAccess::guarded(const Linear& form, const std::string& fast,
                                  const std::string& slow) const {
  if (form.provided.empty()) return fast;
  return text(join(form.provided, " && ", [&](const Expr& e) { return text(print(e), " >= 0"); }),
              " ? ", fast, " : ", slow);
}

std::string VectorAccess::load(const std::string& pointer, DType dtype, const Expr& offset,
                               const std::vector<Expr>& conditions) const {
  const auto by_lane = [&] {
    const std::string place = address_in_lane(pointer, offset, conditions);
    return text("gather<", storage_type(dtype), ">(", print(count_.value_or(lanes_)), ", ",
                for_lane(place), ")");
  };
  const std::optional<Linear> form = linear(offset);
  const std::optional<LaneRange> range = lanes_where(conditions);
  if (!form || !range) return by_lane();
  const auto by_pieces = [&] {
    LaneRange all = *range;
    all.provided.insert(all.provided.end(), form->provided.begin(), form->provided.end());
    if (all.provided.empty()) return std::string();
    return text("load_pieces<", storage_type(dtype), ">(", print(count_.value_or(lanes_)), ", ",
                print(form->step), ", ", piece_at_lane(all), ", ",
                for_lane(address_in_lane(pointer, offset)), ")");
  };
  if (!range->provided.empty())
    return depends_on(form->step, coordinate_) ? by_lane() : by_pieces();

  const std::string start = address(pointer, offset);
  const bool unconditional = range->first == 0 && range->last == count_.value_or(lanes_);
  const std::string lanes =
      unconditional && !count_ ? "" : text(", ", print(range->first), ", ", print(range->last));
  std::string fast = text("load_strided(", start, ", ", print(form->step), lanes, ")");
  if (form->step == 1) fast = text("load(", start, lanes, ")");
  if (form->step == 0 && unconditional) fast = text("load_splat(", start, ")");
  if (range->uniform != 1)
    fast = text("(", print(range->uniform), " != 0 ? ", fast, " : ", register_type(dtype), "{})");
  return guarded(*form, fast, depends_on(form->step, coordinate_) ? by_lane() : by_pieces());
}

std::string VectorAccess::store(const std::string& pointer, DType dtype, const Expr& offset,
                                const std::vector<Expr>& conditions, const std::string& value,
                                const std::string& streams) const {
  const auto by_lane = [&] {
    return text("scatter<", storage_type(dtype), ">(", value, ", ", print(count_.value_or(lanes_)),
                ", ", for_lane(address_in_lane(pointer, offset, conditions)), ")");
  };
  if (!lane_names_.empty()) return by_lane();
  // Only an indexed store has conditions, and these are the same in all lanes.
  if (!conditions.empty())
    return text("if (", all_hold_in_lane(conditions), ") ",
                store(pointer, dtype, offset, {}, value, streams));
  const std::string start = address(pointer, offset);
  if (is_whole() && !streams.empty())
    return text("store_or_stream(", start, ", ", value, ", ", streams, ")");
  if (count_ == 1) return text("store_first(", start, ", ", value, ")");
  const std::optional<Linear> form = linear(offset);
  if (!form) return by_lane();
  const std::string rest = text(", ", value, count_ ? text(", ", print(*count_)) : "", ")");
  return guarded(*form,
                 form->step == 1 ? text("store(", start, rest)
                                 : text("store_strided(", start, ", ", print(form->step), rest),
                 by_lane());
}

std::string VectorAccess::atomic(const std::string& pointer, DType dtype, const Expr& offset,
                                 const std::vector<Expr>& conditions, const std::string& value,
                                 const std::string& combiner, bool is_private) const {
  const auto moves = [&](const Expr& e) { return depends_on(e, coordinate_); };
  if (is_private && lane_names_.empty() && !coordinate_.is_constant() &&
      slope(offset, coordinate_) == 1 && std::ranges::none_of(conditions, moves)) {
    const std::string old = load(pointer, dtype, offset, {});
    return store(pointer, dtype, offset, conditions,
                 text("joined<", combiner, ">(", value, ", ", old, ")"), "");
  }
  return text("atomic_scatter<", combiner, ", ", storage_type(dtype),
              is_private ? ", true>(" : ">(", value, ", ", print(count_.value_or(lanes_)), ", ",
              for_lane(address_in_lane(pointer, offset, conditions)), ")");
}

std::string VectorAccess::index(const Expr& value, DType dtype) const {
  const std::string type = storage_type(dtype);
  const std::optional<Linear> form = linear(value);
  const std::string by_lane =
      text("generate<", type, ">(", for_lane(text(type, "(", in_lane(value), ")")), ")");
  if (!form) return by_lane;
  std::string fast = text("splat(", type, "(", print(value), "))");
  if (form->step != 0) {
    const std::string steps = text("ramp(0, ", print(form->step), ")");
    fast =
        text("add(", fast, ", ", dtype == int64 ? steps : text("convert<I32>(", steps, ")"), ")");
  }
  return guarded(*form, fast, by_lane);
}

std::string VectorAccess::mask(const std::vector<Expr>& conditions) const {
  // A mask that is the same in all lanes may be computed once, outside the loop and its tail.
  const std::optional<LaneRange> range =
      VectorAccess(names_, coordinate_, lanes_, std::nullopt).lanes_where(conditions);
  if (!range)
    return text("generate<Bool>(", for_lane(text("Bool{", all_hold_in_lane(conditions), "}")), ")");
  if (!range->provided.empty())
    return text("mask_of_pieces(", lanes_, ", ", piece_at_lane(*range), ")");
  return text("lanes_between(", print(range->first), ", ", print(range->last * range->uniform),
              ")");
}

std::string VectorAccess::inside_or(const std::string& value, const std::string& otherwise) const {
  if (!count_) return value;
  return text("select(lanes_between(0, ", print(*count_), "), ", value, ", ", otherwise, ")");
}

}  // namespace tegula::cpu
