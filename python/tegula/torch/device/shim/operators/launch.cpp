#include "operators/launch.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>

namespace tegula::device {
namespace {

/// The memory and the error of one run.
class Run : public api::Caller {  // NOLINT(cppcoreguidelines-virtual-class-destructor)
 public:
  explicit Run(const Stream& stream) : stream_(stream) {}

  bool allocate_output(int position, int /*dtype*/, const int64_t* /*shape*/,
                       const int64_t* /*strides*/, int /*rank*/, void** data) noexcept override {
    *data = outputs[position];
    return true;
  }

  bool allocate_workspace(size_t bytes, void** data) noexcept override {
    return keeping_errors([&] { *data = workspace_.emplace_back(allocate(stream_, bytes)).get(); });
  }

  void release_workspace(void* data) noexcept override {
    workspace_.erase(std::ranges::find(workspace_, data, &c10::DataPtr::get));
  }

  void report(bool is_index_error, const char* message) noexcept override {
    keeping_errors([&] {
      fault = message;
      TORCH_CHECK_INDEX(!is_index_error, message);
      TORCH_CHECK(false, message);
    });
  }

  void raise() const {
    if (error_) std::rethrow_exception(error_);
  }

  /// By position, if they were allocated ahead.
  c10::SmallVector<void*, 4> outputs;
  /// The message of an error that is the plan's own.
  std::optional<std::string> fault;

 protected:
  template <typename Action>
  bool keeping_errors(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      error_ = std::current_exception();
    }
    return !error_;
  }

 private:
  const Stream& stream_;
  c10::SmallVector<c10::DataPtr, 4> workspace_;
  std::exception_ptr error_;
};

/// A run on the caller's thread, which may make tensors.
class AllocatingRun final : public Run {
 public:
  AllocatingRun(const Stream& stream, const Plan& plan)
      : Run(stream), results(plan.is_defined.size(), at::Tensor()), plan_(plan) {
    outputs.resize(plan.is_defined.size());
  }

  bool allocate_output(int position, int dtype, const int64_t* shape, const int64_t* strides,
                       int rank, void** data) noexcept override {
    return keeping_errors([&] {
      // Outputs are the results that are defined.
      size_t result = 0;
      for (int skipped = 0; !plan_.is_defined[result] || skipped++ < position;) ++result;
      at::Tensor made = at::detail::empty_strided_generic(
          c10::IntArrayRef(shape, rank), c10::IntArrayRef(strides, rank), device_allocator(),
          c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), scalar_type_of(dtype));
      *data = outputs[position] = made.mutable_data_ptr();
      results[result] = std::move(made);
    });
  }

  Stack results;

 private:
  const Plan& plan_;
};

}  // namespace

Launch::Launch(Call& call, const Arrays& arrays, const std::vector<Plan>& plans)
    : call_(call), arrays_(arrays), stream_(current_stream(call.device.index())) {
  for (const Plan& plan : plans) {
    plan_ = &plan;
    symbols_.resize_for_overwrite(plan_table->symbol_count(plan.handle));
    if (plan_table->bind(bound())) return;
  }
  plan_ = nullptr;
}

api::Call Launch::bound() {
  return {plan_->handle,
          arrays_.data(),
          arrays_.size(),
          call_.scalars.data(),
          call_.scalars.size(),
          symbols_.data(),
          uses_gpu() ? call_.device.index() : -1,
          stream_.cuda_handle()};
}

bool Launch::gives_shapes_of(const Rehearsal& expected) {
  AllocatingRun run(stream_, *plan_);
  plan_table->allocate_outputs(bound(), run);
  run.raise();
  for (size_t i = 0; i < run.results.size(); ++i) {
    const at::Tensor& result = run.results[i].toTensor();
    if (!result.defined()) continue;
    const at::Tensor& model = expected.results.at(i).toTensor();
    if (expected.has_real_sizes ? result.sizes() != model.sizes() : result.dim() != model.dim())
      return false;
  }
  return true;
}

Stack Launch::run() {
  if (call_.op.is_random) {
    // Drawn only now, so that a call advances the generator once, whether it compiled or not.
    const uint64_t seed = draw_seed(generator_in(call_.arguments), call_.device.index());
    call_.scalars[0] = static_cast<int64_t>(seed);
    TORCH_INTERNAL_ASSERT(plan_table->bind(bound()), "a plan depends on its seed");
  }
  note_call(call_.op.name, plan_->implementation, call_.device, plan_->handle, symbols_);
  AllocatingRun run(stream_, *plan_);
  const Timed timed(stream_);
  if (stream_.has_worker() && plan_table->allocate_outputs(bound(), run)) {
    run.raise();
    for (const at::Tensor* tensor : call_.tensors) stream_.uses(tensor->storage().data_ptr());
    stream_.enqueue([&stream = stream_, call = bound(), arrays = arrays_, symbols = symbols_,
                     outputs = run.outputs]() mutable {
      call.arrays = arrays.data();
      call.symbols = symbols.data();
      Run queued(stream);
      queued.outputs = outputs;
      plan_table->run(call, queued);
      queued.raise();
    });
    return std::move(run.results);
  }
  if (stream_.has_worker()) stream_.synchronize();
  plan_table->run(bound(), run);
  if (run.fault) raise_as_cpu(call_.op, call_.arguments, *run.fault);
  run.raise();
  return std::move(run.results);
}

}  // namespace tegula::device
