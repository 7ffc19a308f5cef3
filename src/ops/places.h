// The ways in which index tensors name places in a tensor. Each serves a read and a write.
#pragma once

#include "ops/indexed.h"

namespace tegula::ops {

struct Places {
  Selection selection;
  /// Elements that share a place differ only in `rival_dims` dims from `first_rival` on. Only a
  /// write that joins them needs these two.
  int first_rival = 0;
  int rival_dims = 0;
  /// What `last_of_its_kind` gives for the indices, with those dims as one row.
  std::function<Formula()> last_rivals;
  /// A value of that shape, in the selection's.
  std::function<Value(Value)> spread;

  /// True where no later element has the same place.
  Value is_last(const Formula& last) const {
    return spread(last.eq(positions_along_rows(last.value()->shape)).value());
  }
};

/// As `gather` and `scatter`: one index for each element.
Places places_along(In x, int64_t dim, In index, const std::optional<Operand>& mask);
/// As `index_select` and `index_add`: one index for each slice.
Places slices_at(In x, int64_t dim, In index, const std::optional<Operand>& mask);
/// As `x[tuple(indices)]`.
Places leading_places(In x, const std::vector<Operand>& indices,
                      const std::optional<Operand>& mask);

/// The tokens at `block` and `slot` of a paged cache, whose token dim is `dim`. These two are [S]
/// or [B, S], and the result is the cache's shape with S for its tokens, and B or nothing for its
/// blocks.
Selection token_places(const TensorState& cache, int dim, const Box& box, Value block, Value slot);
/// Such an [S] or [B, S] value over `domain`, whose token dim is `dim`.
Value for_each_token(Value value, const Shape& domain, int dim);

}  // namespace tegula::ops
