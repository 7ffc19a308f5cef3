#include "arrays.h"

namespace tegula::python::cupy {
namespace {

nb::handle module() { return loaded_module("cupy"); }

void* pointer_of(nb::handle holder) {
  return reinterpret_cast<void*>(nb::cast<uintptr_t>(holder.attr("ptr")));
}

}  // namespace

bool is_array(nb::handle object) {
  return module().is_valid() && nb::hasattr(module(), "ndarray") &&
         nb::isinstance(object, module().attr("ndarray"));
}

void* current_stream(Device device) {
  return pointer_of(module().attr("cuda").attr("get_current_stream")(device.cuda_index));
}

nb::object exportable(nb::handle array) {
  const std::optional<DType> dtype = dtype_from(array.attr("dtype"));
  return dtype && is_storage_only(*dtype) ? array.attr("view")("uint8") : nb::borrow(array);
}

nb::object new_array(Device device, DType dtype, const Extents& extents, void*& data) {
  const std::vector<int64_t> order(extents.order.begin(), extents.order.end());
  nb::object array =
      nb::module_::import_("tegula._cuda")
          .attr("cupy_empty")(device.cuda_index, tuple_of(extents.shape), tuple_of(order),
                              from_text(ir::bit_width(dtype) == 4 ? "uint8" : numpy_name(dtype)));
  data = pointer_of(nb::object(array.attr("data")));
  return array;
}

}  // namespace tegula::python::cupy
