// Philox4x32, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (2011).
//
// Each element works out its own block of four words from its position, so nothing about tiling or
// threads can change it, and it fuses like any other elementwise value.
#include <array>

#include "ops/elementwise.h"

namespace tegula {

using namespace ops;

namespace {

using Words = std::array<Formula, 4>;

Formula shift_right(const Formula& x, int count) { return x.apply(Primitive::ShiftRight, count); }
Formula low_word(const Formula& x) { return x.to(uint32); }
Formula high_word(const Formula& x) { return shift_right(x, 32).to(uint32); }

/// The arguments are uint64.
Words philox(const Formula& key, const Formula& low, const Formula& high, int64_t rounds) {
  Words c = {low_word(low), high_word(low), low_word(high), high_word(high)};
  Formula k0 = low_word(key);
  Formula k1 = high_word(key);
  for (int64_t round = 0; round < rounds; ++round) {
    const Formula p = c[0].to(uint64) * 0xD2511F53;
    const Formula q = c[2].to(uint64) * 0xCD9E8D57;
    c = {high_word(q) ^ c[1] ^ k0, low_word(q), high_word(p) ^ c[3] ^ k1, low_word(p)};
    k0 = k0 + 0x9E3779B9;
    k1 = k1 + 0xBB67AE85;
  }
  return c;
}

/// Element `number` of the stream that starts at the counter `low + 2^64 * high`.
Formula draw(const Formula& number, const Formula& key, const Formula& low, const Formula& high,
             int64_t rounds, DType dtype) {
  const bool takes_two_words = dtype == float64;
  const Formula block = low + shift_right(number, takes_two_words ? 1 : 2);
  const Words words = philox(key, block, high + (block < low).to(uint64), rounds);
  const Formula is_odd = (low_word(number) & 1).ne(0);
  const Formula is_late = (low_word(number) & 2).ne(0);
  const Formula word =
      is_late.select(is_odd.select(words[3], words[2]), is_odd.select(words[1], words[0]));
  if (dtype == uint32) return word;

  const int digits = ir::fraction_bits(dtype) + 1;
  const ir::Exact unit = 1.0L / static_cast<ir::Exact>(int64_t{1} << digits);
  if (takes_two_words) {
    const Formula lower = is_odd.select(words[2], words[0]).to(uint64);
    const Formula upper = is_odd.select(words[3], words[1]).to(uint64);
    const Formula bits = upper.apply(Primitive::ShiftLeft, 32) | lower;
    return shift_right(bits, 64 - digits).to(int64).to(float64) * unit;
  }
  return (shift_right(word, 32 - digits).to(int32).to(float32) * unit).to(dtype);
}

/// A key, or half of a counter: one number, or one for each index of the result's leading dims.
class Seed {
 public:
  Seed(In given, std::string_view parameter, const Shape& shape) : given_(given) {
    if (const Scalar* scalar = given.scalar()) {
      if (scalar->is_float())
        reject(ErrorKind::Type, parameter, " must be an integer, got a float");
      return;
    }
    const TensorState seeds = traced(given);
    if (seeds.dtype != int64 && seeds.dtype != uint64)
      reject(ErrorKind::Type, parameter, " must be int64 or uint64, got ", describe(seeds));
    const auto message = [&] {
      return text(parameter, " must be a scalar, or hold one number for each row of shape ",
                  trace().show(shape), "; got ", describe(seeds));
    };
    if (seeds.shape.size() > shape.size()) reject(ErrorKind::Value, message());
    const bool is_column = seeds.rank() > 1 && seeds.shape.size() == shape.size();
    row_rank_ = seeds.shape.size() - (is_column ? 1 : 0);
    for (size_t dim = 0; dim < seeds.shape.size(); ++dim)
      trace().require_equal(dim < row_rank_ ? shape[dim] : 1, seeds.shape[dim], message);
    valid_ = seeds.valid();
  }

  size_t row_rank() const { return row_rank_; }

  /// Shrinks `valid` to the rows that have a seed.
  void limit(Shape& valid) const {
    for (size_t dim = 0; dim < valid_.size(); ++dim) {
      const Expr extent = trace().resolve(valid_[dim]);
      const Expr own = trace().resolve(valid[dim]);
      valid[dim] = dim < row_rank_ ? ir::min(own, extent) : own * extent;
    }
  }

  Formula over(const Shape& valid) const {
    if (const Scalar* scalar = given_.scalar()) {
      const DType dtype = scalar->state().beyond_int64 ? uint64 : int64;
      return formula(scalar_value(*scalar, valid, dtype, dtype)).to(uint64);
    }
    IndexMap map{valid, ir::axes_of(valid)};
    map.index.resize(row_rank_);
    map.index.resize(valid_.size());
    return formula(builder().reindex(read(traced(given_)), map)).to(uint64);
  }

 private:
  Operand given_;
  size_t row_rank_ = 0;
  Shape valid_;
};

/// Where the result lies in the tensor that numbers its elements.
struct Window {
  Shape whole;
  Shape offsets;
  Shape valid;
};

Window window_of(const Shape& shape, const UniformOptions& options) {
  Window window{shape, Shape(shape.size()), shape};
  if (options.offsets && !options.within)
    reject(ErrorKind::Value, "offsets need `within`, the shape of the whole tensor");
  if (!options.within) return window;
  window.whole = sizes_of(*options.within, "within");
  require_indexable(window.whole);
  if (options.offsets) window.offsets = offsets_of(*options.offsets);
  if (window.whole.size() != shape.size() || window.offsets.size() != shape.size()) {
    reject(ErrorKind::Value, "within and offsets need an entry for each dim of shape ",
           trace().show(shape), "; got ", trace().show(window.whole), " and ",
           trace().show(window.offsets));
  }
  for (size_t dim = 0; dim < shape.size(); ++dim)
    window.valid[dim] = ir::min(ir::max(window.whole[dim] - window.offsets[dim], 0), shape[dim]);
  return window;
}

}  // namespace

Tensor uniform(const Sizes& shape, In key, const Counter& counter, const UniformOptions& options) {
  return record("uniform", key.where(), [&] {
    if (options.rounds != 7 && options.rounds != 10)
      reject(ErrorKind::Value, "rounds must be 7 or 10, got ", options.rounds);
    const DType dtype = options.dtype.value_or(float32);
    if (dtype != uint32 && (!is_float(dtype) || itemsize(dtype) < 2)) {
      reject(ErrorKind::Type, "dtype must be float16, bfloat16, float32, float64 or uint32, got ",
             dtype);
    }
    const Shape sizes = sizes_of(shape, "shape");
    require_indexable(sizes);
    Window window = window_of(sizes, options);

    const std::array seeds = {Seed(key, "key", sizes), Seed(counter.low, "counter", sizes),
                              Seed(counter.high, "counter", sizes)};
    size_t row_rank = 0;
    for (const Seed& seed : seeds) {
      seed.limit(window.valid);
      row_rank = std::max(row_rank, seed.row_rank());
    }
    // A row with a seed of its own counts from its start, so its batch cannot change it.
    const Shape& valid = window.valid;
    const std::vector<Expr> axes = ir::axes_of(valid);
    Expr position;
    for (size_t dim = row_rank; dim < sizes.size(); ++dim)
      position = position * window.whole[dim] + window.offsets[dim] + axes[dim];
    const Formula number = formula(builder().index(valid, position)).to(uint64);
    const Formula values = draw(number, seeds[0].over(valid), seeds[1].over(valid),
                                seeds[2].over(valid), options.rounds, dtype);
    return make_tensor(values.value(), sizes);
  });
}

}  // namespace tegula
