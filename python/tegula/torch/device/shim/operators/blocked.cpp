#include "operators/blocked.h"

#include <ATen/ExpandUtils.h>
#include <ATen/TensorGeometry.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/accumulate.h>

#include <algorithm>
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

/// Copies the elements between a blocked storage and a row-major one, and leaves the padding alone.
void convert(const Blocks& blocks, const c10::Storage& blocked, const c10::Storage& plain,
             bool to_plain) {
  if (blocks.bytes() == 0) return;
  const BelowAutograd below_autograd;
  is_converting = true;
  const auto finish = c10::make_scope_exit([] { is_converting = false; });
  const int64_t block = blocks.padded_rows * blocks.width;
  const auto copy_blocks = [&](int64_t first, int64_t count, int64_t width) {
    if (count * width == 0) return;
    const c10::DimVector shape = {blocks.batch, count, blocks.rows, width};
    const at::Tensor in_blocks =
        bytes_of(blocked)
            .view(blocks.dtype)
            .as_strided(shape, {blocks.column_blocks * block, block, blocks.width, 1},
                        first * block);
    const at::Tensor in_rows =
        bytes_of(plain)
            .view(blocks.dtype)
            .as_strided(shape, {blocks.rows * blocks.columns, blocks.width, blocks.columns, 1},
                        first * blocks.width);
    to_plain ? in_rows.copy_(in_blocks) : in_blocks.copy_(in_rows);
  };
  const int64_t whole = blocks.columns / blocks.width;
  copy_blocks(0, whole, blocks.width);
  copy_blocks(whole, 1, blocks.columns % blocks.width);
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
  convert(blocks, storage, plain.storage(), /*to_plain=*/false);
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
  const bool is_product = op.rehearsal == Rehearsal::Small && !op.collapses;
  if (op.collapses ? op.form == Form::Out : !is_product || op.form != Form::Plain) return false;
  c10::SmallVector<const at::Tensor*, 4> tensors;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !is_on_device(argument.toTensor())) continue;
    if (extent_of(argument.toTensor()) == Extent::Part) return false;
    tensors.push_back(&argument.toTensor());
  }
  if (is_product) {
    // A sum that runs across the blocks takes as long as converting them, or longer.
    return tensors.size() >= 2 && extent_of(*tensors[tensors.size() - 2]) != Extent::Whole &&
           extent_of(*tensors.back()) != Extent::Transposed;
  }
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
  const at::Tensor plain = PlainCopies()(bytes_of(tensor.storage()));
  storage->blocks.reset();
  bytes_of(tensor.storage()).copy_(plain);
}

at::Tensor PlainCopies::operator()(const at::Tensor& tensor) const {
  const BlockedStorage* const storage = blocked_storage_of(tensor);
  if (storage == nullptr) return tensor;
  c10::Storage& copy = copies_[storage];
  if (!copy) {
    const c10::DeviceGuard guard(tensor.device());
    // As large as the original, since saving a tensor reads all of its storage.
    copy =
        zeroed({c10::Storage::use_byte_size_t(), storage->sym_nbytes(), device_allocator(), true});
    convert(*storage->blocks, tensor.storage(), copy, /*to_plain=*/true);
  }
  return view_into(copy, tensor.storage_offset(), tensor);
}

Stack PlainCopies::of(Arguments arguments) const {
  Stack plain;
  for (const c10::IValue& argument : arguments) plain.push_back(map_tensors(argument, *this));
  return plain;
}

void PlainCopies::write_back(const at::Tensor& tensor) const {
  if (const BlockedStorage* const storage = blocked_storage_of(tensor))
    convert(*storage->blocks, tensor.storage(), copies_.at(storage), /*to_plain=*/false);
}

Stack run_unblocked(const Operator& op, Arguments arguments) {
  const PlainCopies copies;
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
