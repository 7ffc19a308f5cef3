#include "nn/attention_scores.h"

#include <cmath>
#include <limits>

#include "nn/call.h"

namespace tegula::nn {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// Longer than any sequence, and short enough for a tile's distances to fit int32.
constexpr int64_t kLongestWindow = int64_t{1} << 30;

/// Products of 16 bits are faster, so packing their operands takes larger tiles to pay off.
int64_t tile_size(const Tensor& q) {
  return itemsize(q.dtype()) == 2 && !traces_for_gpu() ? 128 : 64;
}

int64_t largest_divisor(int64_t number, int64_t most) {
  while (number % most != 0) --most;
  return most;
}

Scalar at_most(const Scalar& x, const Scalar& limit) { return Scalar(minimum(x, limit)); }

/// The start of the tile that holds `position`, or of the first.
Scalar tile_start(const Scalar& position, int64_t size) {
  return floor_divide(Scalar(maximum(position, 0)), size) * size;
}

}  // namespace

Tensor rows_of(const Tensor& matrix, const Scalar& start, int64_t count) {
  return view(matrix, {count, matrix.size(1)}, {start, 0});
}

Scores::Scores(const Attention& attention) : Scores(attention, false) {}

Scores Scores::of_head_groups(const Attention& attention) { return {attention, true}; }

Scores::Scores(const Attention& attention, bool groups_heads)
    : attention_(attention),
      group_(floor_divide(attention.q.size(1), attention.k.size(1)).as_int()),
      keys_(tile_size(attention.q)),
      rows_(groups_heads ? group_ : keys_),
      wide_(wide_for(attention.q.dtype())),
      scale_(attention.scale ? *attention.scale
                             : 1 / std::sqrt(std::max<int64_t>(attention.q.size(3).as_int(), 1))) {
  if (attention.blocks) {
    rows_ = largest_divisor(attention.blocks->queries, rows_);
    keys_ = largest_divisor(attention.blocks->keys, keys_);
  }
  if (!attention.mask) return;
  const Tensor &q = attention.q, &k = attention.k, &mask = *attention.mask;
  if (!groups_heads) {
    take_mask(mask, {q.size(0), q.size(1), q.size(2), k.size(2)});
    survey_mask();
    return;
  }
  const bool is_shared = static_cast<bool>(mask.size(1) == 1);
  const Sizes shape = {mask.size(0), is_shared ? 1 : k.size(1), is_shared ? 1 : group_,
                       mask.size(3)};
  take_mask(is_shared ? mask[{Slice{}, Slice{}, 0, NewAxis{}}]
                      : reshape(mask[{Slice{}, Slice{}, 0}], shape),
            {q.size(0), k.size(1), group_, k.size(2)});
}

void Scores::take_mask(Tensor mask, const Sizes& full) {
  for (int dim = 0; dim < 4; ++dim) {
    const Scalar size = mask.size(dim);
    varies_.at(dim) =
        size.is_constant() ? size.as_int() != 1 : static_cast<bool>(size == full[dim]);
  }
  mask_ = std::move(mask);
}

/// Once for all the heads that share the mask.
void Scores::survey_mask() {
  const Sizes shape = mask_.value().shape();
  const Sizes steps = {1, 1, rows_, keys_};
  Sizes counts;
  for (int dim = 0; dim < 4; ++dim)
    counts.push_back(floor_divide(shape[dim] + steps[dim] - 1, steps[dim]));
  const Tensor shown = empty(counts, int32);
  parallel(shape, steps, [&](const Sizes& at) {
    const ScorePlace place{at[0], at[1], at[2], at[3]};
    const Sizes n = tile_number(place);
    shown[{n[0], n[1], n[2], n[3]}] = cast(shows_any(mask_tile(place, keys_)), int32);
  });
  shown_ = shown;
}

Sizes Scores::within_mask(const ScorePlace& place) const {
  const auto own = [&](int dim, const Scalar& at) { return varies_.at(dim) ? at : 0; };
  return {own(0, place.batch), own(1, place.head), own(2, place.query), own(3, place.key)};
}

