#include "operators/blocked.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorGeometry.h>
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>
#include <set>

#include "operators/kernel.h"

namespace tegula::device {
namespace {

/// A batch of matrices, stored as [batch, column block, padded row, column in the block].
struct Blocks {
  Blocks(c10::IntArrayRef sizes, at::ScalarType type)
      : dtype(type),
        rows(sizes.empty() ? 1 : sizes[sizes.size() - std::min<size_t>(sizes.size(), 2)]),
        columns(sizes.size() < 2 ? 1 : sizes.back()),
        batch(c10::multiply_integers(sizes.slice(0, std::max<size_t>(sizes.size(), 2) - 2))),
        width(c10::elementSize(type) == 1 ? 32 : 16),
        padded_rows((rows + 15) / 16 * 16),
        column_blocks((columns + width - 1) / width) {}

  bool operator==(const Blocks&) const = default;

  size_t bytes() const {
    return batch * column_blocks * padded_rows * width * c10::elementSize(dtype);
  }

  at::ScalarType dtype;
  int64_t rows;
  int64_t columns;
  int64_t batch;
  int64_t width;
  int64_t padded_rows;
  int64_t column_blocks;
};

/// Of the batch, the rows and the columns: the first index, and the one past the last. The first
/// column is that of a block.
struct Box {
  std::array<int64_t, 3> first, end;
};

Box whole(const Blocks& blocks) { return {{}, {blocks.batch, blocks.rows, blocks.columns}}; }

/// Where an element would be if the storage were row-major.
int64_t plain_offset(const Blocks& blocks, const std::array<int64_t, 3>& index) {
  return (index[0] * blocks.rows + index[1]) * blocks.columns + index[2];
}

/// The smallest around a view. Nothing if the view is not one of the storage's own elements.
std::optional<Box> box_around(const Blocks& blocks, const at::Tensor& view) {
  const int64_t end = byte_span(view).second / view.element_size();
  if (view.itemsize() != c10::elementSize(blocks.dtype) ||
      end > plain_offset(blocks, {blocks.batch, 0, 0}))
    return std::nullopt;
  if (end == 0) return Box{};
  const auto index_of = [&](int64_t offset) {
    return std::array{offset / blocks.columns / blocks.rows, offset / blocks.columns % blocks.rows,
                      offset % blocks.columns};
  };
  Box box{index_of(view.storage_offset()), index_of(view.storage_offset())};
  for (int64_t dim = 0; dim < view.dim(); ++dim) {
    for (size_t k = 0; k < 3; ++k)
      box.end[k] += (view.size(dim) - 1) * index_of(view.stride(dim))[k];
  }
  // An index that runs over its extent may be anything, and carries into the one before.
  for (size_t k = 2; k > 0; --k) {
    const int64_t extent = whole(blocks).end[k];
    box.end[k - 1] += box.end[k] / extent;
    if (box.end[k] >= extent) box.first[k] = 0, box.end[k] = extent - 1;
  }
  for (int64_t& last : box.end) ++last;
  box.first[2] -= box.first[2] % blocks.width;
  return box;
}

/// While there are none, a call need not look at its storages.
std::atomic<int64_t> blocked_storage_count = 0;
/// Set while this thread converts, and so sees blocked storage as the bytes that it holds.
thread_local bool is_converting = false;

struct BlockedStorage;
std::mutex blocked_storages_mutex;
auto& blocked_storages = *new std::set<BlockedStorage*>;

struct BlockedStorage final : c10::StorageImpl {
  BlockedStorage(const Blocks& layout, c10::DataPtr memory)
      : StorageImpl(use_byte_size_t(), static_cast<int64_t>(layout.bytes()), std::move(memory),
                    device_allocator(), true),
        blocks(layout) {
    const std::lock_guard lock(blocked_storages_mutex);
    blocked_storages.insert(this);
    ++blocked_storage_count;
  }
  ~BlockedStorage() override {
    const std::lock_guard lock(blocked_storages_mutex);
    blocked_storages.erase(this);
    --blocked_storage_count;
  }

