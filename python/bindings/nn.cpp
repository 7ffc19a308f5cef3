// The Python signatures and docstrings of `tg.nn`.
#include "tegula/nn.h"

#include "op_table.h"

namespace tegula::python {

template <>
struct Convert<Tensor> {
  static std::string annotation() { return "Tensor | Array"; }
  static Tensor from(nb::handle object, std::string_view parameter) {
    const Operand operand = Convert<Operand>::from(object, parameter);
    if (operand.tensor() == nullptr)
      reject(ErrorKind::Type, parameter, " must be a tensor, got a number");
    return *operand.tensor();
  }
};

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

/// `lone_field` is null unless the operator has just that one, and then `out` may be a tensor.
nn::Outputs outputs_from(nb::handle mask, nb::handle out, const char* lone_field) {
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
    if (lone_field == nullptr) reject(ErrorKind::Type, "out must be a dict from field to tensor");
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

/// `result` names the class of the operator's results, or its lone field.
template <typename Result, typename... Types>
void def(OpTable& table, const char* name, const char* signature, const char* result,
         const char* doc, Result (*op)(Types...)) {
  static constexpr bool kIsLone = std::is_same_v<Result, Tensor>;
  // Python's last two parameters are one here.
  static constexpr size_t kCount = sizeof...(Types) - 1;
  using Parameters = std::tuple<std::decay_t<Types>...>;
  [&]<size_t... Position>(std::index_sequence<Position...>) {
    const auto body = [op, result](std::span<const nb::object> values,
                                   const std::vector<std::string>& names) {
      const Parameters converted{
          Convert<std::tuple_element_t<Position, Parameters>>::from(values[Position],
                                                                    names[Position])...,
          outputs_from(values[kCount], values[kCount + 1], kIsLone ? result : nullptr)};
      if constexpr (kIsLone) {
        return python::to_python(std::apply(op, converted));
      } else {
        return to_python(std::apply(op, converted), result);
      }
    };
    const bool has_keywords = std::string_view(signature).find('*') != std::string_view::npos;
    table.add(name, text(signature, has_keywords ? "" : ", *", ", outputs=None, out=None"), doc,
              {Convert<std::tuple_element_t<Position, Parameters>>::annotation()...,
               "Collection[str] | None", kIsLone ? "Any" : "dict[str, Any] | None"},
              kIsLone ? "Tensor" : result, body);
  }(std::make_index_sequence<kCount>());
}

void def_row_norms(OpTable& t) {
  def(t, "rms_norm", "x, gamma, beta=None, *, eps=1e-6, unit_offset=False", "RmsNormResult",
      "`x * rstd * gamma + beta`, over the last dims, which are gamma's. `unit_offset` uses "
      "`1 + gamma`.",
      nn::rms_norm);
  def(t, "add_rms_norm", "x1, x2, gamma, beta=None, *, eps=1e-6", "AddRmsNormResult",
      "`rms_norm` of `sum = x1 + x2`. `y32` is `y` before it is rounded.", nn::add_rms_norm);
  def(t, "layer_norm", "x, gamma=None, beta=None, *, shape=None, eps=1e-5", "NormResult",
      "`(x - mean) * rstd * gamma + beta`, over the last dims: `shape`, the parameters', or one.",
      nn::layer_norm);
  def(t, "add_layer_norm", "x1, x2, gamma, beta=None, bias=None, *, eps=1e-5", "AddLayerNormResult",
      "`layer_norm` of `sum = x1 + x2 + bias`.", nn::add_layer_norm);
  def(t, "deep_norm", "x, gx, gamma, beta=None, *, alpha=0.3, eps=1e-6", "NormResult",
      "`layer_norm` of `alpha * x + gx`, which is not rounded.", nn::deep_norm);
  def(t, "rms_norm_quant", "x, gamma, beta=None, *, quant, eps=1e-6", "QuantizedResult",
      "`rms_norm`, then one quantiser or two.", nn::rms_norm_quant);
  def(t, "add_rms_norm_quant", "x1, x2, gamma, beta=None, *, quant, eps=1e-6", "QuantizedResult",
      "`add_rms_norm`, then one quantiser or two.", nn::add_rms_norm_quant);
  def(t, "add_layer_norm_quant", "x1, x2, gamma, beta=None, bias=None, *, quant, eps=1e-5",
      "QuantizedResult", "`add_layer_norm`, then one quantiser or two.", nn::add_layer_norm_quant);
}

void def_row_gradients(OpTable& t) {
  def(t, "rms_norm_backward", "dy, x, rstd, gamma, *, dsum=None, unit_offset=False, quant=None",
      "NormGradients", "The gradients of `rms_norm`. `dsum` is added to `dx`, before `quant`.",
      nn::rms_norm_backward);
  def(t, "add_rms_norm_backward", "dy, sum, rstd, gamma, *, dsum=None, dy32=None", "NormGradients",
      "The gradients of `add_rms_norm`, from those of `y`, `sum` and `y32`.",
      nn::add_rms_norm_backward);
  def(t, "layer_norm_backward",
      "dy, x, mean, rstd, gamma=None, *, shape=None, x2=None, bias=None, dsum=None",
      "NormGradients",
      "The gradients of `layer_norm`. With `x2` and `bias`, of `add_layer_norm`, whose sum it "
      "rebuilds.",
      nn::layer_norm_backward);
  def(t, "add_layer_norm_backward", "dy, sum, mean, rstd, gamma, *, dsum=None",
      "AddLayerNormGradients",
      "The gradients of `add_layer_norm`. `dbias` is for a bias that is shaped like a row.",
      nn::add_layer_norm_backward);
  def(t, "deep_norm_backward", "dy, x, gx, mean, rstd, gamma, *, alpha=0.3", "DeepNormGradients",
      "The gradients of `deep_norm`.", nn::deep_norm_backward);
}

void def_channel_norms(OpTable& t) {
  def(t, "group_norm", "x, groups, gamma=None, beta=None, *, eps=1e-5", "NormResult",
      "A layer norm of each group of channels in each sample of [batch, channels, ...].",
      nn::group_norm);
  def(t, "group_norm_backward", "dy, x, mean, rstd, groups, gamma=None", "NormGradients",
      "The gradients of `group_norm`.", nn::group_norm_backward);
  def(t, "batch_norm_elemt", "x, mean, invstd, gamma=None, beta=None", "y",
      "`(x - mean) * invstd * gamma + beta`, all four by channel.", nn::batch_norm_elemt);
  def(t, "batch_norm_elemt_backward", "dy, x, mean, invstd, gamma=None", "BatchNormElemtGradients",
      "The gradients of `batch_norm_elemt`.", nn::batch_norm_elemt_backward);
  def(t, "batch_norm_backward",
      "dy, x, gamma=None, running_mean=None, running_var=None, save_mean=None, save_invstd=None, "
      "*, training, eps=1e-5",
      "NormGradients",
      "The gradients of a batch norm: in training by the saved statistics, else the running ones.",
      nn::batch_norm_backward);
}

void def_softmax_and_vector_norm(OpTable& t) {
  def(t, "softmax", "x, dim=-1", "y", "`exp(x - max) / sum(exp(x - max))` along `dim`.",
      nn::softmax);
  def(t, "softmax_backward", "dy, y, dim=-1", "dx", "`y * (dy - sum(dy * y))` along `dim`.",
      nn::softmax_backward);
  def(t, "masked_softmax_with_rel_pos_bias", "x, bias, mask=None, *, scale=1.0", "y",
      "`softmax(scale * x + mask + bias)`, with a bias for each head and a mask for each window.",
      nn::masked_softmax_with_rel_pos_bias);
  def(t, "masked_softmax_with_rel_pos_bias_backward", "dy, y, bias, mask=None, *, scale=1.0",
      "MaskedSoftmaxGradients", "The gradients of `masked_softmax_with_rel_pos_bias`.",
      nn::masked_softmax_with_rel_pos_bias_backward);
  def(t, "vector_norm", "x, ord=2, dim=None, *, keepdim=False, dtype=None", "y",
      "`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, as in `torch.linalg.vector_norm`.",
      nn::vector_norm);
  def(t, "vector_norm_backward", "dy, x, ord=2, dim=None, *, keepdim=False", "dx",
      "The gradient of `vector_norm`.", nn::vector_norm_backward);
}

}  // namespace

void bind_nn(nb::module_& module) {
  OpTable table(OpTable::Family::Operators);
  def_row_norms(table);
  def_row_gradients(table);
  def_channel_norms(table);
  def_softmax_and_vector_norm(table);
  module.attr("nn") = table.ops();
}

}  // namespace tegula::python
