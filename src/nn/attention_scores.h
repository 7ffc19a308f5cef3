// The scores of an attention, a tile at a time.
#pragma once

#include <array>

#include "nn/attention_tiles.h"

namespace tegula::nn {

/// `count` rows of a matrix, which are ragged at its end.
Tensor rows_of(const Tensor& matrix, const Scalar& start, int64_t count);

class Scores {
 public:
  /// A tile's rows are successive queries of one head.
  explicit Scores(const Attention& attention);
  /// For a lone query: a tile's rows are the heads that share a head of k, which a place names.
  static Scores of_head_groups(const Attention& attention);

  int64_t rows() const { return rows_; }
  int64_t keys() const { return keys_; }
  /// How many heads of q share one of k.
  int64_t group() const { return group_; }
  /// What the arithmetic is done in.
  DType wide() const { return wide_; }
  const Scalar& scale() const { return scale_; }
  Tensor exp(const Tensor& x) const;

  /// Where the tiles start and end that the tile of queries from `query` may see, and the reverse.
  std::pair<Scalar, Scalar> keys_for(const Scalar& query) const;
  std::pair<Scalar, Scalar> queries_for(const Scalar& key) const;
  /// Runs `body` unless the whole tile is hidden, as most of a window's or a cache's are.
  void unless_hidden(const ScorePlace& place, const std::function<void()>& body) const;
  /// The same for a lone query and `count` keys.
  void unless_keys_hidden(const ScorePlace& place, int64_t count,
                          const std::function<void()>& body) const;

  /// `q @ k.mT`, scaled and capped.
  Tensor capped(const Tensor& q, const Tensor& k) const;
  /// The derivative of those by the product.
  Operand slope(const Tensor& capped) const;
  /// With -inf for what is not seen.
  Tensor masked(const Tensor& capped, const ScorePlace& place) const;

 private:
  Scores(const Attention& attention, bool groups_heads);

  void take_mask(Tensor mask, const Sizes& full);
  void survey_mask();
  Sizes within_mask(const ScorePlace& place) const;
  Tensor mask_tile(const ScorePlace& place, int64_t keys) const;
  Tensor shows_any(const Tensor& tile) const;
  Sizes tile_number(const ScorePlace& place) const;
  /// How far before its query a key may lie, and how far after. Nothing if there is no limit.
  std::optional<int64_t> behind() const;
  std::optional<int64_t> ahead() const;

  const Attention& attention_;
  int64_t group_;
  int64_t keys_;
  int64_t rows_;
  DType wide_;
  Scalar scale_;
  std::optional<Tensor> mask_;
  /// By dim, whether the mask is not broadcast along it.
  std::array<bool, 4> varies_ = {};
  /// By tile of the mask, whether it shows anything.
  std::optional<Tensor> shown_;
};

}  // namespace tegula::nn
