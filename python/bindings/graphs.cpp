// What a compiler of another framework's graphs needs: to compile before there is data, and to
// name that framework's ops and lines.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "arrays.h"

namespace tegula::python {
namespace {

struct Placeholder {
  Imported array;
};

/// Every array of every call is tested against it, and nanobind would search for it each time.
nb::handle placeholder_type;

void make_placeholder(Placeholder* self, nb::handle dtype, const std::vector<int64_t>& shape,
                      const std::vector<int64_t>& strides, int cuda_index,
                      std::optional<uintptr_t> address, bool on_device) {
  const std::optional<DType> known = dtype_from(dtype);
  if (!known || shape.size() > ir::kMaxRank || strides.size() != shape.size())
    fail(ErrorKind::Value, "[Placeholder] needs a dtype, and at most 8 sizes with their strides");
  ir::ArrayView view{nullptr, *known, static_cast<int>(shape.size()), {}, {}, false, {cuda_index}};
  std::ranges::copy(shape, view.shape.begin());
  std::ranges::copy(strides, view.strides.begin());
  if (known == float4_e2m1) view.packing.dtype = std::exchange(view.dtype, uint8);
  // By default each gets addresses of its own, so that no two seem to overlap. Python's lock guards
  // this.
  static uintptr_t next_address = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  view.data = reinterpret_cast<void*>(address.value_or(next_address));
  if (!address) next_address = reinterpret_cast<uintptr_t>(view.byte_range().second);
  new (self) Placeholder{{view, on_device ? Framework::TorchDevice : Framework::Torch}};
}

struct Blaming {
  ir::Origin origin;
  std::unique_ptr<OpScope> scope = {};
};

}  // namespace

const Imported* placeholder_of(nb::handle object) {
  return object.type().is(placeholder_type) ? &nb::cast<const Placeholder&>(object).array : nullptr;
}

void bind_graphs(nb::module_& module) {
  placeholder_type =
      nb::class_<Placeholder>(module, "Placeholder", nb::is_final(),
                              "Stands for a PyTorch tensor in `Function.compile`. It has no data.")
          .def("__init__", make_placeholder, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
               nb::arg("address") = nb::none(), nb::arg("on_device") = false);
  nb::class_<Blaming>(module, "blaming", "A context whose ops count as one, at a given line.")
      .def("__init__", [](Blaming* self, nb::handle op, nb::handle file,
                          int line) { new (self) Blaming{{to_text(op), to_text(file), line}}; })
      .def("__enter__", [](Blaming& self) { self.scope = std::make_unique<OpScope>(self.origin); })
      .def("__exit__", [](Blaming& self, const nb::args& /*exception*/) { self.scope.reset(); });
}

}  // namespace tegula::python
