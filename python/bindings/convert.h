// The parameters and results of ops, from and to Python. Each type also gives its annotation, from
// which the stubs are written.
#pragma once

#include "python.h"
#include "tegula/nn.h"

namespace tegula::python {

template <typename T>
struct Convert;

#define TEGULA_PARAMETER(Type, text)                                 \
  template <>                                                        \
  struct Convert<Type> {                                             \
    static std::string annotation() { return text; }                 \
    static Type from(nb::handle object, std::string_view parameter); \
  }
TEGULA_PARAMETER(bool, "bool");
TEGULA_PARAMETER(int64_t, "int");
TEGULA_PARAMETER(Scalar, "Number");
TEGULA_PARAMETER(Operand, "Operand");
TEGULA_PARAMETER(Tensor, "Tensor | Array");
TEGULA_PARAMETER(DType, "DTypeLike");
TEGULA_PARAMETER(Dims, "int | Sequence[int] | None");
TEGULA_PARAMETER(Sizes, "Integer | Sequence[Integer]");
TEGULA_PARAMETER(std::vector<int64_t>, "int | Sequence[int]");
TEGULA_PARAMETER(OperandList, "Sequence[Operand]");
TEGULA_PARAMETER(Rounding, "Rounding");
TEGULA_PARAMETER(Precision, "Precision");
TEGULA_PARAMETER(Join, R"(Literal["add", "multiply"])");
TEGULA_PARAMETER(TopkAlgorithm, R"(Literal["auto", "merge", "select"])");
TEGULA_PARAMETER(std::vector<ValuesAndIndices>, "Sequence[Sequence[Operand]]");
TEGULA_PARAMETER(Combine, R"(Literal["sum", "prod", "max", "min"])");
TEGULA_PARAMETER(GeluApproximation, R"(Literal["none", "tanh"])");
TEGULA_PARAMETER(Atomic, R"(Literal["add", "max", "min"])");
TEGULA_PARAMETER(nn::Reduction, R"(Literal["mean", "sum", "none"])");
TEGULA_PARAMETER(Layout, R"(Literal["nd", "nz"])");
TEGULA_PARAMETER(ScaleRounding, R"(Literal["floor", "ceil"])");
TEGULA_PARAMETER(std::string, "str");
TEGULA_PARAMETER(std::vector<Padding>, "int | Sequence[int | Sequence[int]]");
TEGULA_PARAMETER(std::vector<Placed>, "Any");
#undef TEGULA_PARAMETER

template <typename T>
struct Convert<std::optional<T>> {
  static std::string annotation() { return Convert<T>::annotation() + " | None"; }
  static std::optional<T> from(nb::handle object, std::string_view parameter) {
    return object.is_none() ? std::nullopt : std::optional<T>(Convert<T>::from(object, parameter));
  }
};

/// For an op that looks at the argument itself.
template <>
struct Convert<nb::handle> {
  static std::string annotation() { return "Any"; }
  static nb::handle from(nb::handle object, std::string_view /*parameter*/) { return object; }
};

/// A Python or NumPy number, or a run-time scalar.
std::optional<Scalar> scalar_from(nb::handle object);
bool is_sequence(nb::handle object);

nb::object to_python(const Tensor& tensor);
/// A constant becomes a plain Python number.
nb::object to_python(const Scalar& scalar);
nb::object to_python(const ValuesAndIndices& pair);
inline nb::object to_python(nb::object object) { return object; }

template <typename T>
nb::object to_python(const std::vector<T>& items) {
  nb::list list;
  for (const T& item : items) list.append(to_python(item));
  return nb::tuple(list);
}

nb::object number_to_python(ir::ScalarKind kind, int64_t bits);

}  // namespace tegula::python
