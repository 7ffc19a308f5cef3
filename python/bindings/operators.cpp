// The operators of `tg.nn`, and those that Python has only in `torch.ops.tegula`, by their
// descriptors.
#include "descriptors/operators.h"

#include "op_table.h"
#include "tegula/extras.h"
#include "tegula/nn.h"

namespace tegula::python {

namespace {

nb::object nn_class(const char* module, const char* name) {
  return nb::module_::import_(text("tegula.nn.", module).c_str()).attr(name);
}

bool is_quantizer(nb::handle object, const char* kind) {
  return nb::isinstance(object, nn_class("quantizers", kind));
}

/// A quantiser's tensor, for which a number may stand.
std::optional<Tensor> factor_from(nb::handle quantizer, std::string_view parameter,
                                  const char* field) {
  const std::optional<Operand> given =
      Convert<std::optional<Operand>>::from(quantizer.attr(field), text(parameter, ".", field));
  if (!given) return std::nullopt;
  return given->tensor() != nullptr ? *given->tensor() : cast(*given, float32);
}

DType dtype_of(nb::handle quantizer, std::string_view parameter) {
  return Convert<DType>::from(quantizer.attr("dtype"), text(parameter, ".dtype"));
}

}  // namespace

template <>
struct Convert<nn::Static> {
  static std::string annotation() { return "Static"; }
  static nn::Static from(nb::handle object, std::string_view parameter) {
    if (!is_quantizer(object, "Static"))
      reject(ErrorKind::Type, parameter, " must be a tg.nn.Static, got ", class_name(object));
    const std::optional<Tensor> scale = factor_from(object, parameter, "scale");
    if (!scale) reject(ErrorKind::Type, parameter, ".scale must be a tensor or a number, got None");
    return {*scale, factor_from(object, parameter, "zero_point"),
            Convert<bool>::from(object.attr("div_mode"), text(parameter, ".div_mode")),
            dtype_of(object, parameter)};
  }
};

template <>
struct Convert<nn::Quantizers> {
  static std::string annotation() { return "Static | Dynamic | Sequence[Static | Dynamic]"; }
  static nn::Quantizers from(nb::handle object, std::string_view parameter) {
    if (!is_sequence(object) || is_quantizer(object, "Static") || is_quantizer(object, "Dynamic"))
      return {one_from(object, parameter)};
    nn::Quantizers quantizers;
    for (const nb::handle item : object)
      quantizers.push_back(one_from(item, text(parameter, "[", quantizers.size(), "]")));
    return quantizers;
  }

