// The Python signature and docstring of the debugging ops.
#include "op_table.h"

namespace tegula::python {
namespace {

std::vector<Operand> arguments_from(nb::handle args) {
  return is_sequence(args) ? Convert<OperandList>::from(args, "args")
                           : OperandList{Convert<Operand>::from(args, "each of args")};
}

std::string path_from(nb::handle path) {
  if (!PyUnicode_Check(path.ptr()) && !nb::hasattr(path, "__fspath__"))
    reject(ErrorKind::Type, "path must be a string or a path, got ", class_name(path));
  const nb::bytes encoded(nb::module_::import_("os").attr("fsencode")(path));
  return {encoded.c_str(), encoded.size()};
}

}  // namespace

void def_debugging(OpTable& table) {
  table.def(
      "print_if", "cond, fmt, *args=()",
      "If the scalar `cond` holds, prints the line `fmt`, with each {} replaced by a scalar or a "
      "tensor's valid box.",
      +[](In cond, const std::string& format, nb::handle args) {
        print_if(cond, format, arguments_from(args));
        return nb::object(nb::none());
      });
  table.def(
      "dump", "x, path, *args=(), cond=True",
      "If the scalar `cond` holds, writes the valid box of x as a .npy file. The scalars in `args` "
      "fill each {} in `path`.",
      +[](In x, nb::handle path, nb::handle args, In cond) {
        dump(x, path_from(path), arguments_from(args), cond);
        return nb::object(nb::none());
      });
  table.def(
      "allclose", "a, b, rtol=1e-5, atol=1e-8, equal_nan=False",
      "Whether every a is within atol + rtol * abs(b) of b: a Python bool, or inside `jit` a "
      "run-time scalar.",
      +[](In a, In b, const Scalar& rtol, const Scalar& atol, bool equal_nan) {
        return to_python(allclose(a, b, rtol, atol, equal_nan));
      });
}

}  // namespace tegula::python
