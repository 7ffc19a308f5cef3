#include "ir/signature.h"

#include <algorithm>
#include <numeric>

#include "support/small_buffer.h"

namespace tegula::ir {
namespace {

StrideClass class_of(int64_t stride, int64_t dense_stride) {
  if (stride == dense_stride) return StrideClass::Dense;
  if (stride == 0) return StrideClass::Zero;
  return stride == 1 ? StrideClass::One : StrideClass::RunTime;
}

/// A dim of one element fits any class, so that a batch of one shares the kernel of any batch.
bool strides_fit(const ArrayView& array, const Signature::Array& expected) {
  int64_t dense = 1;
  for (int place = array.rank - 1; place >= 0; --place) {
    const int dim = dim_at(expected.order, place);
    const StrideClass assumed = expected.strides[dim];
    int64_t stride = array.strides[dim];
    if (assumed != StrideClass::RunTime) {
      stride = assumed == StrideClass::Dense ? dense : (assumed == StrideClass::One ? 1 : 0);
    }
    // A run-time stride would be right for any array, but slow for those with a class of their own.
    const bool fits = assumed == StrideClass::RunTime ? class_of(stride, dense) == assumed
                                                      : stride == array.strides[dim];
    if (!fits && array.shape[dim] != 1) return array.is_empty();
    dense = stride * array.shape[dim];
  }
  return true;
}

/// Whether `stride` is that of a dim that could be added to the dense array without moving it.
bool lies_between_dims(const ArrayView& array, int64_t stride) {
  for (int dim = 0; dim < array.rank; ++dim) {
    if (array.shape[dim] > 1 && stride == array.strides[dim] * array.shape[dim]) return true;
  }
  return stride == 1;
}

/// Whether the elements fill their memory, with the dims in any order.
bool is_dense(const ArrayView& array) {
  int64_t dense = 1;
  for (int found = 0; found < array.rank; ++found) {
    for (int dim = 0; dim < array.rank; ++dim) {
      if (array.shape[dim] > 1 && array.strides[dim] == dense) dense *= array.shape[dim];
    }
  }
  return dense == std::accumulate(array.shape.begin(), array.shape.begin() + array.rank, int64_t{1},
                                  std::multiplies<>());
}

/// Run-time strides are right for a dense array in another order too, but slower than its own
/// kernel. It keeps them if it is dense only because one of their dims has a single element.
bool deserves_own_order(const ArrayView& array, const Signature::Array& expected) {
  bool has_run_time_stride = false;
  for (int dim = 0; dim < array.rank; ++dim) {
    if (expected.strides[dim] != StrideClass::RunTime) continue;
    if (array.shape[dim] == 1) return false;
    has_run_time_stride = true;
  }
  return has_run_time_stride && !array.is_empty() && is_dense(array);
}

/// Whether both arrays repeat with one period in memory, and keep to different parts of it, as the
/// column slices of a matrix do. Each of `a`'s strides is tried as the period.
bool interleave(const ArrayView& a, const ArrayView& b) {
  // From an array's lowest byte, how far the dims that do not step by whole periods reach.
  const auto reach = [](const ArrayView& array, int64_t period) {
    int64_t bytes = itemsize(array.dtype);
    for (int dim = 0; dim < array.rank; ++dim) {
      const int64_t step = std::abs(array.strides[dim]) * itemsize(array.dtype);
      if (step % period != 0) bytes += step * (array.shape[dim] - 1);
    }
    return bytes;
  };
  const int64_t distance = b.byte_range().first - a.byte_range().first;
  for (int dim = 0; dim < a.rank; ++dim) {
    const int64_t period = std::abs(a.strides[dim]) * itemsize(a.dtype);
    if (period == 0 || a.shape[dim] == 1) continue;
    const int64_t start = (distance % period + period) % period;
    if (reach(a, period) <= start && start + reach(b, period) <= period) return true;
  }
  return false;
}

}  // namespace

bool ArrayView::is_empty() const {
  return std::find(shape.begin(), shape.begin() + rank, 0) != shape.begin() + rank;
}

std::pair<const char*, const char*> ArrayView::byte_range() const {
  const char* low = static_cast<const char*>(data);
  if (is_empty()) return {low, low};
  const char* high = low + itemsize(dtype);
  for (int dim = 0; dim < rank; ++dim) {
    (strides[dim] < 0 ? low : high) += (shape[dim] - 1) * strides[dim] * itemsize(dtype);
  }
  return {low, high};
}

bool ArrayView::may_overlap_itself() const {
  if (is_empty()) return false;
  // Each stride must clear everything that the smaller strides reach together.
  for (int dim = 0; dim < rank; ++dim) {
    int64_t reach = 0;
    for (int other = 0; other < rank; ++other) {
      const int64_t step = std::abs(strides[other]);
      if (other != dim && step <= std::abs(strides[dim])) reach += step * (shape[other] - 1);
    }
    if (shape[dim] > 1 && std::abs(strides[dim]) <= reach) return true;
  }
  return false;
}

DimOrder dense_order_of(const ArrayView& array) {
  const auto is_dense_class = [](StrideClass kind) { return kind == StrideClass::Dense; };
  if (std::ranges::all_of(classify_strides(array), is_dense_class) || !is_dense(array)) return {};
  // A dim of one element should lie where it will when it grows. Its stride tells that if it came
  // from permuting. If not, it goes just outside the next dim, and a first dim outside all.
  std::array<int64_t, kMaxRank> strides = array.strides;
  for (int dim = array.rank - 1; dim >= 0; --dim) {
    if (array.shape[dim] > 1 || lies_between_dims(array, strides[dim])) continue;
    strides[dim] = dim == array.rank - 1 ? 1 : strides[dim + 1] * array.shape[dim + 1];
    if (dim == 0) strides[dim] = INT64_MAX;
  }
  DimOrder order(array.rank);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(
      order, {}, [&](int dim) { return std::pair(-strides[dim], array.shape[dim] == 1); });
  return order;
}

std::vector<StrideClass> classify_strides(const ArrayView& array, std::span<const int> order) {
  std::vector<StrideClass> classes(array.rank, StrideClass::Dense);
  if (array.is_empty()) return classes;
  int64_t dense = 1;
  for (int place = array.rank - 1; place >= 0; --place) {
    const int dim = dim_at(order, place);
    if (array.shape[dim] == 1) continue;
    classes[dim] = class_of(array.strides[dim], dense);
    dense = array.strides[dim] * array.shape[dim];
  }
  return classes;
}

Overlap overlap_of(const ArrayView& a, const ArrayView& b) {
  const auto [a_low, a_high] = a.byte_range();
  const auto [b_low, b_high] = b.byte_range();
  if (std::max(a_low, b_low) >= std::min(a_high, b_high)) return Overlap::Disjoint;
  if (a.data != b.data)
    return interleave(a, b) || interleave(b, a) ? Overlap::Disjoint : Overlap::Partial;
  if (a.dtype != b.dtype || a.rank != b.rank) return Overlap::Partial;
  for (int dim = 0; dim < a.rank; ++dim) {
    if (a.shape[dim] != b.shape[dim]) return Overlap::Partial;
    if (a.shape[dim] > 1 && a.strides[dim] != b.strides[dim]) return Overlap::Partial;
  }
  return Overlap::Identical;
}

std::vector<Signature::Pair> Signature::overlapping_pairs(std::span<const ArrayView> given) const {
  std::vector<Pair> found;
  if (std::ranges::none_of(arrays, &Array::written)) return found;
  // Sorted by address, since an optimiser's step may have a thousand arguments.
  struct Range {
    const char* low;
    const char* high;
    int position;
  };
  SmallBuffer<Range, 16> ranges;
  for (size_t i = 0; i < given.size(); ++i) {
    const auto [low, high] = given[i].byte_range();
    if (low != high) ranges.append() = {low, high, static_cast<int>(i)};
  }
  std::ranges::sort(ranges.span(), {}, &Range::low);
  for (size_t i = 0; i < ranges.size(); ++i) {
    for (size_t j = i + 1; j < ranges.size() && ranges[j].low < ranges[i].high; ++j) {
      const auto [first, second] = std::minmax(ranges[i].position, ranges[j].position);
      if (!arrays[first].written && !arrays[second].written) continue;
      const Overlap overlap = overlap_of(given[first], given[second]);
      if (overlap != Overlap::Disjoint) found.push_back({first, second, overlap});
    }
  }
  std::ranges::sort(found, {}, [](const Pair& pair) { return std::pair(pair.second, pair.first); });
  return found;
}

bool Signature::bind(const Arguments& arguments, int64_t* symbols) const {
  if (arguments.arrays.size() != arrays.size()) return false;
  if (arguments.scalars.size() != scalar_symbols.size()) return false;
  if (packs_results && *packs_results != arguments.packs_results) return false;
  const Device expected_device = device.value_or(arguments.device());
  for (size_t i = 0; i < arrays.size(); ++i) {
    const Array& expected = arrays[i];
    const ArrayView& array = arguments.arrays[i];
    if (array.dtype != expected.dtype || array.device != expected_device) return false;
    if (array.packing != expected.packing) return false;
    if (array.rank != static_cast<int>(expected.strides.size())) return false;
    if (!strides_fit(array, expected)) return false;
    if (expected.written && (array.read_only || array.may_overlap_itself())) return false;
    for (int dim = 0; dim < array.rank; ++dim) {
      symbols[expected.first_symbol + dim] = array.shape[dim];
      symbols[expected.first_symbol + array.rank + dim] = array.strides[dim];
    }
  }
  for (size_t i = 0; i < scalar_symbols.size(); ++i) {
    symbols[scalar_symbols[i]] = arguments.scalars[i];
  }
  for (const auto& [symbol, value] : definitions) symbols[symbol] = evaluate(value, symbols);
  return overlapping_pairs(arguments.arrays) == pairs &&
         std::ranges::all_of(guards, [&](const Expr& e) { return evaluate(e, symbols) != 0; });
}

bool Signature::is_preferred(const Arguments& arguments, const int64_t* symbols) const {
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (deserves_own_order(arguments.arrays[i], arrays[i])) return false;
  }
  return std::ranges::all_of(preferences, [&](const Expr& e) { return evaluate(e, symbols) != 0; });
}

}  // namespace tegula::ir