  /// Nothing once it has been made row-major.
  std::optional<Blocks> blocks;
};

BlockedStorage* blocked_storage_of(const at::Tensor& tensor) {
  if (blocked_storage_count.load(std::memory_order_relaxed) == 0 || is_converting) return nullptr;
  if (!is_on_device(tensor) || !tensor.has_storage()) return nullptr;
  auto* storage = dynamic_cast<BlockedStorage*>(tensor.storage().unsafeGetStorageImpl());
  // Pickling reads through a storage that only borrows the address.
  if (tensor.storage().allocator() == nullptr && tensor.storage().nbytes() > 0) {
    const std::lock_guard lock(blocked_storages_mutex);
    const auto owner =
        std::ranges::find(blocked_storages, tensor.storage().data(), &BlockedStorage::data);
    storage = owner == blocked_storages.end() ? nullptr : *owner;
  }
  return storage != nullptr && storage->blocks ? storage : nullptr;
}

/// Copies a box between a blocked storage and a row-major one, which lacks the first `skipped`
/// elements.
void convert(const Blocks& blocks, const Box& box, const c10::Storage& blocked,
             const c10::Storage& plain, int64_t skipped, bool to_plain) {
  const BelowAutograd below_autograd;
  is_converting = true;
  const auto finish = c10::make_scope_exit([] { is_converting = false; });
  const int64_t block = blocks.padded_rows * blocks.width;
  const int64_t matrix = blocks.column_blocks * block;
  const auto copy_blocks = [&](int64_t column, int64_t count, int64_t width) {
    const c10::DimVector shape = {box.end[0] - box.first[0], count, box.end[1] - box.first[1],
                                  width};
    if (c10::multiply_integers(shape) == 0) return;
    const auto view_of = [&](const c10::Storage& storage, c10::IntArrayRef strides,
                             int64_t offset) {
      return dense_on(storage, c10::scalarTypeToTypeMeta(blocks.dtype), {0})
          .as_strided(shape, strides, offset);
    };
    const at::Tensor in_blocks = view_of(
        blocked, {matrix, block, blocks.width, 1},
        box.first[0] * matrix + column / blocks.width * block + box.first[1] * blocks.width);
    const at::Tensor in_rows =
        view_of(plain, {blocks.rows * blocks.columns, blocks.width, blocks.columns, 1},
                plain_offset(blocks, {box.first[0], box.first[1], column}) - skipped);
    to_plain ? in_rows.copy_(in_blocks) : in_blocks.copy_(in_rows);
  };
  const int64_t columns = box.end[2] - box.first[2];
  const int64_t ragged = columns % blocks.width;
  copy_blocks(box.first[2], columns / blocks.width, blocks.width);
  copy_blocks(box.end[2] - ragged, 1, ragged);
}

c10::Storage zeroed(c10::Storage storage) {
  const BelowAutograd below_autograd;
  const bool was_converting = std::exchange(is_converting, true);
  const auto finish = c10::make_scope_exit([&] { is_converting = was_converting; });
  bytes_of(storage).zero_();
  return storage;
}

/// With its last two entries exchanged.
c10::DimVector turned(c10::IntArrayRef entries) {
  c10::DimVector copy(entries);
  std::swap(copy[copy.size() - 2], copy.back());
  return copy;
}

}  // namespace

bool is_any_blocked() { return blocked_storage_count.load(std::memory_order_relaxed) > 0; }

bool is_blocked(const at::Tensor& tensor) { return blocked_storage_of(tensor) != nullptr; }

bool has_blocked_storage(Arguments arguments) {
  if (blocked_storage_count.load(std::memory_order_relaxed) == 0) return false;
  bool found = false;
  for (const c10::IValue& argument : arguments)
    for_each_tensor(argument, [&](const at::Tensor& tensor) { found |= is_blocked(tensor); });
  return found;
}

at::Tensor to_blocked(const at::Tensor& tensor) {
  const BelowAutograd below_autograd;
  const c10::DeviceGuard guard(tensor.device());
  const Blocks blocks(tensor.sizes(), tensor.scalar_type());
  const at::Tensor plain = tensor.new_empty(tensor.sizes()).copy_(tensor);
  const c10::Storage storage = zeroed(c10::Storage(
      c10::make_intrusive<BlockedStorage>(blocks, device_allocator()->allocate(blocks.bytes()))));
  convert(blocks, whole(blocks), storage, plain.storage(), 0, /*to_plain=*/false);
  return view_into(storage, 0, plain);
}

Extent extent_of(const at::Tensor& tensor) {
  const BlockedStorage* const storage = blocked_storage_of(tensor);
  if (storage == nullptr) return Extent::Plain;
  const bool has_room = tensor.dim() >= 2 && tensor.dim() + 2 <= api::kMostDims;
  if (!has_room || tensor.numel() == 0 || tensor.storage_offset() != 0) return Extent::Part;
  const auto covers = [&](c10::IntArrayRef sizes, c10::IntArrayRef strides) {
    return Blocks(sizes, tensor.scalar_type()) == *storage->blocks &&
           at::geometry_is_contiguous(sizes, strides);
  };
  if (covers(tensor.sizes(), tensor.strides())) return Extent::Whole;
  return covers(turned(tensor.sizes()), turned(tensor.strides())) ? Extent::Transposed
                                                                  : Extent::Part;
}

at::Tensor blocks_of(const at::Tensor& tensor) {
  const Blocks& blocks = *blocked_storage_of(tensor)->blocks;
  c10::DimVector sizes(tensor.sizes().slice(0, tensor.dim() - 2));
  sizes.append({blocks.column_blocks, blocks.padded_rows / 16, 16, blocks.width});
  return dense_on(tensor.storage(), tensor.dtype(), sizes);
}

at::Tensor from_blocks(const at::Tensor& blocks, c10::IntArrayRef sizes) {
  c10::DataPtr memory = blocks.storage().set_data_ptr({nullptr, blocks.device()});
  const Blocks layout(sizes, blocks.scalar_type());
  return dense_on(c10::Storage(c10::make_intrusive<BlockedStorage>(layout, std::move(memory))),
                  blocks.dtype(), sizes);
}

bool can_read_blocks(const Operator& op, Arguments arguments) {
  // The functional form decides, and then the copy of its results.
  if (op.form == Form::Out) return true;
  if (!op.collapses && !(op.is_product && op.form == Form::Plain)) return false;
  c10::SmallVector<const at::Tensor*, 4> tensors;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !is_on_device(argument.toTensor())) continue;
    if (extent_of(argument.toTensor()) == Extent::Part) return false;
    tensors.push_back(&argument.toTensor());
  }
  if (op.is_product) return true;
  const at::Tensor& first = *tensors.front();
  return extent_of(first) != Extent::Transposed &&
         std::ranges::all_of(tensors, [&](const at::Tensor* each) {
           return at::is_expandable_to(each->sizes(), first.sizes());
         });
}

