#include "runtime/workspace.h"

#include <algorithm>
#include <utility>

#include "runtime/packing.h"
#include "runtime/rehearsal.h"
#include "support/fail.h"

namespace tegula {
namespace {

/// A call may fail in its first round, so it must not wait for a rehearsal of a billion.
constexpr int64_t kLongestRehearsedLoop = 1024;
/// Separate blocks lose about a sixteenth to an allocator's size classes, and PyTorch takes a GPU's
/// memory in pieces of 2 MB.
constexpr size_t kMostWasteDivisor = 16, kHarmlessWasteBytes = size_t{1} << 20;
/// Past any address space, and small enough that rounding it up cannot wrap.
constexpr size_t kLargestBytes = size_t{1} << 56;

/// Large blocks are often multiples of a page, and streams that agree modulo 4096 share cache sets
/// and wait on each other's stores. Steps of 7/16 of a page keep any few neighbours far apart.
size_t padded(size_t bytes) {
  constexpr size_t kPage = 4096, kStagger = 7 * WorkspacePlan::kAlignmentBytes;
  constexpr size_t kLarge = size_t{128} << 10;
#ifdef __SANITIZE_ADDRESS__
  bytes += WorkspacePlan::kAlignmentBytes;  // stays poisoned
#endif
  if (bytes >= kLarge) return bytes + (kStagger - bytes) % kPage;
  return (bytes + WorkspacePlan::kAlignmentBytes - 1) & -WorkspacePlan::kAlignmentBytes;
}

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace

/// The most bytes that each user needs. A temporary that no step of this call uses needs none.
class WorkspacePlanner::Needs final : public Rehearsal {
 public:
  Needs(const Executable& executable, const int64_t* symbols, const CallSettings& settings,
        int64_t longest_loop, size_t users)
      : Rehearsal(executable, symbols, settings, longest_loop),
        sizes(users),
        allocations_(script().slot_count) {
    rehearse(script().steps);
  }

  std::vector<size_t> sizes;
  bool depends_on_data = false;
  /// The run will raise an error of its own, which a lack of memory must not come before.
  bool is_doomed = false;

 private:
  void need(size_t user, size_t bytes) {
    sizes[user] = std::max({sizes[user], bytes, size_t{1}});
    depends_on_data |= !is_sure();
    is_doomed |= bytes > kLargestBytes;
  }

  void on_allocate(const step::Allocate& step) override {
    if (step.slot >= script().first_temporary) {
      allocations_[step.slot] = &step;
    } else {
      depends_on_data |= !are_known(step.shape);
    }
  }

  void on_require(const step::Require& step) override { is_doomed |= surely_fails(step); }

  void on_read(int slot) override {
    const step::Allocate* step = std::exchange(allocations_[slot], nullptr);
    if (step == nullptr) return;
    if (!are_known(step->shape)) {
      depends_on_data = true;
      return;
    }
    SmallBuffer<int64_t, ir::kMaxRank> shape;
    for (const ir::Expr& size : step->shape) shape.append() = ir::evaluate(size, symbols());
    need(slot, checked_byte_count(step->dtype, shape.span()).value_or(SIZE_MAX));
  }

  void on_launch(int kernel, const codegen::Launch& launch) override {
    const codegen::KernelCode& code = script().kernels[kernel];
    for (const int slot : code.buffers) on_read(slot);
    if (!are_known({&code.scratch_bytes, 1})) {
      depends_on_data = true;
    } else if (launch.scratch_bytes > 0 && !is_doomed) {
      need(WorkspacePlan::kernel_user(script(), kernel),
           executable().kernel(kernel).workspace_bytes(launch));
    }
  }

  /// The library may still decline, so the kernels behind it need their memory too.
  bool on_library(int call, const codegen::LibraryMatmul* /*matmul*/) override {
    if (const auto bytes = settings().library()->workspace_bytes(settings().stream.device)) {
      ir::LibraryCall::for_each_buffer(script().library_calls[call],
                                       [&](int slot) { on_read(slot); });
      need(WorkspacePlan::library_user(script(), call), *bytes);
    }
    return true;
  }

