#include "eager_views.h"

#include "convert.h"
#include "ops/common.h"

namespace tegula::python {
namespace {

/// `part` lies within `whole`, which is what the call saw of `base`.
nb::object view_within(nb::handle base, const ir::ArrayView& whole, Array part) {
  if (numpy::is_array(base)) return numpy::view_within(base, part);
  if (is_device_array(base)) return device_view_within(base, std::move(part));
  const int64_t size = itemsize(part.dtype);
  const int64_t offset = part.data_as<char>() - static_cast<char*>(whole.data);
  if (torch::is_tensor(base)) {
    return base.attr("as_strided")(tuple_of(part.shape), tuple_of(part.strides),
                                   base.attr("storage_offset")() + nb::int_(offset / size));
  }
  for (int64_t& stride : part.strides) stride *= size;
  return base.type()(tuple_of(part.shape), base.attr("dtype"), base.attr("data") + nb::int_(offset),
                     tuple_of(part.strides));
}

}  // namespace

nb::object eager_views(const Leaves& leaves, const std::function<nb::object(StandIns)>& body) {
  const ir::Arguments arguments = leaves.arguments();
  if (arguments.arrays.empty() || placeholder_of(leaves.array(0)) != nullptr) return {};
  // A NumPy array may stand for a producer of DLPack, or be a copy in another byte order.
  Imported source;
  import_array(leaves.array(0), source);
  const nb::handle base = source.framework == Framework::NumPy && source.copy.is_valid()
                              ? source.copy
                              : leaves.array(0);
  const bool has_views = source.framework == Framework::DLPack
                             ? is_device_array(base)
                             : !is_torch(source.framework) || !source.copy.is_valid();
  if (!has_views || source.view.packing.is_packed()) return {};

  std::vector<Tensor> tensors = {array_of(source.view)};
  for (const ir::ArrayView& view : arguments.arrays.subspan(1))
    tensors.emplace_back(array_of(view));
  std::vector<Scalar> scalars;
  for (const ir::ScalarKind kind : leaves.scalar_kinds())
    scalars.push_back(ops::make_scalar(kind, arguments.scalars[scalars.size()]));
  const nb::object returned = body({tensors, scalars});

  const auto convert = [&](nb::handle view) {
    return view_within(base, source.view, *nb::cast<const Tensor&>(view).state().array);
  };
  if (!is_sequence(returned)) return convert(returned);
  nb::list views;
  for (const nb::handle view : returned) views.append(convert(view));
  return nb::tuple(views);
}

}  // namespace tegula::python
