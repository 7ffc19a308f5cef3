#include "passes/direction.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace tegula::passes {

using namespace ir;

namespace {

/// Finds after how many steps of `coordinate` a quotient in `offset` first changes.
void note_quotients(const Expr& offset, const Expr& coordinate, const Sizes& sizes,
                    Stride& stride) {
  contains(offset, [&](const Atom& atom) {
    if (atom.kind != Atom::Kind::FloorDiv) return false;
    const std::optional<Expr> rate = slope(atom.operands[0], coordinate);
    if (rate && *rate != 0) {
      const double steps = sizes.extent(atom.operands[1]) / sizes.extent(max(*rate, -*rate));
      stride.run = std::min(stride.run, std::ceil(steps));
      stride.is_constant &= atom.operands[1].is_constant();
    }
    return false;
  });
}

double bytes_reached(const Program& program, const Access& access, std::span<const Stride> strides,
                     const Sizes& sizes) {
  double bytes = itemsize(program.buffers[access.buffer].dtype);
  for (size_t dim = 0; dim < strides.size(); ++dim) {
    const double extent = sizes.extent(access.map.domain[dim]);
    if (strides[dim].step != 0) bytes *= extent;
    if (strides[dim].step == 0 && strides[dim].jump != 0) bytes *= extent / strides[dim].run;
  }
  return bytes;
}

}  // namespace

std::vector<Stride> strides_of(const Program& program, const Access& access, const Sizes& sizes) {
  const Expr offset = offset_of(program, access);
  const std::vector<Expr> axes = axes_of(access.map.domain);
  std::vector<Stride> strides(axes.size());
  std::vector<int64_t> point(axes.size());
  const int64_t start = sizes.of(offset, point);
  const auto distance = [&](size_t dim, double steps) {
    point[dim] = static_cast<int64_t>(steps);
    const auto there = static_cast<double>(sizes.of(offset, point) - start);
    point[dim] = 0;
    return std::abs(there);
  };
  for (size_t dim = 0; dim < axes.size(); ++dim) {
    Stride& stride = strides[dim];
    if (axes[dim].is_constant()) continue;
    stride.step = distance(dim, 1);
    stride.is_constant = slope(offset, axes[dim]).value_or(1).is_constant();
    // A run-time stride gets strided code, even where a call makes it 1.
    if (stride.step == 1 && !stride.is_constant) stride.step = 2;
    note_quotients(offset, axes[dim], sizes, stride);
    if (stride.run < sizes.extent(access.map.domain[dim])) {
      stride.jump = distance(dim, stride.run);
    } else {
      stride.run = Stride().run;
    }
    const bool moves = stride.moves();
    for (size_t k = 0; k < access.index_dims.size(); ++k) {
      if ((access.index_dims[k] >> dim & 1) == 0) continue;
      const double step = sizes.extent(slope(offset, indexed_axis(k)).value_or(1));
      stride.is_scattered = moves || stride.is_indexed;
      stride.is_indexed = true;
      if (moves || (stride.is_scattered && step > stride.step)) continue;
      stride.step = step;
      for (size_t own = 0; own < access.map.index.size(); ++own) {
        if (depends_on(access.map.index[own], indexed_axis(k)))
          stride.range = sizes.extent(program.buffers[access.buffer].shape[own]);
      }
    }
  }
  return strides;
}

std::optional<int> contiguous_dim(const Program& program, const Access& access) {
  const Expr offset = offset_of(program, access);
  const std::vector<Expr> axes = axes_of(access.map.domain);
  for (int dim = static_cast<int>(axes.size()); dim-- > 0;) {
    if (!axes[dim].is_constant() && slope(offset, axes[dim]) == 1) return dim;
  }
  return std::nullopt;
}

std::optional<int> main_direction(const Program& program, std::span<const Access> accesses,
                                  const Sizes& sizes) {
  std::map<int, double> bytes_along;
  for (const Access& access : accesses) {
    if (const std::optional<int> dim = contiguous_dim(program, access))
      bytes_along[*dim] +=
          bytes_reached(program, access, strides_of(program, access, sizes), sizes);
  }
  if (bytes_along.empty()) return std::nullopt;
  return std::ranges::max_element(bytes_along.rbegin(), bytes_along.rend(), {},
                                  [](const auto& entry) { return entry.second; })
      ->first;
}

std::optional<size_t> heaviest_of(const Program& program, std::span<const Access> accesses,
                                  const Sizes& sizes) {
  std::optional<size_t> heaviest;
  double most = 0;
  for (size_t k = 0; k < accesses.size(); ++k) {
    const double bytes =
        bytes_reached(program, accesses[k], strides_of(program, accesses[k], sizes), sizes);
    if (bytes > most) heaviest = k, most = bytes;
  }
  return heaviest;
}

std::vector<int> memory_order(std::span<const Stride> strides) {
  std::vector<int> order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> moving = order;
  std::erase_if(moving, [&](int dim) { return !strides[dim].moves(); });
  std::ranges::stable_sort(moving, std::greater(), [&](int dim) {
    return std::max(strides[dim].step, strides[dim].jump / strides[dim].run);
  });
  for (auto next = moving.begin(); int& dim : order) {
    if (strides[dim].moves()) dim = *next++;
  }
  return order;
}

std::vector<int> memory_order(const Program& program, std::span<const Access> accesses, size_t rank,
                              const Sizes& sizes) {
  std::vector<Stride> heaviest(rank);
  double most = 0;
  for (const Access& access : accesses) {
    std::vector<Stride> strides = strides_of(program, access, sizes);
    const double bytes = bytes_reached(program, access, strides, sizes);
    if (bytes <= most || strides.size() < rank) continue;
    most = bytes;
    heaviest = std::move(strides);
  }
  return memory_order(std::span(heaviest).first(rank));
}

Shape parts_of_last_dim(const Program& program, const Access& access, const Sizes& sizes) {
  const Expr coordinate = axes_of(access.map.domain).back();
  std::set<Expr, ExprOrder> found;
  contains(offset_of(program, access), [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::FloorDiv && atom.operands[0] == coordinate)
      found.insert(atom.operands[1]);
    return false;
  });
  Shape divisors(found.begin(), found.end());
  std::ranges::stable_sort(divisors, std::greater(),
                           [&](const Expr& e) { return sizes.extent(e); });
  Shape parts = {access.map.domain.back()};
  for (const Expr& divisor : divisors) {
    const Expr outer = floor_div(parts.back(), divisor);
    if (outer * divisor != parts.back()) continue;
    parts.back() = outer;
    parts.push_back(divisor);
  }
  return parts;
}

IndexMap with_last_dim_in_parts(const Shape& shape, const Shape& parts) {
  IndexMap map = IndexMap::identity(shape);
  map.domain.pop_back();
  map.domain.insert(map.domain.end(), parts.begin(), parts.end());
  const std::vector<Expr> axes = axes_of(map.domain);
  map.index.back() = flatten_index(std::span(axes).last(parts.size()), parts);
  return map;
}

bool is_column_major(const Program& program, Value matrices) {
  const int rows = static_cast<int>(matrices->shape.size()) - 2;
  const std::vector<Access> reads = reads_behind(matrices);
  const std::optional<size_t> heaviest = heaviest_of(program, reads, Sizes());
  // Several elements may come from each of its own, as packed ones do.
  const std::vector<Stride> strides =
      heaviest ? strides_of(program, reads[*heaviest], Sizes()) : std::vector<Stride>();
  if (heaviest && strides[rows].is_packed()) return true;
  return main_direction(program, reads, Sizes()) == rows;
}

}  // namespace tegula::passes