  /// By slot, the step that has made it, until its first use.
  std::vector<const step::Allocate*> allocations_;
};

WorkspacePlanner::WorkspacePlanner(const Script& script)
    : lifetimes_(WorkspacePlan::library_user(script, 0) + script.library_calls.size()) {
  int moment = 0;
  std::vector<int> bound;
  survey(script, script.steps, moment, bound);
  std::ranges::sort(key_symbols_);
  key_symbols_.erase(std::ranges::unique(key_symbols_).begin(), key_symbols_.end());
  std::erase_if(key_symbols_, [&](int symbol) { return std::ranges::count(bound, symbol) > 0; });
}

/// A body releases all that it allocates, so what lies apart in the text lies apart in every round.
void WorkspacePlanner::survey(const Script& script, const StepList& steps, int& moment,
                              std::vector<int>& bound) {
  const auto depend_on = [&](const ir::Expr& e) {
    ir::contains(e, [&](const ir::Atom& atom) {
      if (atom.is_symbol()) key_symbols_.push_back(atom.id);
      return false;
    });
  };
  const auto live_now = [&](size_t user) {
    lifetimes_[user] = {std::min(lifetimes_[user].first, moment), moment};
    is_needed_ = true;
  };
  const Overloaded cases{[&](const step::Allocate& step) {
                           if (step.slot < script.first_temporary) return;
                           std::ranges::for_each(step.shape, depend_on);
                           live_now(step.slot);
                           lifetimes_[step.slot].last = INT32_MAX;
                         },
                         [&](const step::Release& step) { live_now(step.slot); },
                         [&](const step::Launch& step) {
                           const codegen::KernelCode& code = script.kernels[step.kernel];
                           depend_on(code.iterations);
                           if (code.scratch_bytes == 0) return;
                           depend_on(code.scratch_bytes);
                           depend_on(code.iteration_work);
                           live_now(WorkspacePlan::kernel_user(script, step.kernel));
                         },
                         [&](const step::Library& step) {
                           std::ranges::for_each(script.library_calls[step.call].sizes, depend_on);
                           live_now(WorkspacePlan::library_user(script, step.call));
                           survey(script, step.fallback, moment, bound);
                         },
                         [&](const step::Bind& step) { bound.push_back(step.symbol); },
                         [&](const step::Loop& step) {
                           depend_on(step.count);
                           if (step.counter) bound.push_back(*step.counter);
                           survey(script, step.body, moment, bound);
                         },
                         [&](const step::When& step) {
                           depend_on(step.condition);
                           survey(script, step.body, moment, bound);
                         },
                         [](const step::Require& /*step*/) {},
                         [](const step::Print& /*step*/) {}};
  for (const Step& step : steps) {
    ++moment;
    std::visit(cases, step.action);
  }
}

WorkspacePlan WorkspacePlanner::place(const std::vector<size_t>& sizes) const {
  std::vector<LiveBlock> blocks;
  size_t sum = 0;
  for (size_t user = 0; user < sizes.size(); ++user) {
    if (sizes[user] == 0) continue;
    blocks.push_back({lifetimes_[user].first, lifetimes_[user].last, padded(sizes[user])});
    sum += blocks.back().bytes;
    if (sizes[user] > kLargestBytes || sum > INT64_MAX)
      fail(ErrorKind::Memory, "the workspace does not fit an address space");
  }
  const Packed packed = pack(blocks);
  WorkspacePlan plan{packed.bytes, packed.bytes - packed.most_live_bytes,
                     std::vector<WorkspacePlan::Place>(sizes.size())};
  auto block = blocks.begin();
  for (size_t user = 0; user < sizes.size(); ++user) {
    if (sizes[user] > 0) plan.places[user] = {block++->offset, sizes[user]};
  }
  return plan;
}

WorkspacePlan WorkspacePlanner::plan_ahead(const Executable& executable, const int64_t* symbols,
                                           const CallSettings& settings) const {
  return place(Needs(executable, symbols, settings, INT64_MAX, lifetimes_.size()).sizes);
}

/// Nothing waits for the lock, so a forked child that finds it held only plans each time.
std::shared_ptr<const WorkspacePlan> WorkspacePlanner::plan(const Executable& executable,
                                                            const int64_t* symbols,
                                                            const CallSettings& settings) const {
  SmallBuffer<int64_t, 256> key;
  key.append() = settings.stream.device.cuda_index;
  key.append() = settings.most_threads;
  key.append() = settings.repeatable ? 1 : 0;
  for (const int symbol : key_symbols_) key.append() = symbols[symbol];
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    for (const Remembered& each : remembered_) {
      if (std::ranges::equal(each.key, key.span())) return each.plan;
    }
  }

  const Needs needs(executable, symbols, settings, kLongestRehearsedLoop, lifetimes_.size());
  const auto plan = std::make_shared<WorkspacePlan>();
  if (!needs.depends_on_data && !needs.is_doomed) *plan = place(needs.sizes);
  if (plan->wasted_bytes > std::max(plan->bytes / kMostWasteDivisor, kHarmlessWasteBytes))
    *plan = {};
  // What dooms a call may be a scalar that is not in the key.
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && !needs.is_doomed)
    remembered_[oldest_++ % remembered_.size()] = {{key.span().begin(), key.span().end()}, plan};
  return plan;
}

}  // namespace tegula
