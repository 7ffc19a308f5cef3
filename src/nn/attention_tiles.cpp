#include "nn/attention_tiles.h"

#include "nn/attention_scores.h"
#include "nn/call.h"
#include "tegula/gradients.h"

namespace tegula::nn {
namespace {

/// For a lone query on the CPU, spans of this many keys are dealt in turn to the iterations of a
/// head, so that a few heads fill many cores. Their number is limited, since each costs something
/// even if its part of a cache is empty. On a GPU each tile of keys is an iteration.
constexpr int64_t kSplitKeys = 512, kMostSplits = 16;

Tensor laid_out(const Attention& attention, const Tensor& fresh) {
  return attention.heads_inside ? with_dim_order(fresh, {0, 2, 1, 3}) : fresh;
}

/// A column for each head of q.
Sizes per_query(const Tensor& q, const Scalar& width) {
  return {q.size(0), q.size(1), q.size(2), width};
}

/// For each row of a tile, over the keys so far: the largest score, the sum of the weights, and the
/// weighted values.
struct Softmax {
  Tensor top, total, values;

  static Softmax start(const Scores& scores, const Tensor& q, const Scalar& width) {
    const Scalar valid = q.valid_shape()[0];
    const DType wide = scores.wide();
    return {full({scores.rows(), 1}, lowest_of(wide), wide, Sizes{valid, 1}),
            zeros({scores.rows(), 1}, wide, Sizes{valid, 1}),
            zeros({scores.rows(), width}, wide, Sizes{valid, width})};
  }

  /// `k` and `v` are those of a whole head.
  void take(const Scores& scores, const Tensor& q, const Tensor& k, const Tensor& v,
            const ScorePlace& place) const {
    scores.unless_hidden(place, [&] {
      const Tensor s = scores.masked(scores.capped(q, rows_of(k, place.key, scores.keys())), place);
      const Tensor new_top = maximum(top, amax(s, -1, true));
      const Tensor p = scores.exp(s - new_top), decay = scores.exp(top - new_top);
      copy_(total, total * decay + sum(p, -1, true));
      copy_(values, matmul(cast(p, v.dtype()), rows_of(v, place.key, scores.keys()),
                           {.out_dtype = scores.wide(), .acc = values * decay}));
      copy_(top, new_top);
    });
  }

