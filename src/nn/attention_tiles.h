// Attention and its gradients as tile programs that never store the scores. Tensors are
// [batch, heads, length, d], and have been checked.
#pragma once

#include "tegula/compose.h"
#include "tegula/ops.h"

namespace tegula::nn {

/// Where a tile of scores starts.
struct ScorePlace {
  Scalar batch, head, query, key;
};

/// A rule of the caller's own, which works block by block.
struct ScoreBlocks {
  int64_t queries, keys;
  /// Whether any score of the block that holds the place counts, as a 0-d tensor.
  std::function<Tensor(const ScorePlace&)> shows;
  /// The scaled scores of a tile, which lies within one block, as the softmax is to see them.
  std::function<Tensor(const Tensor&, const ScorePlace&)> change;
};

struct Attention {
  Tensor q, k, v;
  /// Bools that say what is seen, or floats to add. It broadcasts to [batch, heads, queries, keys].
  std::optional<Tensor> mask = {};
  bool causal = false;
  std::optional<int64_t> window = {};
  std::optional<Scalar> scale = {};
  std::optional<Scalar> softcap = {};
  /// In place of the mask, `causal` and `window`. It has no gradient.
  std::optional<ScoreBlocks> blocks = {};
  /// Each position's heads lie side by side in the results, as the next product wants them.
  bool heads_inside = false;
  /// The program must serve one query as well as many, without another trace.
  bool takes_any_length = false;
};

struct Attended {
  Tensor y;
  /// Of each query's scores; -inf if it sees no key, and then its `y` is 0.
  Tensor lse;
};
Attended attend(const Attention& attention);

struct AttentionGradients {
  Tensor dq, dk, dv;
  std::optional<Tensor> dmask;
};
AttentionGradients attention_gradients(const Attention& attention, const Tensor& dy,
                                       const Attended& forward, bool wants_dmask,
                                       const std::optional<Tensor>& dlse = {});

}  // namespace tegula::nn
