#include "convert.h"

#include <bit>

#include "arrays.h"

namespace tegula::python {
namespace {

[[noreturn]] void wrong_type(nb::handle object, std::string_view parameter,
                             std::string_view wanted) {
  if (is_array(object)) {
    reject(ErrorKind::Trace, parameter,
           " is a real array inside a jit function. A trace cannot follow later changes to it: "
           "pass it as an argument");
  }
  reject(ErrorKind::Type, parameter, " must be ", wanted, ", got ", class_name(object));
}

Scalar integer_from(nb::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return value;
  const uint64_t large = PyLong_AsUnsignedLongLong(object.ptr());
  if (PyErr_Occurred() == nullptr) return large;
  PyErr_Clear();
  reject(ErrorKind::Overflow,
         "an integer does not fit 64 bits. If it is meant as a float, write it as one");
}

template <typename T>
std::vector<T> list_from(nb::handle object, std::string_view parameter) {
  if (!is_sequence(object)) return {Convert<T>::from(object, parameter)};
  std::vector<T> items;
  for (const nb::handle item : object)
    items.push_back(Convert<T>::from(item, text("each of ", parameter)));
  return items;
}

/// `names` are in the order of the enum.
template <typename Enum>
Enum choice_from(nb::handle object, std::string_view parameter,
                 const std::vector<std::string>& names) {
  const std::string wanted = text("one of '", join(names, "', '"), "'");
  if (!PyUnicode_Check(object.ptr())) wrong_type(object, parameter, wanted);
  const auto found = std::find(names.begin(), names.end(), to_text(object));
  if (found == names.end())
    reject(ErrorKind::Value, parameter, " must be ", wanted, ", got ", to_text(nb::repr(object)));
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::optional<Scalar> scalar_from(nb::handle object) {
  if (nb::isinstance<Scalar>(object)) return nb::cast<Scalar>(object);
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyLong_Check(object.ptr())) return integer_from(object);
  if (PyFloat_Check(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  const nb::object plain = numpy_scalar_value(object);
  return plain.is_valid() ? scalar_from(plain) : std::nullopt;
}

bool is_sequence(nb::handle object) {
  return PyTuple_Check(object.ptr()) || PyList_Check(object.ptr()) || PyRange_Check(object.ptr());
}

Scalar Convert<Scalar>::from(nb::handle object, std::string_view parameter) {
  if (nb::isinstance<Tensor>(object)) return Scalar(nb::cast<const Tensor&>(object));
  const std::optional<Scalar> scalar = scalar_from(object);
  if (!scalar) wrong_type(object, parameter, "a number");
  return *scalar;
}

bool Convert<bool>::from(nb::handle object, std::string_view parameter) {
  const std::optional<Scalar> scalar = scalar_from(object);
  if (!scalar || scalar->is_float()) wrong_type(object, parameter, "a bool");
  return static_cast<bool>(*scalar);
}

int64_t Convert<int64_t>::from(nb::handle object, std::string_view parameter) {
  const std::optional<Scalar> scalar = scalar_from(object);
  if (!scalar || scalar->is_float() || scalar->is_bool()) {
    if (!scalar) wrong_type(object, parameter, "an int");
    reject(ErrorKind::Type, parameter, " must be an int, got ",
           scalar->is_float() ? "float" : "bool");
  }
  return scalar->as_int();
}

Operand Convert<Operand>::from(nb::handle object, std::string_view parameter) {
  if (nb::isinstance<Tensor>(object)) return nb::cast<Tensor>(object);
  const std::optional<Scalar> scalar = scalar_from(object);
  if (!scalar) wrong_type(object, parameter, "a tensor or a number");
  return *scalar;
}

Tensor Convert<Tensor>::from(nb::handle object, std::string_view parameter) {
  const Operand operand = Convert<Operand>::from(object, parameter);
  if (operand.tensor() == nullptr)
    reject(ErrorKind::Type, parameter, " must be a tensor, got a number");
  return *operand.tensor();
}

DType Convert<DType>::from(nb::handle object, std::string_view parameter) {
  const std::optional<DType> dtype = dtype_from(object);
  if (!dtype) {
    reject(ErrorKind::Type, parameter, " must be a dtype that Tegula has, such as tg.float32, got ",
           to_text(nb::repr(object)));
  }
  return *dtype;
}

Dims Convert<Dims>::from(nb::handle object, std::string_view parameter) {
  return object.is_none() ? Dims() : Dims(list_from<int64_t>(object, parameter));
}

Sizes Convert<Sizes>::from(nb::handle object, std::string_view parameter) {
  return list_from<Scalar>(object, parameter);
}

std::vector<int64_t> Convert<std::vector<int64_t>>::from(nb::handle object,
                                                         std::string_view parameter) {
  return list_from<int64_t>(object, parameter);
}

OperandList Convert<OperandList>::from(nb::handle object, std::string_view parameter) {
  if (!is_sequence(object)) wrong_type(object, parameter, "a list or tuple of tensors");
  return list_from<Operand>(object, parameter);
}

Rounding Convert<Rounding>::from(nb::handle object, std::string_view parameter) {
  std::vector<std::string> names(kRoundingCount);
  for (int i = 0; i < kRoundingCount; ++i) names[i] = to_string(static_cast<Rounding>(i));
  return choice_from<Rounding>(object, parameter, names);
}

Precision Convert<Precision>::from(nb::handle object, std::string_view parameter) {
  return choice_from<Precision>(object, parameter, {"high", "fast"});
}

Join Convert<Join>::from(nb::handle object, std::string_view parameter) {
  return choice_from<Join>(object, parameter, {"add", "multiply"});
}

TopkAlgorithm Convert<TopkAlgorithm>::from(nb::handle object, std::string_view parameter) {
  return choice_from<TopkAlgorithm>(object, parameter, {"auto", "merge", "select"});
}

std::vector<ValuesAndIndices> Convert<std::vector<ValuesAndIndices>>::from(
    nb::handle object, std::string_view parameter) {
  constexpr std::string_view kWanted = "a list of (values, indices) pairs of tensors";
  if (!is_sequence(object)) wrong_type(object, parameter, kWanted);
  std::vector<ValuesAndIndices> pairs;
  for (const nb::handle pair : object) {
    if (!is_sequence(pair) || nb::len(pair) != 2) wrong_type(pair, parameter, kWanted);
    for (const nb::handle item : pair) {
      if (!nb::isinstance<Tensor>(item)) wrong_type(item, parameter, kWanted);
    }
    pairs.push_back({nb::cast<Tensor>(pair[0]), nb::cast<Tensor>(pair[1])});
  }
  return pairs;
}

Combine Convert<Combine>::from(nb::handle object, std::string_view parameter) {
  return choice_from<Combine>(object, parameter, {"sum", "prod", "max", "min"});
}

GeluApproximation Convert<GeluApproximation>::from(nb::handle object, std::string_view parameter) {
  return choice_from<GeluApproximation>(object, parameter, {"none", "tanh"});
}

Atomic Convert<Atomic>::from(nb::handle object, std::string_view parameter) {
  return choice_from<Atomic>(object, parameter, {"add", "max", "min"});
}

nn::Reduction Convert<nn::Reduction>::from(nb::handle object, std::string_view parameter) {
  return choice_from<nn::Reduction>(object, parameter, {"mean", "sum", "none"});
}

Layout Convert<Layout>::from(nb::handle object, std::string_view parameter) {
  return choice_from<Layout>(object, parameter, {"nd", "nz"});
}

ScaleRounding Convert<ScaleRounding>::from(nb::handle object, std::string_view parameter) {
  return choice_from<ScaleRounding>(object, parameter, {"floor", "ceil"});
}

std::string Convert<std::string>::from(nb::handle object, std::string_view parameter) {
  if (!PyUnicode_Check(object.ptr())) wrong_type(object, parameter, "a string");
  return to_text(object);
}

std::vector<Padding> Convert<std::vector<Padding>>::from(nb::handle object,
                                                         std::string_view parameter) {
  std::vector<Padding> paddings;
  for (const nb::handle entry :
       is_sequence(object) ? nb::borrow(object) : nb::object(nb::make_tuple(object))) {
    const std::vector<int64_t> sides = list_from<int64_t>(entry, parameter);
    if (sides.size() != (is_sequence(entry) ? 2 : 1))
      reject(ErrorKind::Value, "each entry of ", parameter, " must be an int or (before, after)");
    paddings.emplace_back(sides.front(), sides.back());
  }
  return paddings;
}

std::vector<Placed> Convert<std::vector<Placed>>::from(nb::handle object,
                                                       std::string_view parameter) {
  constexpr std::string_view kWanted = "a list of (src, offsets) pairs, unless offsets are given";
  if (!is_sequence(object)) wrong_type(object, parameter, kWanted);
  std::vector<Placed> pieces;
  for (const nb::handle pair : object) {
    if (!is_sequence(pair) || nb::len(pair) != 2) wrong_type(pair, parameter, kWanted);
    pieces.push_back(
        {Convert<Operand>::from(pair[0], "src"), Convert<Sizes>::from(pair[1], "offsets")});
  }
  return pieces;
}

nb::object to_python(const Tensor& tensor) { return nb::cast(tensor, nb::rv_policy::copy); }

nb::object number_to_python(ir::ScalarKind kind, int64_t bits) {
  if (kind == ir::ScalarKind::Bool) return nb::bool_(bits != 0);
  return kind == ir::ScalarKind::Real ? nb::object(nb::float_(std::bit_cast<double>(bits)))
                                      : nb::int_(bits);
}

nb::object to_python(const Scalar& scalar) {
  if (!scalar.is_constant()) return nb::cast(scalar, nb::rv_policy::copy);
  return number_to_python(scalar.state().kind, scalar.state().value.constant_term());
}

nb::object to_python(const ValuesAndIndices& pair) {
  return nb::module_::import_("tegula.results")
      .attr("ValuesAndIndices")(to_python(pair.values), to_python(pair.indices));
}

}  // namespace tegula::python
