#include "runtime/array_copies.h"

#include <algorithm>

#include "runtime/devices.h"

namespace tegula {
namespace {

/// No kernel chooses its path by a coarser alignment.
constexpr uintptr_t kAlignmentBytes = 64;

}  // namespace

ArrayCopies::ArrayCopies(const ir::Signature& signature, std::span<const ir::ArrayView> arrays,
                         Device device, Stream stream)
    : signature_(signature),
      originals_(arrays),
      stream_(stream),
      copies_(arrays.begin(), arrays.end()) {
  std::vector<size_t> order;
  for (size_t i = 0; i < arrays.size(); ++i) {
    copies_[i].device = device;
    if (!arrays[i].is_empty()) order.push_back(i);
  }
  std::ranges::sort(order, {}, [&](size_t i) { return arrays[i].byte_range().first; });
  for (size_t first = 0, last = 0; first < order.size(); first = last) {
    auto [low, high] = arrays[order[first]].byte_range();
    bool needed = arrays[order[first]].device != device;
    for (; last < order.size() && arrays[order[last]].byte_range().first < high; ++last) {
      high = std::max(high, arrays[order[last]].byte_range().second);
      needed = needed || signature.arrays[order[last]].written;
    }
    if (!needed) continue;
    const size_t padding = reinterpret_cast<uintptr_t>(low) % kAlignmentBytes;
    blocks_.push_back(allocate_shared({device, stream.handle}, padding + (high - low)));
    char* copy = static_cast<char*>(blocks_.back().get()) + padding;
    copy_bytes(stream, copy, low, high - low);
    for (size_t k = first; k < last; ++k)
      copies_[order[k]].data = copy + (static_cast<const char*>(arrays[order[k]].data) - low);
  }
}

void ArrayCopies::write_back() const {
  for (size_t i = 0; i < copies_.size(); ++i) {
    if (!signature_.arrays[i].written) continue;
    const auto [low, high] = copies_[i].byte_range();
    copy_bytes(stream_, const_cast<char*>(originals_[i].byte_range().first), low, high - low);
  }
}

}  // namespace tegula