  Attended finished(DType dtype) const {
    return {cast(values / where(total == 0, 1.0, total), dtype), top + log(total)};
  }
};

/// The heads of a group are the rows of one tile, so they read their keys once.
Attended attend_one_query(const Attention& attention) {
  const Tensor &q = attention.q, &k = attention.k, &v = attention.v;
  const Scores scores = Scores::of_head_groups(attention);
  const int64_t group = scores.group(), span = traces_for_gpu() ? scores.keys() : kSplitKeys;
  const Scalar spans = floor_divide(k.size(2) + span - 1, span);
  const Sizes grid = {k.size(0), k.size(1),
                      traces_for_gpu() ? spans : Scalar(minimum(spans, kMostSplits))};
  const auto parts_of = [&](const Scalar& width) {
    return empty({grid[0], grid[1], grid[2], group, width}, scores.wide());
  };
  const Softmax parts{parts_of(1), parts_of(1), parts_of(v.size(3))};
  parallel(grid, {1, 1, 1}, [&](const Sizes& at) {
    const Scalar &b = at[0], &g = at[1];
    const Tensor heads = rows_of(q[{b, Slice{}, 0}], g * group, group);
    const Softmax softmax = Softmax::start(scores, heads, v.size(3));
    const auto take_span = [&](const Scalar& first) {
      loop(first, Scalar(minimum(first + span, k.size(2))), scores.keys(), [&](const Scalar& j) {
        softmax.take(scores, heads, k[{b, g}], v[{b, g}], {b, g, 0, j});
      });
    };
    if (traces_for_gpu()) {
      take_span(at[2] * span);
    } else {
      loop(at[2] * span, k.size(2), kMostSplits * span, [&](const Scalar& first) {
        scores.unless_keys_hidden({b, g, 0, first}, span, [&] { take_span(first); });
      });
    }
    parts.top[{b, g, at[2]}] = softmax.top;
    parts.total[{b, g, at[2]}] = softmax.total;
    parts.values[{b, g, at[2]}] = softmax.values;
  });
  const Tensor top = amax(parts.top, 2);
  const Tensor shares = exp(parts.top - unsqueeze(top, 2));
  const auto [y, lse] =
      Softmax{top, sum(parts.total * shares, 2), sum(parts.values * shares, 2)}.finished(q.dtype());
  return {reshape(y, {q.size(0), q.size(1), 1, v.size(3)}),
          reshape(lse, {q.size(0), q.size(1), 1, 1})};
}

void attend_in_tiles(const Attention& attention, const Attended& results) {
  const Tensor &q = attention.q, &k = attention.k, &v = attention.v;
  const Scores scores(attention);
  parallel({q.size(0), q.size(1), q.size(2)}, {1, 1, scores.rows()}, [&](const Sizes& at) {
    const Scalar &b = at[0], &h = at[1], &i = at[2], g = floor_divide(h, scores.group());
    const Tensor queries = rows_of(q[{b, h}], i, scores.rows());
    const Softmax softmax = Softmax::start(scores, queries, v.size(3));
    const auto [first, end] = scores.keys_for(i);
    loop(first, end, scores.keys(), [&](const Scalar& j) {
      softmax.take(scores, queries, k[{b, g}], v[{b, g}], {b, h, i, j});
    });
    const auto [y, lse] = softmax.finished(q.dtype());
    assemble_(results.y[{b, h}], y, {i, 0});
    assemble_(results.lse[{b, h}], lse, {i, 0});
  });
}

Attended attend_keeping_dims(const Attention& attention) {
  const Tensor &q = attention.q, &k = attention.k;
  const bool sees_all = !attention.causal && !attention.window && !attention.blocks;
  const Scalar is_lone = sees_all ? (q.size(2) == 1) & (k.size(2) > 0) : Scalar(false);
  const bool needs_both = attention.takes_any_length && !is_lone.is_constant();
  if (!needs_both && is_lone) return attend_one_query(attention);
  Attended results{laid_out(attention, empty(per_query(q, attention.v.size(3)), q.dtype())),
                   laid_out(attention, empty(per_query(q, 1), wide_for(q.dtype())))};
  if (!needs_both) {
    attend_in_tiles(attention, results);
    return results;
  }
  when(is_lone, [&] {
    const auto [y, lse] = attend_one_query(attention);
    results.y[{Slice{}, Slice{}, 0}] = squeeze(y, 2);
    results.lse[{Slice{}, Slice{}, 0}] = squeeze(lse, 2);
  });
  when(is_lone == 0, [&] { attend_in_tiles(attention, results); });
  return results;
}

Attention with_tensors(Attention attention, const Tensors& tensors) {
  attention.q = tensors[0];
  attention.k = tensors[1];
  attention.v = tensors[2];
  if (attention.mask) attention.mask = tensors[3];
  return attention;
}

/// Sums over the dims along which `mask` was broadcast.
Tensor summed_to(Tensor dscores, const Tensor& mask) {
  for (int dim = 0; dim < 4; ++dim) {
    if (mask.size(dim) != dscores.size(dim)) dscores = sum(dscores, dim, true);
  }
  return dscores;
}

}  // namespace

Attended attend(const Attention& attention) {
  const auto forward = [&](const Tensors& inputs) {
    const auto [y, lse] = attend_keeping_dims(with_tensors(attention, inputs));
    return Tensors{y, lse[{Ellipsis{}, 0}]};
  };
  const auto backward = [attention](const Backward& given) {
    const auto [dq, dk, dv, dmask] =
        attention_gradients(with_tensors(attention, given.inputs),
                            given.cotangents[0].value_or(zeros_like(given.results[0])),
                            {given.results[0], given.results[1]}, attention.mask && given.wanted[3],
                            given.cotangents[1]);
    return attention.mask ? Gradients{dq, dk, dv, dmask} : Gradients{dq, dk, dv};
  };
  Tensors inputs = {attention.q, attention.k, attention.v};
  if (attention.mask) inputs.push_back(*attention.mask);
  const Tensors results =
      attention.blocks ? forward(inputs) : custom_vjp(forward, backward, inputs);
  return {results[0], results[1]};
}

AttentionGradients attention_gradients(const Attention& attention, const Tensor& dy,
                                       const Attended& forward, bool wants_dmask,
                                       const std::optional<Tensor>& dlse) {
  const Tensor &q = attention.q, &k = attention.k, &v = attention.v;
  const Scores scores(attention);
  const DType dtype = q.dtype(), wide = scores.wide();
  const Tensor through_y = sum(cast(dy, wide) * cast(forward.y, wide), -1, true);
  const Tensor shared = dlse ? through_y - unsqueeze(*dlse, -1) : through_y;
  const Tensor lse = unsqueeze(forward.lse, -1);
  const Tensor dq = laid_out(attention, zeros(q.shape(), wide));
  const Tensor dk = laid_out(attention, empty(k.shape(), dtype));
  const Tensor dv = laid_out(attention, empty(v.shape(), dtype));
  const std::optional<Tensor> dscores =
      wants_dmask ? std::optional(zeros(per_query(q, k.size(2)), wide)) : std::nullopt;
  // An iteration has a head of k to itself, so dq is summed in a fixed order, with no atomics.
  parallel({k.size(0), k.size(1)}, {1, 1}, [&](const Sizes& at) {
    const Scalar &b = at[0], &g = at[1];
    loop(0, k.size(2), scores.keys(), [&](const Scalar& j) {
      const Tensor keys = rows_of(k[{b, g}], j, scores.keys());
      const Tensor values = rows_of(v[{b, g}], j, scores.keys());
      const Tensor dkeys = zeros_like(keys, wide), dvalues = zeros_like(values, wide);
      const auto add_tile = [&](const ScorePlace& place) {
        const auto tile_of = [&](const Tensor& x) {
          return rows_of(x[{b, place.head}], place.query, scores.rows());
        };
        const auto add_product = [&](const Tensor& total, const Tensor& x, const Tensor& y) {
          copy_(total, matmul(x, y, {.out_dtype = wide, .acc = total}));
        };
        const Tensor capped = scores.capped(tile_of(q), keys);
        const Tensor shift = where(isinf(tile_of(lse)), 0.0, tile_of(lse));
        const Tensor p = scores.exp(scores.masked(capped, place) - shift);
        const Tensor dp = matmul(tile_of(dy), values, {.out_dtype = wide, .trans_b = true});
        const Tensor ds = p * (dp - tile_of(shared));
        if (dscores) assemble_((*dscores)[{b, place.head}], ds, {place.query, j});
        const Tensor dproduct = cast(ds * scores.slope(capped), dtype);
        add_product(dvalues, cast(p, dtype).T(), tile_of(dy));
        add_product(dkeys, dproduct.T(), tile_of(q));
        add_product(tile_of(dq), dproduct, keys);
      };
      const std::pair<Scalar, Scalar> range = scores.queries_for(j);
      loop(g * scores.group(), (g + 1) * scores.group(), 1, [&](const Scalar& h) {
        loop(range.first, range.second, scores.rows(), [&](const Scalar& i) {
          scores.unless_hidden({b, h, i, j}, [&] { add_tile({b, h, i, j}); });
        });
      });
      assemble_(dk[{b, g}], cast(dkeys, dtype), {j, 0});
      assemble_(dv[{b, g}], cast(dvalues, dtype), {j, 0});
    });
  });
  return {cast(dq, dtype), dk, dv,
          dscores ? std::optional(summed_to(*dscores, attention.mask.value())) : std::nullopt};
}

}  // namespace tegula::nn
