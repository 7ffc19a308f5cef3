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
constexpr int kFirstQuotientId = -3;

/// Whether a vector would fall into so many pieces that single lanes are faster.
bool has_short_pieces(const Place& place, const Expr& coordinate, int lanes) {
  const auto is_short = [&](const Atom& atom) {
    return atom.kind == Atom::Kind::FloorDiv && depends_on(atom.operands[0], coordinate) &&
           atom.operands[1].constant().value_or(lanes) < lanes;
  };
  return contains(place.offset, is_short);
}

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

VectorAccess VectorAccess::with_indices(std::vector<LaneIndices> indices) const {
  VectorAccess access = *this;
  access.indices_ = std::move(indices);
  return access;
}

VectorAccess VectorAccess::between_stretches(std::map<Expr, Expr, ExprOrder> quotients) const {
  VectorAccess access = *this;
  access.is_between_stretches_ = true;
  access.near_quotients_ = std::move(quotients);
  return access;
}

std::string VectorAccess::for_lane(const std::string& body) {
  return text("[&](int64_t lane) { return ", body, "; }");
}

std::string VectorAccess::in_lane(const Expr& e) const {
  std::map<int, std::string> names;
  for (const LaneIndices& index : indices_) names[index.axis.atom()->id] = index.by_lane + "[lane]";
  if (!coordinate_.is_constant())
    names[coordinate_.atom()->id] = text("(", print(coordinate_), " + lane)");
  if (near_quotients_.empty()) return names_.expr(e, names);
  const Expr without_divisions = substitute(e, [&](const Atom& atom) -> std::optional<Expr> {
    const auto near = near_quotients_.find(Expr(atom));
    if (near == near_quotients_.end() || atom.operands[1].is_constant()) return std::nullopt;
    const int id =
        kFirstQuotientId - static_cast<int>(std::distance(near_quotients_.begin(), near));
    const std::string dividend = in_lane(atom.operands[0]);
    const std::string divisor = print(atom.operands[1]);
    names[id] = text("floor_div_near(", dividend, ", ", divisor, ", ", print(near->second), ")");
    return Expr(Atom{Atom::Kind::Axis, id});
  });
  return names_.expr(without_divisions, names);
}