void unblock_storage(const at::Tensor& tensor) {
  BlockedStorage* const storage = blocked_storage_of(tensor);
  if (storage == nullptr) return;
  const BelowAutograd below_autograd;
  const at::Tensor bytes = bytes_of(tensor.storage());
  Stack all = {bytes};
  const at::Tensor plain = PlainCopies(all)(bytes);
  storage->blocks.reset();
  bytes.copy_(plain);
}

PlainCopies::PlainCopies(Arguments arguments) {
  std::vector<at::Tensor> views;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor) {
      if (is_blocked(tensor)) views.push_back(tensor);
    });
  }
  for (const at::Tensor& view : views) {
    const Blocks& blocks = *blocked_storage_of(view)->blocks;
    Part& part = parts_[blocked_storage_of(view)];
    const std::optional<Box> box = box_around(blocks, view);
    // Saving a tensor reads all of its storage, padding included.
    part.shows_padding |= !box;
    if (!box || view.numel() == 0) continue;
    const auto [batch, rows, columns] = box->end;
    part.first = std::min(part.first, plain_offset(blocks, box->first));
    part.end = std::max(part.end, plain_offset(blocks, {batch - 1, rows - 1, columns}));
  }
  for (const at::Tensor& view : views) {
    const Blocks& blocks = *blocked_storage_of(view)->blocks;
    Part& part = parts_[blocked_storage_of(view)];
    const c10::DeviceGuard guard(view.device());
    if (!part.copy) {
      part.first = part.shows_padding ? 0 : std::min(part.first, part.end);
      const size_t bytes = part.shows_padding
                               ? blocks.bytes()
                               : (part.end - part.first) * c10::elementSize(blocks.dtype);
      part.copy = {c10::Storage::use_byte_size_t(), static_cast<int64_t>(bytes), device_allocator(),
                   true};
      if (part.shows_padding) zeroed(part.copy);
    }
    convert(blocks, box_around(blocks, view).value_or(whole(blocks)), view.storage(), part.copy,
            part.first, /*to_plain=*/true);
  }
}

