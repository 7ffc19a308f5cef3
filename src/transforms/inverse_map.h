// Running an index map backwards.
#pragma once

#include "ir/index_map.h"

namespace tegula::transforms {

/// The points of `map` that reach each place of `source`. The result's domain is `source`, followed
/// by dims that count through the points which may share a place; its conditions say which do.
///
/// Dims of `source` that an indexed axis names are left unsolved, as if they always matched.
/// Nothing if the map is too tangled.
std::optional<ir::IndexMap> inverse_of(const ir::IndexMap& map, const ir::Shape& source);

}  // namespace tegula::transforms
