// The profiler, and what the tuner and the `tegula` command need.
#include <nanobind/stl/optional.h>

#include "insight/survey.h"
#include "python.h"
#include "resources/disk_cache.h"
#include "tegula/profile.h"

namespace tegula::python {
namespace {

template <typename Action>
auto unlocked(const Action& action) {
  const nb::gil_scoped_release released;
  return action();
}

nb::list rows_of(const Profile& profile) {
  nb::list rows;
  for (const KernelProfile& row : unlocked([&] { return profile.kernels(); })) {
    rows.append(nb::make_tuple(from_text(row.name), row.launches, row.seconds, row.bytes,
                               row.operations, row.share_of_ceiling));
  }
  return rows;
}

}  // namespace

void bind_insight(nb::module_& module) {
  nb::class_<Profile>(module, "Recording")
      .def(nb::init<>())
      .def("stop", &Profile::stop)
      .def("kernels", rows_of)
      .def("table",
           [](const Profile& self) { return from_text(unlocked([&] { return self.table(); })); })
      .def(
          "write_trace",
          [](const Profile& self, nb::handle path) {
            self.write_trace(path_of(path, "write_trace"));
          },
          nb::arg("path").none());
  module.def("survey_machine", [] {
    nb::list findings;
    for (const Finding& each : survey_machine())
      findings.append(
          nb::make_tuple(from_text(each.subject), each.is_usable, from_text(each.detail)));
    return findings;
  });
  module.def("cache_usage", [] {
    const DiskCache::Usage usage = DiskCache().usage();
    return nb::make_tuple(from_text(usage.folder), usage.entries, usage.bytes, usage.limit_bytes);
  });
  module.def("clear_cache", [] { DiskCache().clear(); });
  module.def("recall", [](nb::handle topic) {
    const std::optional<std::string> note = DiskCache().recall(to_text(topic));
    return note ? from_text(*note) : nb::none();
  });
  module.def("remember", [](nb::handle topic, nb::handle note) {
    DiskCache().remember(to_text(topic), to_text(note));
  });
}

}  // namespace tegula::python