  static nn::Quantizer one_from(nb::handle object, std::string_view parameter) {
    if (is_quantizer(object, "Static")) return Convert<nn::Static>::from(object, parameter);
    if (!is_quantizer(object, "Dynamic")) {
      reject(ErrorKind::Type, parameter, " must be a tg.nn.Static or a tg.nn.Dynamic, got ",
             class_name(object));
    }
    return nn::Dynamic{factor_from(object, parameter, "smooth"), dtype_of(object, parameter)};
  }
};

namespace {

/// `lone_field` is empty unless the operator gives just that one by default, and then `out` may be
/// a tensor.
nn::Outputs outputs_from(nb::handle mask, nb::handle out, const std::string& lone_field) {
  nn::Outputs outputs;
  if (!mask.is_none()) {
    if (!is_sequence(mask) && !PyAnySet_Check(mask.ptr()))
      reject(ErrorKind::Type, "outputs must be a set of field names, got ", class_name(mask));
    outputs.fields.emplace();
    for (const nb::handle field : mask)
      outputs.fields->push_back(Convert<std::string>::from(field, "each of outputs"));
  }
  if (PyDict_Check(out.ptr())) {
    for (const auto [key, destination] : nb::borrow<nb::dict>(out)) {
      const std::string field = Convert<std::string>::from(key, "each key of out");
      outputs.out.emplace(field, Convert<Tensor>::from(destination, text("out['", field, "']")));
    }
  } else if (!out.is_none()) {
    if (lone_field.empty()) reject(ErrorKind::Type, "out must be a dict from field to tensor");
    outputs.out.emplace(lone_field, Convert<Tensor>::from(out, "out"));
  }
  return outputs;
}

nb::object to_python(const nn::Results& results, const char* class_name) {
  nb::list fields;
  for (const std::string& field : results.fields())
    fields.append(results.has(field) ? python::to_python(results[field]) : nb::none());
  return nn_class("results", class_name)(*fields);
}

std::string python_signature(const Descriptor& descriptor) {
  std::vector<std::string> entries;
  bool has_keywords = false;
  for (const Descriptor::Parameter& each : descriptor.parameters()) {
    if (each.is_keyword_only && !std::exchange(has_keywords, true)) entries.emplace_back("*");
    entries.push_back(each.name + (each.default_value.empty() ? "" : "=") + each.default_value);
  }
  return join(entries);
}

/// What `tegula.torch` makes the schema from.
void describe_for_torch(const OpTable& table, const Descriptor& descriptor) {
  nb::dict types, fields;
  for (const Descriptor::Parameter& each : descriptor.parameters())
    types[from_text(each.name)] = from_text(each.type);
  for (const auto& [name, is_default] : descriptor.fields()) fields[from_text(name)] = is_default;
  const nb::object op = table.ops()[from_text(descriptor.name)];
  op.attr("_types") = types;
  op.attr("_fields") = fields;
}

/// An operator that gives one field by default returns that bare, unless a call names fields.
template <typename Result, typename... Types>
void def_fused(OpTable& table, const Descriptor& descriptor, Result (*op)(Types...)) {
  // Python's last two parameters are one here.
  static constexpr size_t kCount = sizeof...(Types) - 1;
  using Parameters = std::tuple<std::decay_t<Types>...>;
  const std::vector<Descriptor::Field> fields = descriptor.fields();
  const bool is_bare = std::ranges::count(fields, true, &Descriptor::Field::is_default) == 1;
  [&]<size_t... Position>(std::index_sequence<Position...>) {
    const auto body = [op, descriptor, lone_field = is_bare ? fields[0].name : ""](
                          std::span<const nb::object> values,
                          const std::vector<std::string>& names) {
      const nb::object &mask = values[kCount], &out = values[kCount + 1];
      const Parameters converted{Convert<std::tuple_element_t<Position, Parameters>>::from(
                                     values[Position], names[Position])...,
                                 outputs_from(mask, out, lone_field)};
      const Result results = std::apply(op, converted);
      if constexpr (std::is_same_v<Result, Tensor>) {
        return python::to_python(results);
      } else {
        const bool names_fields = !mask.is_none() || (PyDict_Check(out.ptr()) && nb::len(out) > 0);
        return lone_field.empty() || names_fields ? to_python(results, descriptor.result_class)
                                                  : python::to_python(results[lone_field]);
      }
    };
    const std::string signature = python_signature(descriptor);
    const bool has_keywords = signature.find('*') != std::string::npos;
    table.add(std::string(descriptor.name).c_str(),
              text(signature, has_keywords ? "" : ", *", ", outputs=None, out=None"),
              descriptor.doc,
              {Convert<std::tuple_element_t<Position, Parameters>>::annotation()...,
               "Collection[str] | None", is_bare ? "Any" : "dict[str, Any] | None"},
              fields.size() == 1 ? "Tensor" : descriptor.result_class, body);
  }(std::make_index_sequence<kCount>());
  describe_for_torch(table, descriptor);
}

void def_extra(OpTable& table, const Descriptor& descriptor, auto* op) {
  table.def(std::string(descriptor.name).c_str(), python_signature(descriptor).c_str(), "", op);
  describe_for_torch(table, descriptor);
}

}  // namespace

void bind_operators(nb::module_& module) {
  OpTable fused(OpTable::Family::Operators), extra;
  def_fused(fused, descriptors::rms_norm, nn::rms_norm);
  def_fused(fused, descriptors::add_rms_norm, nn::add_rms_norm);
  def_fused(fused, descriptors::layer_norm, nn::layer_norm);
  def_fused(fused, descriptors::add_layer_norm, nn::add_layer_norm);
  def_fused(fused, descriptors::deep_norm, nn::deep_norm);
  def_fused(fused, descriptors::rms_norm_quant, nn::rms_norm_quant);
  def_fused(fused, descriptors::add_rms_norm_quant, nn::add_rms_norm_quant);
  def_fused(fused, descriptors::add_layer_norm_quant, nn::add_layer_norm_quant);
  def_fused(fused, descriptors::rms_norm_backward, nn::rms_norm_backward);
  def_fused(fused, descriptors::add_rms_norm_backward, nn::add_rms_norm_backward);
  def_fused(fused, descriptors::layer_norm_backward, nn::layer_norm_backward);
  def_fused(fused, descriptors::add_layer_norm_backward, nn::add_layer_norm_backward);
  def_fused(fused, descriptors::deep_norm_backward, nn::deep_norm_backward);
  def_fused(fused, descriptors::group_norm, nn::group_norm);
  def_fused(fused, descriptors::group_norm_backward, nn::group_norm_backward);
  def_fused(fused, descriptors::batch_norm_elemt, nn::batch_norm_elemt);
  def_fused(fused, descriptors::batch_norm_elemt_backward, nn::batch_norm_elemt_backward);
  def_fused(fused, descriptors::batch_norm_backward, nn::batch_norm_backward);
  def_fused(fused, descriptors::softmax, nn::softmax);
  def_fused(fused, descriptors::softmax_backward, nn::softmax_backward);
  def_fused(fused, descriptors::masked_softmax_with_rel_pos_bias,
            nn::masked_softmax_with_rel_pos_bias);
  def_fused(fused, descriptors::masked_softmax_with_rel_pos_bias_backward,
            nn::masked_softmax_with_rel_pos_bias_backward);
  def_fused(fused, descriptors::vector_norm, nn::vector_norm);
  def_fused(fused, descriptors::vector_norm_backward, nn::vector_norm_backward);
  def_fused(fused, descriptors::attention, nn::attention);
  def_fused(fused, descriptors::attention_backward, nn::attention_backward);
  def_fused(fused, descriptors::linear_cross_entropy, nn::linear_cross_entropy);
  def_fused(fused, descriptors::linear_cross_entropy_backward, nn::linear_cross_entropy_backward);
  module.attr("nn") = fused.ops();

  def_extra(extra, descriptors::iou, extras::iou);
  def_extra(extra, descriptors::nms_with_mask, extras::nms_with_mask);
  def_extra(extra, descriptors::batch_nms, extras::batch_nms);
  def_extra(extra, descriptors::bounding_box_encode, extras::bounding_box_encode);
  def_extra(extra, descriptors::bounding_box_decode, extras::bounding_box_decode);
  def_extra(extra, descriptors::grid_assign_positive, extras::grid_assign_positive);
  def_extra(extra, descriptors::sub_sample, extras::sub_sample);
  def_extra(extra, descriptors::random_choice_with_mask, extras::random_choice_with_mask);
  def_extra(extra, descriptors::dropout_seeded, extras::dropout_seeded);
  def_extra(extra, descriptors::dropout_seeded_backward, extras::dropout_seeded_backward);
  def_extra(extra, descriptors::masked_fill_range, extras::masked_fill_range);
  def_extra(extra, descriptors::one_hot, extras::one_hot);
  def_extra(extra, descriptors::confusion_transpose, extras::confusion_transpose);
  def_extra(extra, descriptors::confusion_transpose_backward, extras::confusion_transpose_backward);
  def_extra(extra, descriptors::bmm_v2, extras::bmm_v2);
  def_extra(extra, descriptors::bmm_v2_backward, extras::bmm_v2_backward);
  def_extra(extra, descriptors::normalize_batch, extras::normalize_batch);
  def_extra(extra, descriptors::ifmr, extras::ifmr);
  def_extra(extra, descriptors::apply_adam, extras::apply_adam);
  module.attr("extras") = extra.ops();
}

}  // namespace tegula::python
