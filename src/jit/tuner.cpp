#include "jit/tuner.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "jit/verify.h"
#include "resources/disk_cache.h"
#include "runtime/array_copies.h"
#include "runtime/arrays.h"
#include "runtime/devices.h"
#include "runtime/recorder.h"
#include "support/debug.h"
#include "support/fail.h"
#include "support/float_environment.h"
#include "tegula/runtime.h"

namespace tegula {
namespace {

constexpr int kMostCandidates = 5;
/// Times on a busy machine differ by this much for no reason, and the model's choice wins a tie.
constexpr double kLeastGain = 1.04;

class QuietHost final : public ArrayHost {
 public:
  using ArrayHost::ArrayHost;
  bool is_quiet() const override { return true; }
};

/// By the number of a kernel's choice, in seconds.
using Times = std::map<int, double>;

/// The least time of each kernel. The executables take turns, so that drift hits all alike.
std::vector<Times> race(const ir::Traced& traced, std::span<const Executable> executables,
                        const ir::Arguments& arguments, Stream stream) {
  constexpr int kFewestRounds = 5, kMostRounds = 50;
  constexpr double kEnoughSeconds = 0.1;
  std::vector<Times> least(executables.size());
  double spent = 0;
  for (int round = 0; round < kFewestRounds || (round < kMostRounds && spent < kEnoughSeconds);
       ++round) {
    for (size_t k = 0; k < executables.size(); ++k) {
      const Recorder recorder(Recorder::Of::ThisThreadAlone);
      run_on_copies(traced, executables[k], arguments, stream);
      Times times;
      for (const LaunchRecord& record : recorder.records()) {
        if (record.summary != nullptr) times[record.summary->choice] += record.whole.seconds();
      }
      for (const auto& [choice, seconds] : times) {
        double& known = least[k].try_emplace(choice, seconds).first->second;
        known = std::min(known, seconds);
        spent += seconds;
      }
    }
  }
  return least;
}

void print_times(std::span<const Executable> executables, std::span<const Times> times) {
  for (const auto& [choice, seconds] : times[0]) {
    for (size_t rank = 0; rank < executables.size(); ++rank) {
      const Script& script = executables[rank].script();
      const auto summary = std::ranges::find(script.summaries, choice, &KernelSummary::choice);
      if (summary == script.summaries.end() || std::cmp_greater_equal(rank, (*summary)->candidates))
        break;
      debug_print(text("kernel ", choice, " takes ", fixed(times[rank].at(choice) * 1e6, 1),
                       " us with ", script.kernels[summary - script.summaries.begin()].schedule));
    }
  }
}

/// All that the winners may depend on.
std::string topic_of(const Script& script, const ir::Arguments& arguments,
                     const passes::Machine& machine) {
  std::string topic = text("schedules for ", join(machine.features), " ", machine.cores, " ",
                           machine.own_cache_bytes, " ", get_num_threads());
  for (const ir::ArrayView& array : arguments.arrays) {
    for (const int64_t size : std::span(array.shape).first(array.rank))
      topic += text(" ", std::bit_width(static_cast<uint64_t>(size)));
  }
  for (const codegen::KernelCode& code : script.kernels) topic += code.schedule + code.source;
  return topic;
}

}  // namespace

void run_on_copies(const ir::Traced& traced, const Executable& executable,
                   const ir::Arguments& arguments, Stream stream) {
  const ArrayCopies copies(traced.signature, arguments.arrays, stream.device, stream);
  std::vector<int64_t> symbols(traced.program.symbol_count);
  traced.signature.bind(arguments, symbols.data());
  QuietHost host(stream);
  executable.run(copies.arrays(), symbols.data(), host);
  // A GPU reports a failed check only when it is waited for.
  engine_for(stream.device).wait(stream);
}

std::vector<int> tuned_ranks(const ir::Traced& traced, const ir::Arguments& arguments,
                             const codegen::Backend& backend, Stream stream,
                             const Progress& progress) {
  const DefaultFloatEnvironment environment;
  std::vector<Executable> executables;
  executables.reserve(kMostCandidates);
  const Script& usual = executables.emplace_back(traced.program, backend).script();
  int count = 1;
  std::vector<int> candidates;
  for (size_t k = 0; k < usual.kernels.size(); ++k) {
    const KernelSummary& summary = *usual.summaries[k];
    candidates.resize(std::max<size_t>(candidates.size(), summary.choice + 1), 1);
    if (!usual.kernels[k].is_spare && summary.candidates > 1)
      candidates[summary.choice] = summary.candidates;
    count = std::clamp(candidates[summary.choice], count, kMostCandidates);
  }
  std::vector<int> ranks(candidates.size());
  if (count == 1) return ranks;
  const DiskCache cache;
  const std::string topic = topic_of(usual, arguments, backend.target().machine);
  if (const std::optional<std::string> digits = cache.recall(topic);
      digits && digits->size() == ranks.size()) {
    std::ranges::transform(*digits, ranks.begin(), [](char digit) { return digit - '0'; });
    return ranks;
  }

  for (int rank = 1; rank < count; ++rank) {
    progress(rank - 1, count, text("building candidate ", rank + 1));
    std::vector<int> all;
    for (const int listed : candidates) all.push_back(rank < listed ? rank : 0);
    executables.emplace_back(traced.program, backend, backend.pipeline(all));
    if (!give_same_bits(traced, arguments, executables[0], executables.back(), stream)) {
      fail(ErrorKind::Verify,
           "[jit] two schedules give different results. This is a bug in Tegula\n",
           usual.explanation, executables.back().script().explanation);
    }
  }
  progress(count - 1, count, "timing");
  std::vector<Times> times = race(traced, executables, arguments, stream);
  if (debug_enabled(DebugLevel::Timings)) print_times(executables, times);
  double before = 0;
  double after = 0;
  for (const auto& [choice, seconds] : times[0]) {
    double least = seconds / kLeastGain;
    for (int rank = 1; rank < std::min(count, candidates[choice]); ++rank) {
      if (!times[rank].contains(choice) || times[rank][choice] >= least) continue;
      least = times[rank][choice];
      ranks[choice] = rank;
    }
    before += seconds;
    after += times[ranks[choice]][choice];
  }
  cache.remember(topic, join(ranks, ""));
  progress(count, count,
           text("takes ", fixed(after * 1e3, 3), " ms; untuned, ", fixed(before * 1e3, 3)));
  return ranks;
}

}  // namespace tegula
