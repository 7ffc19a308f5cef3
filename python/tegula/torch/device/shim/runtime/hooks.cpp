// PyTorch's way to generators, pinned memory and storages.
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "runtime/framework.h"
#include "runtime/gpu.h"
#include "runtime/memory.h"

namespace tegula::device {
namespace {

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex index) const override {
    // Autograd asks before it touches a device's streams, which would open every GPU.
    return index >= 0 && index < kMostDevices && is_in_use(index);
  }

  c10::DeviceIndex deviceCount() const override {
    return static_cast<c10::DeviceIndex>(device_count());
  }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }
  void setCurrentDevice(c10::DeviceIndex index) const override { exchangeDevice(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return std::exchange(current_device(), resolve_index(index));
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex index) const override {
    return default_generator(resolve_index(index));
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return new_generator(resolve_index(index));
  }

  bool isPinnedPtr(const void* address) const override { return find_pinned(address) != nullptr; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
    const Stream& stream = current_stream(storage.device().index());
    c10::DataPtr fresh = allocate(stream, bytes);
    if (storage.data() != nullptr) {
      stream.uses(storage.data_ptr());
      copy_on_device(stream, fresh.get(), storage.data(), std::min(bytes, storage.nbytes()));
    }
    storage.set_data_ptr_noswap(std::move(fresh));
    storage.set_nbytes(bytes);
  }
};

}  // namespace

void register_hooks() { at::RegisterPrivateUse1HooksInterface(new Hooks); }

}  // namespace tegula::device
