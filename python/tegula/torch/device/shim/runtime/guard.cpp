// PyTorch's way to devices, streams and events.
#include <c10/core/AutogradState.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "runtime/framework.h"
#include "runtime/gpu.h"
#include "runtime/streams.h"

namespace tegula::device {
namespace {

/// What PyTorch holds for an event. It may be recorded again while another thread waits for the
/// earlier point, so that point is shared.
class EventHandle {
 public:
  static std::shared_ptr<const Event> point_of(void* handle) {
    return handle == nullptr ? nullptr : static_cast<EventHandle*>(handle)->point.load();
  }

  std::atomic<std::shared_ptr<const Event>> point;
};

/// On host memory, autograd's thread for the device would bring a second team of OpenMP threads,
/// and then both sleep between kernels: on two cores a training step of an MLP took 1.2 (large) to
/// 2 (small) times as long. This acts once in each thread, so that a user can undo it.
void keep_backward_on_this_thread() {
  thread_local bool is_done = false;
  if (is_done || uses_gpu()) return;
  c10::AutogradState& state = c10::AutogradState::get_tls_state();
  is_done = state.get_multithreading_enabled();  // else a scope has it off, and will restore it
  state.set_multithreading_enabled(false);
}

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kDeviceType; }

  c10::Device getDevice() const override { return {kDeviceType, current_device()}; }
  void setDevice(c10::Device device) const override {
    current_device() = resolve_index(device.index());
  }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_device() = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kDeviceType, std::exchange(current_device(), resolve_index(device.index()))};
  }

  c10::DeviceIndex deviceCount() const noexcept override {
    try {
      return static_cast<c10::DeviceIndex>(device_count());
    } catch (const std::exception&) {
      return 1;  // whose first use raises the error again
    }
  }

  c10::DeviceCapability getDeviceCapability(c10::Device device) const override {
    resolve_index(device.index());
    c10::DeviceCapability capability;
    capability.capability_data.capability_bits = 0;
    auto& types = capability.capability_data.supported_scalar_types;
    types.has_Bool = types.has_Byte = types.has_Char = types.has_Short = 1;
    types.has_Int = types.has_Long = types.has_UInt16 = types.has_UInt32 = types.has_UInt64 = 1;
    types.has_Half = types.has_BFloat16 = types.has_Float = types.has_Double = 1;
    types.has_Float8_e4m3fn = types.has_Float8_e5m2 = 1;
    return capability;
  }

  c10::Stream getStream(c10::Device device) const override {
    keep_backward_on_this_thread();  // autograd asks for the stream as it records an operator
    return current_stream(device.index()).id();
  }
  c10::Stream getDefaultStream(c10::Device device) const override {
    return default_stream(device.index()).id();
  }
  c10::Stream getStreamFromGlobalPool(c10::Device device, bool is_urgent) const override {
    return pooled_stream(device.index(), is_urgent).id();
  }
  c10::Stream getNewStream(c10::Device device, int priority) const override {
    return pooled_stream(device.index(), priority < 0).id();
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = getStream(stream.device());
    make_current(stream_of(stream));
    return before;
  }
  void* getStreamNativeHandle(c10::Stream stream) const override {
    return stream_of(stream).cuda_handle();
  }
  bool queryStream(const c10::Stream& stream) const override { return stream_of(stream).is_idle(); }
  void synchronizeStream(const c10::Stream& stream) const override {
    stream_of(stream).synchronize();
  }
  // NOLINTNEXTLINE(modernize-use-override): older releases of PyTorch do not have it
  void waitStream(const c10::Stream& waiting, const c10::Stream& awaited) const {
    order_streams(stream_of(awaited), stream_of(waiting));
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    wait_for_device(resolve_index(index));
    raise_deferred(resolve_index(index));
  }
  void recordDataPtrOnStream(const c10::DataPtr& memory, const c10::Stream& stream) const override {
    stream_of(stream).uses(memory);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex index,
              c10::EventFlag flag) const override {
    TORCH_CHECK(index == -1 || index == stream.device_index(), "an event of tegula:", int{index},
                " cannot be recorded on a stream of ", stream.device());
    const bool is_timed = (static_cast<int>(flag) & 1) != 0;  // whose name varies by release
    auto point = std::make_shared<const Event>(stream_of(stream), is_timed);
    if (*event == nullptr) *event = new EventHandle;
    static_cast<EventHandle*>(*event)->point = std::move(point);
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<EventHandle*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    if (const auto point = EventHandle::point_of(event)) point->precede(stream_of(stream));
  }
  bool queryEvent(void* event) const override {
    const auto point = EventHandle::point_of(event);
    return point == nullptr || point->has_passed();
  }
  void synchronizeEvent(void* event) const override {
    if (const auto point = EventHandle::point_of(event)) {
      point->wait();
      raise_deferred(point->device_index());
    }
  }
  double elapsedTime(void* first, void* second, c10::DeviceIndex /*index*/) const override {
    const auto start = EventHandle::point_of(first), end = EventHandle::point_of(second);
    TORCH_CHECK(start && end, "both events must be recorded before the time between them is read");
    return start->milliseconds_until(*end);
  }
};

}  // namespace

void register_guard() { c10::impl::registerDeviceGuard(kDeviceType, new Guard); }

}  // namespace tegula::device
