// What tegula/_control.py builds `parallel`, `loop` and `when` from.
#include "convert.h"
#include "ops/region.h"
#include "watch.h"

namespace tegula::python {
namespace {

/// Tells the watch where its body begins and ends.
class WatchedRegion {
 public:
  explicit WatchedRegion(Region region) : region_(std::move(region)) {
    if (Watch* watch = Watch::following()) number_ = watch->bodies().declare(*OpScope::origin());
  }

  bool next() {
    const bool has_begun = region_.next();
    if (Watch* watch = Watch::following(); watch != nullptr && number_)
      has_begun ? watch->bodies().begin(*number_) : watch->bodies().end();
    return has_begun;
  }
  /// A loop's generator yields these.
  nb::object indices() const {
    if (Watch* watch = Watch::following()) watch->note_yield();
    return to_python(region_.indices());
  }

 private:
  Region region_;
  std::optional<size_t> number_;
};

}  // namespace

void bind_region(nb::module_& module) {
  nb::class_<WatchedRegion> type(module, "Region", "The recording of one loop or branch.");
  // Python says where the user's line is, since its own frame is the current one here.
  const auto maker = [&]<typename... Types>(
                         const char* name, Region (*make)(const Types&...),
                         const std::array<const char*, sizeof...(Types)>& names) {
    type.def_static(name, [=](nb::handle file, int line, const nb::args& arguments) {
      const OpScope scope({name, to_text(file), line});
      return WatchedRegion([&]<size_t... Position>(std::index_sequence<Position...>) {
        return std::apply(make, std::tuple<Types...>{
                                    Convert<Types>::from(arguments[Position], names[Position])...});
      }(std::index_sequence_for<Types...>()));
    });
  };
  maker("parallel", Region::parallel, {"sizes", "step"});
  maker("loop", Region::loop, {"start", "stop", "step"});
  maker("when", Region::when, {"cond"});
  type.def("next", &WatchedRegion::next).def("indices", &WatchedRegion::indices);
}

}  // namespace tegula::python
