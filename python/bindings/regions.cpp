// What tegula/_control.py builds `parallel`, `loop` and `when` from.
#include "convert.h"
#include "ops/region.h"

namespace tegula::python {

void bind_region(nb::module_& module) {
  nb::class_<Region> type(module, "Region", "The recording of one loop or branch.");
  // Python says where the user's line is, since its own frame is the current one here.
  const auto maker = [&]<typename... Types>(
                         const char* name, Region (*make)(const Types&...),
                         const std::array<const char*, sizeof...(Types)>& names) {
    type.def_static(name, [=](nb::handle file, int line, const nb::args& arguments) {
      const OpScope scope({name, to_text(file), line});
      return [&]<size_t... Position>(std::index_sequence<Position...>) {
        return std::apply(make, std::tuple<Types...>{
                                    Convert<Types>::from(arguments[Position], names[Position])...});
      }(std::index_sequence_for<Types...>());
    });
  };
  maker("parallel", Region::parallel, {"sizes", "step"});
  maker("loop", Region::loop, {"start", "stop", "step"});
  maker("when", Region::when, {"cond"});
  type.def("next", &Region::next)
      .def("indices", [](const Region& self) { return to_python(self.indices()); })
      .def("spent", [](const Region& self) { return to_python(self.spent()); })
      .def_static(
          "is_spent",
          [](nb::handle value) {
            const Scope* scope = nullptr;
            if (nb::isinstance<Tensor>(value))
              scope = nb::cast<const Tensor&>(value).state().scope.get();
            if (nb::isinstance<Scalar>(value))
              scope = nb::cast<const Scalar&>(value).state().scope.get();
            return scope != nullptr && !scope->is_open;
          },
          nb::arg().none());
}

}  // namespace tegula::python
