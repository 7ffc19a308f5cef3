#include "runtime/gpu.h"
#include "runtime/streams.h"

namespace tegula::device {

Event::Event(const Stream& stream, bool is_timed) : stream_(stream) {
  if (uses_gpu()) {
    constexpr unsigned kDisableTiming = 2;  // from cuda.h
    on_gpu(device_index(), "record an event", [&] {
      int status = driver::create_event(&cuda_handle_, is_timed ? 0 : kDisableTiming);
      if (status != 0) return status;
      status = driver::record_event(cuda_handle_, stream.cuda_handle());
      if (status != 0) driver::destroy_event(cuda_handle_);
      return status;
    });
    return;
  }
  if (is_timed) {
    time_ = std::make_shared<Clock::time_point>();
    stream.enqueue([time = time_] { *time = Clock::now(); });
  }
  if (stream.has_worker()) ticket_ = stream.worker_->now();
}

Event::~Event() {
  if (cuda_handle_ == nullptr) return;
  // This fails only in a forked child or at exit, where there is nothing to free.
  const auto destroy = [](const void* self) {
    return driver::destroy_event(static_cast<const Event*>(self)->cuda_handle_);
  };
  gpu_api->call(device_index(), "destroy an event", destroy, this);
}

bool Event::has_passed() const {
  if (cuda_handle_ == nullptr) return !stream_.has_worker() || stream_.worker_->has_passed(ticket_);
  int status = 0;
  on_gpu(device_index(), "query an event", [&] {
    status = driver::query_event(cuda_handle_);
    return status == kCudaNotReady ? 0 : status;
  });
  return status == 0;
}

void Event::wait() const {
  if (stream_.has_worker()) stream_.worker_->wait(ticket_);
  if (cuda_handle_ == nullptr) return;
  on_gpu(device_index(), "wait for an event",
         [&] { return driver::synchronize_event(cuda_handle_); });
}

void Event::precede(const Stream& stream) const {
  if (cuda_handle_ != nullptr) {
    on_gpu(stream.device_index(), "order two streams",
           [&] { return driver::stream_wait_event(stream.cuda_handle(), cuda_handle_, 0); });
  } else if (!has_passed()) {
    stream.enqueue([worker = stream_.worker_, ticket = ticket_] { worker->wait(ticket); });
  }
}

double Event::milliseconds_until(const Event& later) const {
  TORCH_CHECK(has_passed() && later.has_passed(),
              "both events must have completed before the time between them is read");
  if (cuda_handle_ == nullptr) {
    TORCH_CHECK(time_ && later.time_, "both events must be made with enable_timing=True");
    return std::chrono::duration<double, std::milli>(*later.time_ - *time_).count();
  }
  float milliseconds = 0;
  on_gpu(device_index(), "time two events",
         [&] { return driver::elapsed_time(&milliseconds, cuda_handle_, later.cuda_handle_); });
  return milliseconds;
}

}  // namespace tegula::device
