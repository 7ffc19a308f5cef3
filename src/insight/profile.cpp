#include "tegula/profile.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "insight/ceilings.h"
#include "runtime/recorder.h"
#include "support/escaping.h"
#include "support/files.h"
#include "support/float_environment.h"
#include "support/text.h"

namespace tegula {
namespace {

std::string name_of(const LaunchRecord& record) {
  const std::string name = record.summary ? record.summary->name : "kernels of loaded plans";
  return record.device.is_cuda() ? text(name, " on ", record.device) : name;
}

double ceiling_seconds(const LaunchRecord& record) {
  return std::max(copy_seconds(record.device, record.bytes),
                  product_seconds(record.device, record.summary->workload.product_dtype,
                                  record.product_operations));
}

std::string right_aligned(const std::vector<std::string>& cells) {
  constexpr size_t kWidth = 10;
  return join(cells, "", [](const std::string& cell) {
    return std::string(kWidth - std::min(cell.size(), kWidth - 1), ' ') + cell;
  });
}

}  // namespace

Profile::Profile() : recorder_(std::make_shared<Recorder>(Recorder::Of::AllThreads)) {}

void Profile::stop() { recorder_->stop(); }

std::vector<KernelProfile> Profile::kernels() const {
  const DefaultFloatEnvironment environment;
  std::vector<KernelProfile> rows;
  std::map<std::string, size_t> places;
  // A row's share holds its ceiling's time until all its launches are in.
  std::map<std::tuple<const void*, int, double, double>, double> ceilings;
  for (const LaunchRecord& record : recorder_->records()) {
    const auto [place, is_new] = places.try_emplace(name_of(record), rows.size());
    KernelProfile& row =
        is_new ? rows.emplace_back(KernelProfile{place->first}) : rows[place->second];
    ++row.launches;
    row.seconds += record.whole.seconds();
    row.bytes += record.bytes;
    row.operations += record.operations;
    if (!record.summary) continue;
    double& ceiling = ceilings[{record.summary.get(), record.device.cuda_index, record.bytes,
                                record.product_operations}];
    if (ceiling == 0) ceiling = ceiling_seconds(record);
    row.share_of_ceiling = row.share_of_ceiling.value_or(0) + ceiling;
  }
  for (KernelProfile& row : rows) {
    if (row.share_of_ceiling) *row.share_of_ceiling /= row.seconds;
  }
  std::ranges::stable_sort(rows, std::greater(), &KernelProfile::seconds);
  return rows;
}

std::string Profile::table() const {
  const DefaultFloatEnvironment environment;
  const std::vector<KernelProfile> rows = kernels();
  if (rows.empty()) return "no kernel was launched\n";
  double total = 0;
  for (const KernelProfile& row : rows) total += row.seconds;
  std::string out =
      right_aligned({"ms", "% of time", "launches", "GB/s", "GFLOP/s", "ceiling"}) + "  kernel\n";
  for (const KernelProfile& row : rows) {
    std::vector<std::string> cells = {fixed(row.seconds * 1e3, 3),
                                      fixed(100 * row.seconds / total, 1), text(row.launches)};
    if (row.share_of_ceiling) {
      cells.insert(cells.end(), {fixed(row.bytes / row.seconds * 1e-9, 1),
                                 fixed(row.operations / row.seconds * 1e-9, 1),
                                 fixed(*row.share_of_ceiling, 2)});
    } else {
      cells.insert(cells.end(), 3, "-");
    }
    out += text(right_aligned(cells), "  ", without_controls(row.name), "\n");
  }
  return out;
}

void Profile::write_trace(const std::string& path) const {
  const DefaultFloatEnvironment environment;
  const std::vector<LaunchRecord> records = recorder_->records();
  std::vector<std::string> events;
  std::map<int, std::string> lanes;
  const auto event = [&](int lane, std::string_view name, const std::string& rest) {
    events.push_back(text(R"({"pid":)", getpid(), R"(,"tid":)", lane, R"(,"name":)", as_json(name),
                          ",", rest, "}"));
  };
  const auto microseconds = [](int64_t ns) { return fixed(static_cast<double>(ns) * 1e-3, 3); };
  for (const LaunchRecord& record : records) {
    const bool is_gpu = record.device.is_cuda();
    for (const TimeSpan& span : is_gpu ? std::vector{record.whole} : record.threads) {
      // No thread has a number this high.
      const int lane = is_gpu ? (1 << 30) + record.device.cuda_index : span.thread;
      lanes.try_emplace(lane, is_gpu ? text(record.device) : text("thread ", lanes.size()));
      event(lane, name_of(record),
            text(R"("ph":"X","ts":)", microseconds(span.start_ns), R"(,"dur":)",
                 microseconds(span.end_ns - span.start_ns), R"(,"args":{"bytes":)",
                 fixed(record.bytes, 0), R"(,"operations":)", fixed(record.operations, 0), "}"));
    }
  }
  for (const auto& [lane, name] : lanes)
    event(lane, "thread_name", text(R"("ph":"M","args":{"name":)", as_json(name), "}"));
  overwrite_file("write_trace", path, text("{\"traceEvents\":[\n", join(events, ",\n"), "\n]}\n"));
}

}  // namespace tegula
