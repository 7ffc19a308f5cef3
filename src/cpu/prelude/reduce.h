// The CPU's reduction tree, and the index arithmetic of generated loops.
//
// Element i of a chunk joins lane i % kTreeLanes; then the upper half of the lanes joins the lower
// until one is left. The results of the chunks go through the same steps. The newcomer is always
// the first operand. The types here follow that order whichever dim lies across the SIMD lanes,
// which is why a row's bits depend on neither its strides nor the instruction set's width.
#pragma once

#include "elementwise.h"
#include "lanes.h"
#include "load_store.h"
#include "sizes.h"

namespace tegula::simd {

inline int64_t floor_div(int64_t a, int64_t b) {
  if (b <= 0) return 0;
  if (__builtin_constant_p(b) && (b & (b - 1)) == 0) return a >> __builtin_ctzll(b);
  return a / b - (a % b < 0 ? 1 : 0);
}

inline double real_of(int64_t bits) { return __builtin_bit_cast(double, bits); }
inline int64_t bits_of_real(double real) { return __builtin_bit_cast(int64_t, real); }

#define TEGULA_COMBINER(Name, function)  \
  struct Name {                          \
    template <typename V>                \
    static V join(V newcomer, V total) { \
      return function(newcomer, total);  \
    }                                    \
  }
TEGULA_COMBINER(by_add, add);
TEGULA_COMBINER(by_mul, mul);
TEGULA_COMBINER(by_maximum, maximum);
TEGULA_COMBINER(by_minimum, minimum);
#undef TEGULA_COMBINER

/// The tree's lanes in registers, for a reduced dim that lies across the SIMD lanes.
template <typename By, typename V>
class RowLanes {
 public:
  explicit RowLanes(V identity) {
#pragma GCC unroll 8
    for (V& part : parts_) part = identity;
  }

  /// Takes the next kLanes elements. Rotating the registers, which costs nothing, lets one copy of
  /// the loop body feed them all in turn.
  void add(V elements) { rotate(By::join(elements, parts_[0])); }

  /// The total of `length` elements, in lane 0.
  V total(int64_t length) { return fold_lanes<kLanes / 2>(halves(length)); }

  /// The tree, folded until it fills one vector.
  V halves(int64_t length) {
    for (int64_t turns = (length + kLanes - 1) / kLanes; turns % kParts != 0; ++turns)
      rotate(parts_[0]);
    return fold_parts<kParts / 2>();
  }

 private:
  static constexpr int kParts = kTreeLanes / kLanes;

  void rotate(V last) {
#pragma GCC unroll 8
    for (int i = 1; i < kParts; ++i) parts_[i - 1] = parts_[i];
    parts_[kParts - 1] = last;
  }

  template <int Half>
  V fold_parts() {
#pragma GCC unroll 8
    for (int i = 0; i < Half; ++i) parts_[i] = By::join(parts_[i + Half], parts_[i]);
    if constexpr (Half > 1) return fold_parts<Half / 2>();
    return parts_[0];
  }

  template <int Half>
  static V fold_lanes(V lanes) {
    lanes = By::join(swap_lanes<Half>(lanes), lanes);
    if constexpr (Half > 1) return fold_lanes<Half / 2>(lanes);
    return lanes;
  }

  V parts_[kParts];
};

/// Folds the lanes of up to kLanes rows at once, for 32-bit elements. Each step joins the halves of
/// all the rows in two vectors, so a row takes three instructions.
template <typename By, typename V>
class RowBatch {
 public:
  explicit RowBatch(V identity = V{}) {
#pragma GCC unroll 16
    for (V& row : rows_) row = identity;
  }

  V& operator[](int64_t row) { return rows_[row]; }

  /// Lane i is that of row i.
  [[gnu::always_inline]] V totals() const { return folded<kLanes>(0); }

  template <typename T>
  void store_totals(T* out, int64_t count) const {
    const V all = totals();
    count == kLanes ? store(out, all) : store(out, all, count);
  }

 private:
  /// `Count` rows side by side, each in kLanes / Count lanes.
  template <int Count>
  [[gnu::always_inline]] V folded(int first) const {
    if constexpr (Count == 1) {
      return rows_[first];
    } else {
      return join_halves<kLanes / Count>(folded<Count / 2>(first),
                                         folded<Count / 2>(first + Count / 2),
                                         detail::IndicesOf<uint32_t>{});
    }
  }

  template <int Half, int... I>
  static V join_halves(V a, V b, detail::Indices<I...>) {
    return By::join(V{__builtin_shufflevector(a.v, b.v, (I + I / Half * Half + Half)...)},
                    V{__builtin_shufflevector(a.v, b.v, (I + I / Half * Half)...)});
  }

  V rows_[kLanes];
};

/// The elements of a band are those of one lane. In a reduction of 64 or fewer they are the four
/// that the tree joins first, which leaves only this many lanes to fold.
inline int64_t band_gap(int64_t length) {
  if (length > 2 * kTreeLanes) return kTreeLanes;
  return length <= kBandTurns ? 1 : int64_t{1} << (62 - __builtin_clzll(length - 1));
}

/// The whole tree in registers, for 1 to kBandTurns elements.
template <typename By, typename V>
class FewLanes {
 public:
  explicit FewLanes(V identity) : even_(identity), odd_(identity) {}