at::Tensor PlainCopies::operator()(const at::Tensor& tensor) const {
  const BlockedStorage* const storage = blocked_storage_of(tensor);
  if (storage == nullptr) return tensor;
  const Part& part = parts_.at(storage);
  return view_into(part.copy, tensor.numel() == 0 ? 0 : tensor.storage_offset() - part.first,
                   tensor);
}

Stack PlainCopies::of(Arguments arguments) const {
  Stack plain;
  for (const c10::IValue& argument : arguments) plain.push_back(map_tensors(argument, *this));
  return plain;
}

void PlainCopies::write_back(const at::Tensor& tensor) const {
  const BlockedStorage* const storage = blocked_storage_of(tensor);
  if (storage == nullptr) return;
  const Blocks& blocks = *storage->blocks;
  const Part& part = parts_.at(storage);
  convert(blocks, box_around(blocks, tensor).value_or(whole(blocks)), tensor.storage(), part.copy,
          part.first, /*to_plain=*/false);
}

void resize_blocked(const at::Tensor& tensor, c10::IntArrayRef sizes) {
  if (at::native::resize_output_check(tensor, sizes))
    tensor.set_(to_blocked(tensor.new_empty(sizes)));
}

Stack run_unblocked(const Operator& op, Arguments arguments) {
  const PlainCopies copies(arguments);
  Stack plain = copies.of(arguments);
  Stack results = run_operator(op, plain);

  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!op.writes(i) && !op.hides_writes) continue;
    const bool is_lone = arguments[i].isTensor() && is_blocked(arguments[i].toTensor());
    if (is_lone && plain[i].toTensor().sizes() != arguments[i].toTensor().sizes()) {
      const BelowAutograd below_autograd;
      arguments[i].toTensor().set_(to_blocked(plain[i].toTensor()));
    } else {
      for_each_tensor(arguments[i], [&](const at::Tensor& tensor) { copies.write_back(tensor); });
    }
    for (c10::IValue& result : results) {
      if (is_lone && result.is(plain[i])) result = arguments[i];
    }
  }
  const auto first = std::ranges::find_if(arguments, [](const c10::IValue& argument) {
    return argument.isTensor() && is_on_device(argument.toTensor());
  });
  if (op.is_elementwise && op.form == Form::Plain && is_blocked(first->toTensor()))
    results.front() = to_blocked(results.front().toTensor());
  return results;
}

}  // namespace tegula::device
