#include "runtime/replays.h"

#include <algorithm>
#include <set>
#include <utility>

#include "resources/stats.h"
#include "runtime/recorder.h"
#include "support/files.h"
#include "support/small_buffer.h"

namespace tegula {
namespace {

/// Launching a graph takes the host about as long as launching two or three kernels.
constexpr int kFewestLaunches = 4;
constexpr int kMostLaunches = 4096;
/// The layers of a model may share a function, each with its own weights.
constexpr size_t kMostEntries = 128;
/// Building a graph costs about as much as this many replays save.
constexpr int64_t kReplaysToPay = 8;
constexpr int64_t kMostPatience = 1 << 20;

class Survey {
 public:
  explicit Survey(const Script& script) : script_(script) { add(script.steps); }

  std::set<int> used, counters;
  bool waits_for_the_device = false;
  bool loops = false;

 private:
  void add(const StepList& steps) {
    for (const Step& step : steps) std::visit([&](const auto& held) { add(held); }, step.action);
  }

  void use(std::span<const ir::Expr> exprs) {
    for (const ir::Expr& e : exprs) {
      ir::contains(e, [&](const ir::Atom& atom) {
        if (atom.is_symbol()) used.insert(atom.id);
        return false;
      });
    }
  }

  void add(const step::Allocate& step) { use(step.shape); }
  void add(const step::Release& /*step*/) {}
  void add(const step::Bind& /*step*/) { waits_for_the_device = true; }
  void add(const step::Print& /*step*/) { waits_for_the_device = true; }
  void add(const step::Require& step) { use({&step.condition, 1}); }

  void add(const step::Launch& step) {
    const codegen::KernelCode& code = script_.kernels[step.kernel];
    use(code.parameters);
    use(std::array{code.iterations, code.scratch_bytes});
    waits_for_the_device |= code.log_parameter.has_value();
  }

  void add(const step::Library& step) {
    use(script_.library_calls[step.call].sizes);
    add(step.fallback);
  }

  void add(const step::Loop& step) {
    loops = true;
    if (step.counter) counters.insert(*step.counter);
    use({&step.count, 1});
    add(step.body);
  }

  void add(const step::When& step) {
    use({&step.condition, 1});
    add(step.body);
  }

  const Script& script_;
};

}  // namespace

std::unique_ptr<Replays> Replays::make(const Script& script) {
  const Survey survey(script);
  if (survey.waits_for_the_device || environment_variable("TEGULA_GRAPHS") == "0" ||
      (!survey.loops && std::ssize(script.kernels) < kFewestLaunches))
    return nullptr;
  auto replays = std::make_unique<Replays>();
  std::ranges::set_difference(survey.used, survey.counters, std::back_inserter(replays->symbols_));
  return replays;
}

Replays::Entry& Replays::entry_for(std::span<const int64_t> key) {
  for (Entry& entry : entries_) {
    if (std::ranges::equal(entry.key, key)) return entry;
  }
  Entry& entry =
      entries_.size() < kMostEntries ? entries_.emplace_back() : entries_[oldest_++ % kMostEntries];
  return entry = {{key.begin(), key.end()}};
}

void Replays::build(Entry& entry, const CallSettings& settings, const Run& run) {
  const auto has_not_paid = [](const Entry& each) {
    return each.graph != nullptr && each.replays < kReplaysToPay;
  };
  // Where graphs are seldom used again, as when a size grows every few calls, ever fewer are built.
  const auto wasted = std::ranges::count_if(entries_, has_not_paid);
  if (std::cmp_greater_equal(wasted, kMostEntries / 2))
    patience_ = std::min(2 * patience_, kMostPatience);
  try {
    std::unique_ptr<codegen::Graph> graph = settings.engine.new_graph(settings.stream.device);
    run(graph.get());
    graph->finish();
    entry.graph = std::move(graph);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::Device && error.kind() != ErrorKind::Memory) throw;
    // Nothing has run, and the launches need no graph.
    patience_ = kMostPatience;
  }
}

/// Nothing waits for the lock, so a thread that finds it held only launches as usual.
void Replays::run(const int64_t* symbols, std::span<void* const> addresses, Host& host,
                  const CallSettings& settings, const Run& run) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || settings.repeatable || Recorder::is_any_on() ||
      !settings.engine.can_replay(settings.stream)) {
    run(nullptr);
    return;
  }
  SmallBuffer<int64_t, 256> key;
  for (void* const address : addresses) key.append() = reinterpret_cast<int64_t>(address);
  for (const int symbol : symbols_) key.append() = symbols[symbol];
  key.append() = settings.stream.device.cuda_index;
  key.append() = settings.most_threads;
  Entry& entry = entry_for(key.span());
  if (entry.graph == nullptr && entry.calls >= patience_) build(entry, settings, run);
  if (entry.graph != nullptr) {
    host.before_launch();
    entry.graph->launch(settings.stream);
    ++entry.replays;
    return count_launches(entry.launches);
  }
  const Outcome outcome = run(nullptr);
  entry.launches = outcome.launches;
  if (outcome.is_plain && entry.launches >= kFewestLaunches && entry.launches <= kMostLaunches)
    ++entry.calls;
}

}  // namespace tegula
