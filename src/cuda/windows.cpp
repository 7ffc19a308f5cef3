#include "cuda/windows.h"

#include <bit>

#include "ir/sizes.h"

namespace tegula::cuda {

using namespace ir;
using codegen::alignment_condition;

Packs::Packs(KernelContext& context, const Node& sweep, int axis, int size)
    : c_(context),
      sweep_(sweep),
      axis_(axis),
      size_(size),
      place_(ir::axis(number_axis() + 1, size)) {}

Expr Packs::by_packs(const Expr& e) const {
  const Expr coordinate = axes_of(sweep_.shape)[axis_];
  if (coordinate.is_constant()) return e;
  const Expr number = axis(number_axis(), ceil_div(sweep_.shape[axis_], size_));
  return substitute(e, coordinate, number * size_ + place_);
}

Expr Packs::settled(const Expr& e, std::vector<Expr>& needs) const {
  if (place_.is_constant()) return by_packs(e);
  const Sizes traced(c_.program.hints);
  const Replacement settle = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != Atom::Kind::FloorDiv) return std::nullopt;
    const Expr dividend = substitute(atom.operands[0], settle);
    const Expr& divisor = atom.operands[1];
    if (slope(dividend, place_) != 1 || contains(divisor, Atom::Kind::Axis) ||
        varies_in_kernel(divisor))
      return std::nullopt;
    const Expr holds =
        equals(mod(divisor, size_), 0) * alignment_condition(dividend, place_, size_);
    if (traced.of(holds) == 0) return std::nullopt;
    needs.push_back(holds);
    return floor_div(dividend - place_, divisor);
  };
  return substitute(by_packs(e), settle);
}

bool Packs::is_all_or_none(const Expr& condition, std::vector<Expr>& needs) const {
  const Expr e = settled(condition, needs);
  const std::optional<Expr> rate = slope(e, place_);
  if (rate != 1 && rate != -1) return rate == 0;
  const Expr holds = alignment_condition(rate == 1 ? e : -e - 1, place_, size_);
  if (Sizes(c_.program.hints).of(holds) == 0) return false;
  needs.push_back(holds);
  return true;
}

bool Packs::stays_in_row(const Node& access, int64_t first_place, int size) const {
  const Buffer& buffer = c_.program.buffers[access.buffer];
  const size_t dim = std::ranges::find(buffer.strides, Expr(1)) - buffer.strides.begin();
  if (dim == buffer.strides.size() || mod(buffer.shape[dim], size) != 0) return false;
  const Expr start = substitute(by_packs(access.map.index[dim]), place_, 0) - first_place;
  return alignment_condition(start, 0, size) == 1;
}

std::optional<Window> Packs::window_of(const Node& access) {
  const Expr& extent = sweep_.shape[axis_];
  if (size_ == 1 || extent == 1) return std::nullopt;
  std::vector<Expr> needs = {equals(mod(extent, size_), 0)};
  Window window{0, {}, true};
  for (const Expr& condition : access.map.conditions) {
    if (is_all_or_none(condition, needs)) continue;
    if (access.writes() || !slope(settled(condition, needs), place_)) return std::nullopt;
    window.is_all_or_none = false;
  }

  const Expr offset = settled(c_.offset_of(access), needs);
  const Expr start = substitute(offset, place_, 0);
  for (int k = 0; k < size_; ++k) {
    const std::optional<int64_t> place = (substitute(offset, place_, k) - start).constant();
    if (!place || std::abs(*place) >= 2 * size_) return std::nullopt;
    window.places.push_back(*place);
  }
  const auto [low, high] = std::ranges::minmax(window.places);
  const int64_t span = high - low + 1;
  window.size = static_cast<int>(std::bit_ceil<uint64_t>(span));
  if (span == 1 || window.size > 2 * size_ || (access.writes() && span != size_))
    return std::nullopt;
  // Where the elements do not fill the window, it starts at the boundary before them.
  const int64_t before =
      span == window.size ? 0 : (start.constant_term() + low) & (window.size - 1);
  for (int64_t& place : window.places) place += before - low;
  if (span < window.size &&
      (before + span > window.size || !stays_in_row(access, window.places[0], window.size)))
    return std::nullopt;

  const int bytes = std::min(kWidestAccessBytes, window.size * itemsize(access.dtype));
  needs.push_back(alignment_condition(start - window.places[0], 0, bytes / itemsize(access.dtype)));
  if (std::ranges::count(needs, 0) > 0) return std::nullopt;
  for (const Expr& need : needs) c_.packing.require(need);
  if (!c_.schedule.memory.buffers.contains(access.buffer)) {
    int& alignment = c_.packing.alignments[access.buffer];
    alignment = std::max(alignment, bytes);
  }
  return window;
}

}  // namespace tegula::cuda
