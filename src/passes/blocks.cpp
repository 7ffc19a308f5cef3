#include "passes/blocks.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

namespace tegula::passes {

double Blocks::taken(size_t dim) const {
  return std::min(static_cast<double>(blocks_[dim]), kernel_.rows[dim]);
}

void Blocks::widen(size_t dim, double rows) {
  // Powers of two, so that calls of similar sizes arrive at the same kernel.
  const auto block = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::ceil(rows))));
  const int64_t whole = std::max<int64_t>(kernel_.shape[dim].constant().value_or(block), 1);
  blocks_[dim] = std::max(blocks_[dim], std::min(block, whole));
}

void Blocks::lengthen_runs(const Flow& flow, double elements, double widest_source) {
  const size_t rank = blocks_.size();
  const std::vector<double>& inner = kernel_.parts[flow.part].inner;
  std::vector<bool> is_used(flow.strides.size());
  // A reduced dim may be several, of which the outer one is contiguous.
  const Stride last = inner.empty() ? Stride() : flow.strides.back();
  for (double run = last.jump == 1 && last.step > 1 ? inner.back() / last.run : 1;
       run < elements;) {
    size_t dim = 0;
    const auto goes_on = [&](double step) {
      return step >= run &&
             (step == run || (run > 1 && step < std::min(elements, widest_source * run)));
    };
    while (dim < is_used.size() && (is_used[dim] || !goes_on(flow.strides[dim].step))) ++dim;
    if (dim == is_used.size() || flow.strides[dim].is_indexed) return;
    is_used[dim] = true;
    run = flow.strides[dim].step;
    if (dim < rank) widen(dim, std::min(elements / run, kernel_.rows[dim]));
    run *= std::min(dim < rank ? kernel_.rows[dim] : inner[dim - rank], flow.strides[dim].run);
  }
}

void Blocks::fill(double elements) { fill_rows(elements / kernel_.row_elements()); }

void Blocks::fill_steps(double elements) {
  for (const Part& part : kernel_.parts) {
    if (part.recurs) {
      fill_rows(
          std::accumulate(part.inner.begin(), part.inner.end() - 1, elements, std::divides()));
    }
  }
}

void Blocks::fill_rows(double rows) {
  double room = rows;
  for (size_t dim = 0; dim < blocks_.size(); ++dim) room /= taken(dim);
  for (size_t dim = blocks_.size(); dim-- > 0 && room >= 2;) {
    const double before = taken(dim);
    const double most = before * room;
    const bool fits = kernel_.shape[dim].is_constant() && kernel_.rows[dim] <= most;
    widen(dim, fits ? kernel_.rows[dim]
                    : static_cast<double>(std::bit_floor(static_cast<uint64_t>(most))));
    room /= taken(dim) / before;
  }
}

std::optional<size_t> contiguous_row_dim(const KernelFacts& kernel, const Flow& flow) {
  const auto last =
      std::ranges::find_if(flow.strides.rbegin(), flow.strides.rend(), &Stride::is_contiguous);
  const auto dim = static_cast<size_t>(flow.strides.rend() - last) - 1;
  return dim < kernel.rows.size() ? std::optional(dim) : std::nullopt;
}

}  // namespace tegula::passes
