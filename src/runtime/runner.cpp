#include "runtime/runner.h"

#include <utility>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "resources/stats.h"
#include "runtime/messages.h"
#include "runtime/recorder.h"

namespace tegula {
namespace {

/// Many brief launches add up to a long time, for which the caller's lock must not be held.
constexpr int kMostBriefLaunches = 4;

/// One call. Memory that is still held at its end, because a step failed, is released.
class Runner {
 public:
  Runner(const Executable& executable, const ArrayLists& arrays, int64_t* symbols, Host& host,
         const CallSettings& settings, const WorkspacePlan& plan, void* block)
      : executable_(executable),
        script_(executable.script()),
        symbols_(symbols),
        host_(host),
        settings_(settings),
        plan_(plan),
        block_(static_cast<char*>(block)),
        slots_(script_.slot_count),
        unallocated_(script_.slot_count) {
    std::ranges::fill(slots_.span(), nullptr);
    std::ranges::fill(unallocated_.span(), nullptr);
    void** const next =
        std::ranges::transform(arrays.first, slots_.data(), &ir::ArrayView::data).out;
    std::ranges::transform(arrays.rest, next, &ir::ArrayView::data);
    set_usable({0, plan_.bytes}, false);
  }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() {
    for (int slot = script_.first_temporary; slot < script_.slot_count; ++slot) release(slot);
    set_usable({0, plan_.bytes}, true);
  }

  void run(std::span<const Step> steps) {
    for (const Step& step : steps) std::visit(*this, step.action);
  }

  /// The whole script, of which no output has a size from data.
  void run_or_replay(Replays& replays) {
    const auto rest = std::ranges::find_if(script_.steps, [&](const Step& step) {
      const auto* allocate = std::get_if<step::Allocate>(&step.action);
      return allocate == nullptr || allocate->slot >= script_.first_temporary;
    });
    run({script_.steps.begin(), rest});
    SmallBuffer<void*, 256> addresses;
    for (void* const address : slots_.span().first(script_.first_temporary))
      addresses.append() = address;
    addresses.append() = block_;
    replays.run(symbols_, addresses.span(), host_, settings_, [&](codegen::Graph* graph) {
      graph_ = graph;
      outcome_ = {0, true};
      run({rest, script_.steps.end()});
      return outcome_;
    });
  }

  void operator()(const step::Allocate& step) {
    if (step.slot < script_.first_temporary) {
      const Sizes shape(step, symbols_);
      outcome_.is_plain = false;
      slots_[step.slot] = host_.allocate_output(step.slot - script_.first_output, step.dtype,
                                                shape.span(), step.order);
    } else if (const WorkspacePlan::Place place = plan_.place_of(step.slot); place.bytes > 0) {
      slots_[step.slot] = block_ + place.offset;
      set_usable(place, true);
    } else {
      unallocated_[step.slot] = &step;
    }
  }

  void operator()(const step::Release& step) { release(step.slot); }

  void operator()(const step::Launch& step) {
    const codegen::KernelCode& code = script_.kernels[step.kernel];
    const codegen::Kernel& kernel = executable_.kernel(step.kernel);
    EvaluatedLaunch evaluated(executable_, step.kernel, symbols_, settings_);
    codegen::Launch& launch = evaluated.launch;
    if (launch.iterations <= 0) return;
    for (size_t i = 0; i < code.buffers.size(); ++i)
      evaluated.buffers[i] = address_of(code.buffers[i]);
    std::optional<MessageLog> log;
    if (code.log_parameter && !host_.is_quiet())
      evaluated.parameters[*code.log_parameter] = log.emplace(host_).address();
    const Scratch scratch(*this, WorkspacePlan::kernel_user(script_, step.kernel),
                          launch.scratch_bytes > 0 ? kernel.workspace_bytes(launch) : 0);
    launch.workspace = scratch.data();
    if (!kernel.is_brief(launch) || ++brief_launches_ > kMostBriefLaunches) host_.before_launch();
    launch.graph = graph_;
    ++outcome_.launches;
    if (graph_ == nullptr) count_launches(1);
    codegen::Status status;
    if (graph_ == nullptr && Recorder::is_any_on()) {
      kernel.prepare(settings_.stream.device);
      Recorder::record(script_, step.kernel, settings_, symbols_, [&](TimeSpan* thread_spans) {
        launch.thread_spans = thread_spans;
        status = kernel.launch(launch);
        return true;
      });
    } else {
      status = kernel.launch(launch);
    }
    if (log) log->drain(code.prints);
    if (status.check != 0) code.checks.at(status.check - 1).raise(status.values);
  }

  void operator()(const step::Library& step) {
    if (!call_library(step)) run(step.fallback);
  }

  void operator()(const step::Bind& step) {
    const char* address =
        static_cast<char*>(address_of(step.slot)) + evaluate(step.offset) * itemsize(int64);
    host_.before_launch();
    settings_.engine.copy(settings_.stream, &symbols_[step.symbol], address, sizeof(int64_t));
  }

  void operator()(const step::Require& step) { step.enforce(symbols_); }