std::string VectorAccess::address_in_lane(const std::string& pointer, const Expr& offset,
                                          const std::vector<Expr>& conditions) const {
  // Apart, what all lanes share is added once.
  std::vector<Term> terms(offset.terms().begin(), offset.terms().end());
  std::erase_if(terms, [&](const Term& term) {
    const Expr part({term}, 0);
    return depends_on(part, coordinate_) || contains(part, &Atom::is_indexed_axis);
  });
  const Expr shared(std::move(terms), 0);
  std::string place = text(address(pointer, shared), " + (", in_lane(offset - shared), ")");
  // Quotients that follow a pattern need no division.
  const Expr unindexed = substitute(offset, [](const Atom& atom) {
    return atom.is_indexed_axis() ? std::optional<Expr>(0) : std::nullopt;
  });
  if (const auto pattern =
          slope(unindexed, coordinate_) ? std::nullopt : patterns_.steps_of(unindexed)) {
    place = text(address(pointer, pattern->base), " + (step_of<", join(pattern->steps),
                 ">(lane) + ", in_lane(offset - unindexed), ")");
  }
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

std::string VectorAccess::only_if(const Expr& uniform, const std::string& value,
                                  DType dtype) const {
  if (uniform == 1) return value;
  return text("(__builtin_expect(", print(uniform), " != 0, 1) ? ", value, " : ",
              register_type(dtype), "{})");
}

std::optional<VectorAccess::Pattern> VectorAccess::pattern_of(
    const Place& place, std::span<const Place> companions) const {
  const std::optional<Expr> step = slope(place.offset, coordinate_);
  const bool is_plain = step == 0 || (is_whole() && (step == 1 || step == -1));
  const auto moves = [&](const Expr& e) { return depends_on(e, coordinate_); };
  if (!indices_.empty() || (is_plain && std::ranges::none_of(place.conditions, moves)))
    return std::nullopt;
  const std::optional<LanePatterns::Holding> holding = patterns_.where(place.conditions);
  if (!holding) return std::nullopt;
  const auto runs = patterns_.runs_of(place.offset, holding->lanes, companions);
  return runs ? std::optional(Pattern{*runs, holding->uniform}) : std::nullopt;
}

std::string VectorAccess::lane_by_lane(const std::string& function, const std::string& types,
                                       const std::string& value, const std::string& pointer,
                                       const Place& place) const {
  const std::string count = print(count_.value_or(lanes_));
  const std::string head = value.empty() ? ">(" : text(">(", value, ", ");
  const std::string some_lanes =
      text(function, "<", types, head, count, ", ",
           for_lane(address_in_lane(pointer, place.offset, place.conditions)), ")");
  if (count_ && !count_->is_constant()) return some_lanes;
  // Nearly always every lane has a place, which one test for the whole vector can show.
  std::vector<std::string> tests;
  for (const Expr& condition : place.conditions) {
    const auto index = std::ranges::find(indices_, condition, &LaneIndices::axis);
    if (index != indices_.end()) {
      tests.push_back(text("none_negative(", index->in_register, ")"));
    } else if (depends_on(condition, coordinate_) || contains(condition, &Atom::is_indexed_axis)) {
      return some_lanes;
    } else {
      tests.push_back(text(print(condition), " >= 0"));
    }
  }
  const std::string all_lanes = text(function, "_first<", count, ", ", types, head,
                                     for_lane(address_in_lane(pointer, place.offset)), ")");
  if (tests.empty()) return all_lanes;
  return text("(__builtin_expect(", join(tests, " && "), ", 1) ? ", all_lanes, " : ", some_lanes,
              ")");
}

std::string VectorAccess::or_two_pieces(const std::string& pointer, const Place& place,
                                        const std::string& any_pieces) const {
  if (near_quotients_.size() != 1 || !place.conditions.empty()) return any_pieces;
  const auto& [quotient, symbol] = *near_quotients_.begin();
  const auto offset_in = [&, whole = quotient](const Expr& stretch) {
    return substitute(place.offset, [&](const Atom& atom) {
      return Expr(atom) == whole ? std::optional(stretch) : std::nullopt;
    });
  };
  if (slope(offset_in(symbol), coordinate_) != 1 ||
      slope(quotient.atom()->operands[0], coordinate_) != 1)
    return any_pieces;
  const Expr& divisor = quotient.atom()->operands[1];
  const Expr seam = (symbol + 1) * divisor - quotient.atom()->operands[0];
  const std::string two = text("load_two_pieces(", address(pointer, offset_in(symbol)), ", ",
                               address(pointer, offset_in(symbol + 1)), ", ", print(seam), ", ",
                               print(count_.value_or(lanes_)), ")");
  if (proves_nonnegative(divisor - lanes_)) return two;
  return text(print(divisor), " >= ", lanes_, " ? ", two, " : ", any_pieces);
}

std::string VectorAccess::load(const std::string& pointer, DType dtype, const Place& place,
                               std::span<const Place> companions) const {
  if (const std::optional<Pattern> pattern = pattern_of(place, companions)) {
    if (pattern->runs.empty()) return register_type(dtype) + "{}";
    const std::string runs = join(pattern->runs, ", ", [&](const LanePatterns::Run& run) {
      return text("Run<", run.length, ", ", join(run.picks), ">{", address(pointer, run.start),
                  "}");
    });
    return only_if(pattern->uniform, text("load_runs<", storage_type(dtype), ">(", runs, ")"),
                   dtype);
  }
  const Expr& offset = place.offset;
  const std::vector<Expr>& conditions = place.conditions;
  const auto by_lane = [&] {
    return lane_by_lane("gather", storage_type(dtype), "", pointer, place);
  };
  const std::optional<Linear> form = linear(offset);
  const std::optional<LaneRange> range = lanes_where(conditions);
  if (!form || !range || has_short_pieces(place, coordinate_, lanes_)) return by_lane();
  const auto by_pieces = [&] {
    LaneRange all = *range;
    all.provided.insert(all.provided.end(), form->provided.begin(), form->provided.end());
    if (all.provided.empty()) return std::string();
    return text("load_pieces<", storage_type(dtype), ">(", print(count_.value_or(lanes_)), ", ",
                print(form->step), ", ", piece_at_lane(all), ", ",
                for_lane(address_in_lane(pointer, offset)), ")");
  };
  if (!range->provided.empty() || (is_between_stretches_ && !form->provided.empty())) {
    if (depends_on(form->step, coordinate_)) return by_lane();
    return or_two_pieces(pointer, place, by_pieces());
  }

  const std::string start = address(pointer, offset);
  const bool unconditional = range->first == 0 && range->last == count_.value_or(lanes_);
  const std::string lanes =
      unconditional && !count_ ? "" : text(", ", print(range->first), ", ", print(range->last));
  std::string fast = text("load_strided(", start, ", ", print(form->step), lanes, ")");
  if (form->step == 1) fast = text("load(", start, lanes, ")");
  if (form->step == 0 && unconditional) fast = text("load_splat(", start, ")");
  fast = only_if(range->uniform, fast, dtype);
  return guarded(*form, fast, depends_on(form->step, coordinate_) ? by_lane() : by_pieces());
}

std::string VectorAccess::store(const std::string& pointer, DType dtype, const Expr& offset,
                                const std::vector<Expr>& conditions, const std::string& value,
                                const std::string& streams) const {
  const auto by_lane = [&] {
    return lane_by_lane("scatter", storage_type(dtype), value, pointer, {offset, conditions});
  };
  if (!indices_.empty()) return by_lane();
  // Only an indexed store has conditions, and these are the same in all lanes.
  if (!conditions.empty())
    return text("if (", all_hold_in_lane(conditions), ") ",
                store(pointer, dtype, offset, {}, value, streams));
  const std::string start = address(pointer, offset);
  if (is_whole() && !streams.empty())
    return text("store_or_stream(", start, ", ", value, ", ", streams, ")");
  const bool is_contiguous = slope(offset, coordinate_) == 1;
  if (count_ && count_->is_constant() && (is_contiguous || count_ == 1))
    return text("store_first<", print(*count_), ">(", start, ", ", value, ")");
  if (count_ && is_contiguous && is_between_stretches_) {
    const VectorAccess whole(names_, Vector::any(coordinate_, lanes_));
    const std::string count = print(*count_);
    return text(count, " == ", lanes_, " ? ",
                whole.store(pointer, dtype, offset, {}, value, streams), " : store(", start, ", ",
                value, ", ", count, ")");
  }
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
  const bool is_contiguous = indices_.empty() && !coordinate_.is_constant() &&
                             slope(offset, coordinate_) == 1 &&
                             std::ranges::none_of(conditions, moves);
  if (is_contiguous && !is_private) {
    return text(conditions.empty() ? "" : text("if (", all_hold_in_lane(conditions), ") "),
                "atomic_update<", combiner, ">(", address(pointer, offset), ", 1, ", value, ", ",
                print(count_.value_or(lanes_)), ")");
  }
  if (is_contiguous) {
    const std::string old = load(pointer, dtype, {offset});
    return store(pointer, dtype, offset, conditions,
                 text("joined<", combiner, ">(", value, ", ", old, ")"), "");
  }
  const std::string types = text(combiner, ", ", storage_type(dtype));
  if (is_private) return lane_by_lane("join_into", types, value, pointer, {offset, conditions});
  return text("atomic_scatter<", types, ">(", value, ", ", print(count_.value_or(lanes_)), ", ",
              for_lane(address_in_lane(pointer, offset, conditions)), ")");
}

std::string VectorAccess::index(const Expr& value, DType dtype) const {
  const std::string type = storage_type(dtype);
  const std::optional<Linear> form = linear(value);
  const bool is_linear = form && form->provided.empty();
  if (const auto pattern = is_linear ? std::nullopt : patterns_.steps_of(value)) {
    return text("add(splat(", type, "(", print(pattern->base), ")), lanes_of<", type, ", ",
                join(pattern->steps), ">())");
  }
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
  if (const auto holding = patterns_.where(conditions);
      holding && holding->lanes != patterns_.inside())
    return only_if(holding->uniform, text("mask_of<", holding->lanes, ">()"), bool_);
  // A mask that is the same in all lanes may be computed once, outside the loop and its tail.
  VectorAccess whole = *this;
  whole.count_.reset();
  const std::optional<LaneRange> range = whole.lanes_where(conditions);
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
