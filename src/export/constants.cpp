#include "export/constants.h"

#include <algorithm>
#include <map>

#include "cuda/device.h"
#include "resources/allocator.h"
#include "runtime/devices.h"
#include "support/fail.h"
#include "tegula/runtime.h"

namespace tegula {
namespace {

/// What a GPU's wide loads and its libraries want.
constexpr size_t kAlignmentBytes = 256;
constexpr size_t kZeroBytes = size_t{1} << 20;

size_t bytes_of(const ir::ArrayView& view) {
  return byte_count(view.dtype, std::span(view.shape).first(view.rank));
}

/// Gives the offset of room for the array, and moves `end` past it.
size_t reserve(size_t& end, const ir::ArrayView& view) {
  const size_t offset = end, bytes = bytes_of(view);
  if (__builtin_add_overflow(end, bytes + (-bytes % kAlignmentBytes), &end))
    fail(ErrorKind::Memory, "its constants do not fit an address space");
  return offset;
}

}  // namespace

std::vector<int64_t> stored_shape(const ir::ArrayView& view, const ir::DimOrder& order) {
  std::vector<int64_t> shape(view.rank);
  for (int place = 0; place < view.rank; ++place)
    shape[place] = view.shape.at(ir::dim_at(order, place));
  return shape;
}

Constants::Constants(const manifest::Contents& contents) {
  std::map<std::pair<size_t, std::string>, size_t> first_items;
  for (const manifest::Constant& constant : contents.constants) {
    const ir::Signature::Array& array = contents.signature.arrays[constant.tensor];
    Item item{{.dtype = array.dtype,
               .rank = static_cast<int>(constant.shape.size()),
               .packing = array.packing},
              constant.stored,
              array.written,
              array.order};
    std::ranges::copy(constant.shape, item.view.shape.begin());
    bytes_of(item.view);  // refuses sizes whose strides would overflow
    ir::fill_dense_strides(constant.shape, array.order, item.view.strides.data());
    if (item.stored) {
      const auto [first, is_first] =
          first_items.try_emplace({item.stored->file, item.stored->key}, items_.size());
      item.repeats = !is_first;
      if (item.repeats && bytes_of(items_[first->second].view) != bytes_of(item.view))
        fail(ErrorKind::File, "two constants of different sizes have the key ", item.stored->key);
      item.offset = item.stored_offset =
          is_first ? reserve(stored_bytes_, item.view) : items_[first->second].stored_offset;
    }
    items_.push_back(std::move(item));
  }
  bytes_ = stored_bytes_;
  for (Item& item : items_) {
    if (item.needs_own_memory()) item.offset = reserve(bytes_, item.view);
  }
  block_ = allocate_shared({}, contents.machine_code.for_gpu ? stored_bytes_ : bytes_);
}

Constants::~Constants() {
  // Kernels on any stream may still read them. A fault of theirs stays for the next call.
  if (device_ && device_->is_cuda()) cuda::wait_quietly(*device_);
  block_.reset();
  drop_idle_host_blocks();
}

std::vector<Weight> Constants::weights_in(size_t file) const {
  std::vector<Weight> weights;
  for (const Item& item : items_) {
    if (!item.stored || item.stored->file != file || item.repeats) continue;
    weights.push_back({item.stored->key, item.view.dtype, stored_shape(item.view, item.order),
                       at(item.stored_offset)});
  }
  return weights;
}

Constants::Sources Constants::sources() {
  const std::lock_guard lock(placing_);
  Sources sources{.memory = block_};
  for (const Item& item : items_) {
    ConstantSource& source =
        sources.list.emplace_back(item.stored ? item.stored->key : "", item.view);
    source.view.data = at(item.stored_offset);
    source.view.device = device_.value_or(Device());
  }
  return sources;
}

void Constants::append_to(std::vector<ir::ArrayView>& arrays, Device device, PlanUse use) {
  const std::lock_guard lock(placing_);
  if (use == PlanUse::Run) place_on(device);
  arrays.reserve(arrays.size() + items_.size());
  for (const Item& item : items_) {
    ir::ArrayView& view = arrays.emplace_back(item.view);
    // A preview reads nothing, so it needs only addresses that overlap no others.
    const uintptr_t start =
        use == PlanUse::Run ? reinterpret_cast<uintptr_t>(at(0)) : uintptr_t{1} << 62;
    view.data = reinterpret_cast<void*>(start + item.offset);  // NOLINT(performance-no-int-to-ptr)
    view.device = device;
  }
}

void Constants::place_on(Device device) {
  if (device_ && device != *device_) {
    fail(ErrorKind::Value, "[Plan] its weights and state are on ", *device_,
         ", but the arguments are on ", device, ". Load the export once for each GPU");
  }
  if (device_) return;
  std::shared_ptr<void> block = block_;
  if (device.is_cuda()) {
    block = allocate_shared({device}, bytes_);
    copy_bytes({device}, block.get(), block_.get(), stored_bytes_);
  }
  write_initial_state(static_cast<char*>(block.get()), device);
  block_ = std::move(block);
  device_ = device;
  if (device.is_cuda()) drop_idle_host_blocks();
}

void Constants::write_initial_state(char* block, Device device) const {
  const std::vector<char> zeros(kZeroBytes);
  for (const Item& item : items_) {
    if (!item.needs_own_memory()) continue;
    const size_t bytes = bytes_of(item.view);
    for (size_t done = 0; done < bytes; done += kZeroBytes) {
      copy_bytes({device}, block + item.offset + done,
                 item.stored ? block + item.stored_offset + done : zeros.data(),
                 std::min(kZeroBytes, bytes - done));
    }
  }
}

std::unique_lock<std::mutex> take_turn(Constants* constants) {
  const bool has_state =
      constants != nullptr && std::ranges::any_of(constants->items_, &Constants::Item::is_written);
  return has_state ? std::unique_lock(constants->turn_) : std::unique_lock<std::mutex>();
}

void Constants::reset_state() {
  const std::scoped_lock lock(turn_, placing_);
  if (!device_) return;
  if (device_->is_cuda()) synchronize();
  write_initial_state(at(0), *device_);
}

std::vector<ir::ArrayView> bind_with_constants(const Variant& plan, Constants* constants,
                                               const ArgumentKinds& expected,
                                               const ArgumentKinds& given, ir::Arguments arguments,
                                               Symbols& symbols, PlanUse use) {
  require_plan_argument_kinds(plan, expected, given, arguments.device(), use);
  std::vector<ir::ArrayView> arrays(arguments.arrays.begin(), arguments.arrays.end());
  if (constants != nullptr) constants->append_to(arrays, arguments.device(), use);
  const ArgumentKinds kinds =
      given + ArgumentKinds(arrays.size() - arguments.arrays.size(), kTensorLetter);
  arguments.arrays = arrays;
  bind_plan_call(plan, kinds, kinds, arguments, symbols, use);
  return arrays;
}

}  // namespace tegula