  void operator()(const step::Print& step) {
    for (const int slot : step.slots) address_of(slot);
    print_slots(step, slots_.data(), symbols_, host_);
  }

  void operator()(const step::Loop& step) {
    for (int64_t i = 0, count = evaluate(step.count); i < count; ++i) {
      if (step.counter) symbols_[*step.counter] = i;
      run(step.body);
    }
  }

  void operator()(const step::When& step) {
    if (evaluate(step.condition) != 0) run(step.body);
  }

 private:
  /// Throws if they do not fit an address space.
  struct Sizes : SmallBuffer<int64_t, ir::kMaxRank> {
    Sizes(const step::Allocate& step, const int64_t* symbols) {
      for (const ir::Expr& size : step.shape) append() = ir::evaluate(size, symbols);
      bytes = byte_count(step.dtype, span());
    }

    size_t bytes;
  };

  /// The memory of one launch or library call.
  class Scratch {
   public:
    Scratch(Runner& runner, size_t user, size_t bytes) : runner_(runner) {
      if (bytes == 0) return;
      const WorkspacePlan::Place place = runner.plan_.place_of(user);
      if (bytes <= place.bytes) place_ = {place.offset, bytes};
      data_ = place_.bytes > 0 ? runner.block_ + place.offset : runner.allocate_alone(bytes);
      runner.set_usable(place_, true);
    }
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() {
      runner_.set_usable(place_, false);
      if (data_ != nullptr && place_.bytes == 0) runner_.host_.release_workspace(data_);
    }

    void* data() const { return data_; }

   private:
    Runner& runner_;
    WorkspacePlan::Place place_;
    void* data_ = nullptr;
  };

  int64_t evaluate(const ir::Expr& e) const { return ir::evaluate(e, symbols_); }

  void* allocate_alone(size_t bytes) {
    outcome_.is_plain = false;
    return host_.allocate_workspace(bytes);
  }

  /// A temporary with no place in the block gets its memory here, so one that is not used has none.
  void* address_of(int slot) {
    if (const step::Allocate* step = unallocated_[slot]) {
      slots_[slot] = allocate_alone(Sizes(*step, symbols_).bytes);
      unallocated_[slot] = nullptr;
    }
    return slots_[slot];
  }

  void release(int slot) noexcept {
    void* const address = std::exchange(slots_[slot], nullptr);
    if (address == nullptr) return;
    const WorkspacePlan::Place place = plan_.place_of(slot);
    if (place.bytes == 0) host_.release_workspace(address);
    set_usable(place, false);
  }

  bool call_library(const step::Library& step) {
    const codegen::MatmulLibrary* library = settings_.library();
    const ir::LibraryCall& call = script_.library_calls[step.call];
    if (library == nullptr) return false;
    codegen::LibraryMatmul matmul = tegula::evaluate(call, symbols_);
    if (!library->suits(matmul)) return false;
    const std::optional<size_t> bytes = library->workspace_bytes(settings_.stream.device);
    if (!bytes) return false;
    outcome_.is_plain = false;
    ir::LibraryCall::for_each_buffer(call, [&](int slot) { address_of(slot); });
    set_addresses(matmul, call, slots_.data(), symbols_);
    const Scratch scratch(*this, WorkspacePlan::library_user(script_, step.call), *bytes);
    host_.before_launch();
    bool is_done = false;
    const auto multiply = [&](TimeSpan* /*thread_spans*/) {
      return is_done = library->multiply(matmul, settings_.stream, scratch.data());
    };
    if (Recorder::is_any_on()) {
      Recorder::record(script_, step.last_kernel(), settings_, symbols_, multiply);
    } else {
      multiply(nullptr);
    }
    if (is_done) count_launches(1);
    return is_done;
  }

  /// Lets ASan see a kernel stray from its own part of the block.
  void set_usable([[maybe_unused]] WorkspacePlan::Place place,
                  [[maybe_unused]] bool is_usable) const {
#ifdef __SANITIZE_ADDRESS__
    if (place.bytes == 0 || !settings_.engine.shares_host_memory()) return;
    (is_usable ? __asan_unpoison_memory_region : __asan_poison_memory_region)(block_ + place.offset,
                                                                              place.bytes);
#endif
  }

  const Executable& executable_;
  const Script& script_;
  int64_t* symbols_;
  Host& host_;
  const CallSettings& settings_;
  const WorkspacePlan& plan_;
  char* block_;
  SmallBuffer<void*, 256> slots_;
  SmallBuffer<const step::Allocate*, 256> unallocated_;
  int brief_launches_ = 0;
  codegen::Graph* graph_ = nullptr;
  Replays::Outcome outcome_ = {};
};

}  // namespace

void run_steps(const Executable& executable, const ArrayLists& arrays, int64_t* symbols, Host& host,
               const CallSettings& settings, const WorkspacePlan& plan, void* block) {
  Runner runner(executable, arrays, symbols, host, settings, plan, block);
  Replays* const replays = host.wants_replays() ? executable.replays() : nullptr;
  replays != nullptr ? runner.run_or_replay(*replays) : runner.run(executable.script().steps);
}

}  // namespace tegula