Sizes Scores::tile_number(const ScorePlace& place) const {
  const Sizes at = within_mask(place);
  return {at[0], at[1], floor_divide(at[2], rows_), floor_divide(at[3], keys_)};
}

Tensor Scores::mask_tile(const ScorePlace& place, int64_t keys) const {
  const Sizes at = within_mask(place);
  return view(mask_.value()[{at[0], at[1]}], {varies_[2] ? rows_ : 1, varies_[3] ? keys : 1},
              {at[2], at[3]});
}

Tensor Scores::shows_any(const Tensor& tile) const {
  return tile.dtype() == bool_ ? any(tile) : amax(tile) != -kInfinity;
}

Tensor Scores::exp(const Tensor& x) const {
  // The fast one's error is far below that of rounding the weights to 16 bits.
  return tegula::exp(x, itemsize(attention_.q.dtype()) == 2 ? Precision::Fast : Precision::High);
}

std::optional<int64_t> Scores::behind() const {
  if (!attention_.window) return std::nullopt;
  return std::min(*attention_.window, kLongestWindow) - 1;
}

std::optional<int64_t> Scores::ahead() const { return attention_.causal ? 0 : behind(); }

std::pair<Scalar, Scalar> Scores::keys_for(const Scalar& query) const {
  const Scalar length = attention_.k.size(2);
  const std::optional<int64_t> before = behind(), after = ahead();
  return {before ? tile_start(query - *before, keys_) : 0,
          after ? at_most(query + rows_ + *after, length) : length};
}

std::pair<Scalar, Scalar> Scores::queries_for(const Scalar& key) const {
  const Scalar length = attention_.q.size(2);
  const std::optional<int64_t> before = behind(), after = ahead();
  return {!after        ? 0
          : *after == 0 ? key
                        : tile_start(key - *after, rows_),
          before ? at_most(key + keys_ + *before, length) : length};
}

void Scores::unless_hidden(const ScorePlace& place, const std::function<void()>& body) const {
  if (attention_.blocks) return when(attention_.blocks->shows(place), body);
  if (!shown_) return unless_keys_hidden(place, keys_, body);
  const Sizes n = tile_number(place);
  when((*shown_)[{n[0], n[1], n[2], n[3]}] != 0, body);
}

void Scores::unless_keys_hidden(const ScorePlace& place, int64_t count,
                                const std::function<void()>& body) const {
  mask_ ? when(shows_any(mask_tile(place, count)), body) : body();
}

Tensor Scores::capped(const Tensor& q, const Tensor& k) const {
  const Tensor scaled = matmul(q, k, {.out_dtype = wide_, .trans_b = true}) * scale_;
  const std::optional<Scalar>& cap = attention_.softcap;
  return cap ? tanh(scaled / *cap) * *cap : scaled;
}

Operand Scores::slope(const Tensor& capped) const {
  if (!attention_.softcap) return scale_;
  return (1 - square(capped / *attention_.softcap)) * scale_;
}

Tensor Scores::masked(const Tensor& capped, const ScorePlace& place) const {
  if (attention_.blocks) return attention_.blocks->change(capped, place);
  const auto with_mask = [&](const Tensor& tile) {
    return tile.dtype() == bool_ ? where(tile, capped, -kInfinity) : capped + cast(tile, wide_);
  };
  Tensor scores = mask_ ? with_mask(mask_tile(place, keys_)) : clone(capped);
  // Only the tiles at the edges of the band need a test for each score.
  const auto hide_beyond = [&](const Scalar& reach, const Tensor& distances) {
    when(reach < keys_ - 1, [&] { copy_(scores, where(distances <= reach, scores, -kInfinity)); });
  };
  const Tensor steps = arange(keys_, {}, 1, int32);
  const Scalar lag = place.query - place.key;
  if (const auto after = ahead()) hide_beyond(*after + lag, steps - unsqueeze(steps, 1));
  if (const auto before = behind()) hide_beyond(*before - lag, unsqueeze(steps, 1) - steps);
  return scores;
}

}  // namespace tegula::nn