  /// The first needs no identity, since it meets `odd_` in the end.
  void add(int turn, V elements) {
    V& half = turn % 2 != 0 ? odd_ : even_;
    half = turn == 0 ? elements : By::join(elements, half);
  }
  V total() const { return By::join(odd_, even_); }

 private:
  V even_, odd_;
};

/// The same for 1, 2 or 4 totals of such bands, in a loop that need not be unrolled.
template <typename By, typename V>
class EvenLanes {
 public:
  explicit EvenLanes(V identity) : next_(identity), last_(identity) {}

  void add(V elements) {
    const V joined = By::join(elements, next_);
    next_ = last_;
    last_ = joined;
  }
  V total() const { return By::join(last_, next_); }

 private:
  V next_, last_;
};

/// The tree's lanes in memory, one V each. Its SIMD lanes are separate reductions: neighbouring
/// columns, or just lane 0 for the results of a row's chunks.
template <typename By, typename V>
class StoredLanes {
 public:
  /// `memory` holds `columns` elements, rounded up to whole vectors, for each lane that is used.
  StoredLanes(V identity, void* memory, int64_t columns)
      : identity_(identity),
        slots_(static_cast<V*>(memory)),
        pitch_((columns + kLanes - 1) / kLanes) {}

  /// Takes element `i` of the reductions at `column`, for i = 0, 1, 2, ...
  void add(int64_t i, int64_t column, V elements) {
    slot(i, column) = By::join(elements, before(i, column));
  }

  /// The same for up to kBandTurns elements, a `band_gap` apart, which share one trip to memory.
  struct Band {
    bool is_short;
    V even, odd;

    void add(int turn, V elements) {
      if (is_short && turn % 2 != 0) {
        odd = By::join(elements, odd);
      } else {
        even = By::join(elements, even);
      }
    }
  };
  Band begin_band(int64_t i, int64_t column, int64_t gap) {
    return {gap < kTreeLanes, before(i, column), identity_};
  }
  void end_band(int64_t i, int64_t column, const Band& band) {
    slot(i, column) = band.is_short ? By::join(band.odd, band.even) : band.even;
  }

  /// Takes the totals of `chunk` as element `i` of `count`. A lone one is left where it is.
  void take(int64_t i, int64_t count, StoredLanes& chunk) {
    if (count == 1) {
      *this = chunk;
      is_whole_chunk_ = true;
    } else {
      add_totals(*this, i, chunk);
    }
  }

  /// Ends all the reductions, after `length` elements. A lane that took nothing is skipped, since
  /// joining the identity changes no bit.
  void fold(int64_t length) {
    if (is_whole_chunk_) return;
    has_two_left_ = length == 2 ||
                    (length != 1 && fold_slots(slots_, min(length, kTreeLanes), pitch_, identity_));
  }

  /// For when one row holds all the tree's lanes side by side, each of `width` columns.
  void clear() {
    for (int64_t k = 0; k < pitch_; ++k) slots_[k] = identity_;
  }
  void fold_side_by_side(int64_t width) { fold_halves(slots_, width); }

  V total(int64_t column) {
    return has_two_left_ ? By::join(slot(1, column), slot(0, column)) : slot(0, column);
  }

 private:
  [[gnu::noinline]] static void add_totals(StoredLanes to, int64_t i, StoredLanes from) {
    for (int64_t column = 0; column < to.pitch_ * kLanes; column += kLanes)
      to.add(i, column, from.total(column));
  }

  /// Two levels of the tree at a time, since storing is the slow part. True if that leaves two.
  [[gnu::noinline]] static bool fold_slots(V* slots, int64_t lanes, int64_t pitch, V identity) {
    for (int64_t k = 0; lanes <= 0 && k < pitch; ++k) slots[k] = identity;
    while (lanes > 2) {
      const int64_t quarter = int64_t{1} << (62 - __builtin_clzll(lanes - 1));
      const int64_t step = quarter * pitch, end = lanes * pitch;
      const auto pair = [&](int64_t k) {
        return k + 2 * step < end ? By::join(slots[k + 2 * step], slots[k]) : slots[k];
      };
      for (int64_t k = 0; k < step; ++k) slots[k] = By::join(pair(k + step), pair(k));
      lanes = quarter;
    }
    return lanes == 2;
  }

  /// What a last vector spoils beyond the lower half has been read by then.
  [[gnu::noinline]] static void fold_halves(V* slots, int64_t width) {
    for (int64_t half = kTreeLanes / 2 * width; half >= width && half > 0; half /= 2) {
      const char* const upper = reinterpret_cast<char*>(slots) + half * (sizeof(V) / kLanes);
      for (int64_t k = 0; k * kLanes < half; ++k)
        slots[k] = By::join(detail::read<V>(upper + k * sizeof(V)), slots[k]);
    }
  }

  V before(int64_t i, int64_t column) { return i < kTreeLanes ? identity_ : slot(i, column); }
  /// `column` is a multiple of kLanes.
  V& slot(int64_t i, int64_t column) {
    V* const row = slots_ + (i & (kTreeLanes - 1)) * pitch_;
    if constexpr (sizeof(V) < kLanes) return row[floor_div(column, kLanes)];  // A mask of bits.
    return *reinterpret_cast<V*>(reinterpret_cast<char*>(row) + column * (sizeof(V) / kLanes));
  }

  V identity_;
  V* slots_;
  int64_t pitch_;
  bool has_two_left_ = false, is_whole_chunk_ = false;
};

}  // namespace tegula::simd
