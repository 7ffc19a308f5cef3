// The parts of the fused operators that PyTorch's ops are lowered to. Unlike the operators, they
// take any float dtype and check nothing.
#include "convert.h"
#include "nn/attention_tiles.h"
#include "nn/rows.h"
#include "ops/ordered_sums.h"

namespace tegula::python {
namespace {

template <typename T>
T option(const nb::kwargs& options, const char* name) {
  return Convert<T>::from(options.attr("get")(name), name);
}

Tensor tensor_from(nb::handle object) { return Convert<Tensor>::from(object, "an operand"); }

nb::object to_python(const nn::ScorePlace& place) {
  return python::to_python(Sizes{place.batch, place.head, place.query, place.key});
}

/// `rule` has the fields of ScoreBlocks.
nn::ScoreBlocks blocks_from(nb::handle rule) {
  return {nb::cast<int64_t>(rule.attr("queries")), nb::cast<int64_t>(rule.attr("keys")),
          [rule](const nn::ScorePlace& place) {
            return tensor_from(rule.attr("shows")(to_python(place)));
          },
          [rule](const Tensor& scores, const nn::ScorePlace& place) {
            return tensor_from(rule.attr("change")(python::to_python(scores), to_python(place)));
          }};
}

nn::Attention attention_from(nb::handle q, nb::handle k, nb::handle v, const nb::kwargs& options) {
  nn::Attention attention{
      .q = tensor_from(q),
      .k = tensor_from(k),
      .v = tensor_from(v),
      .causal = option<std::optional<bool>>(options, "causal").value_or(false),
      .scale = option<std::optional<Scalar>>(options, "scale"),
      .heads_inside = true,
      .takes_any_length = option<std::optional<bool>>(options, "takes_any_length").value_or(false)};
  if (const nb::object mask = options.attr("get")("mask"); !mask.is_none())
    attention.mask = tensor_from(mask);
  if (options.contains("blocks")) attention.blocks = blocks_from(options["blocks"]);
  return attention;
}

std::vector<int64_t> dims_from(nb::handle dims) {
  return Convert<std::vector<int64_t>>::from(dims, "dims");
}

}  // namespace

void bind_operator_parts(nb::module_& module) {
  module.def("attend", [](nb::handle q, nb::handle k, nb::handle v, const nb::kwargs& options) {
    const auto [y, lse] = nn::attend(attention_from(q, k, v, options));
    return python::to_python(std::vector{y, lse});
  });
  module.def("attention_gradients", [](nb::handle dy, nb::handle q, nb::handle k, nb::handle v,
                                       nb::handle y, nb::handle lse, const nb::kwargs& options) {
    const nn::AttentionGradients gradients =
        nn::attention_gradients(attention_from(q, k, v, options), tensor_from(dy),
                                {tensor_from(y), tensor_from(lse)}, false);
    return python::to_python(std::vector{gradients.dq, gradients.dk, gradients.dv});
  });
  module.def("added_to_rows", [](nb::handle start, nb::handle rows, nb::handle terms) {
    const OpScope scope(here("index_add"));
    return python::to_python(
        ops::added_to_rows(tensor_from(start), tensor_from(rows), tensor_from(terms)));
  });
  module.def("normalize", [](nb::handle x, const nb::list& stages, nb::handle eps) {
    std::vector<std::vector<int64_t>> dims;
    for (const nb::handle stage : stages) dims.push_back(dims_from(stage));
    const auto [h, mean, rstd] =
        nn::normalize(tensor_from(x), dims, nn::Center::Mean, Convert<Scalar>::from(eps, "eps"));
    return python::to_python(std::vector{h, mean.value(), rstd});
  });
  module.def(
      "normalized_gradient", [](nb::handle g, nb::handle h, nb::handle rstd, nb::handle dims) {
        return python::to_python(nn::normalized_gradient(
            tensor_from(g), tensor_from(h), tensor_from(rstd), dims_from(dims), nn::Center::Mean));
      });
}

}  // namespace tegula::python
