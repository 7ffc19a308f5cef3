// The Python signature and docstring of the ops that take a combiner.
#include "op_table.h"
#include "watch.h"

namespace tegula::python {
namespace {

/// A tuple or a list, or one item in place of that.
OperandList operands_from(nb::handle object, std::string_view parameter) {
  return is_sequence(object) ? Convert<OperandList>::from(object, parameter)
                             : OperandList{Convert<Operand>::from(object, parameter)};
}

/// In the form in which `tensors` came.
nb::object shaped_like(nb::handle tensors, const std::vector<Tensor>& items) {
  return is_sequence(tensors) ? to_python(items) : to_python(items.at(0));
}

Combiner combiner_from(nb::handle function, nb::handle tensors) {
  if (PyCallable_Check(function.ptr()) == 0)
    reject(ErrorKind::Type, "combine must be a function, got ", class_name(function));
  return [=](const std::vector<Tensor>& left, const std::vector<Tensor>& right) {
    const auto call = [&] {
      return function(shaped_like(tensors, left), shaped_like(tensors, right));
    };
    // Outside `jit` too, a change to what the function reads must lead to a new trace.
    Watch* watch = Watch::current();
    const nb::object returned = watch != nullptr ? watch->run(function, true, call) : call();
    std::vector<Tensor> results;
    for (const nb::handle item : is_sequence(returned) ? returned : nb::make_tuple(returned)) {
      if (!nb::isinstance<Tensor>(item))
        reject(ErrorKind::Type, "combine must return tensors, got ", class_name(item));
      results.push_back(nb::cast<const Tensor&>(item));
    }
    return results;
  };
}

}  // namespace

void def_combiners(OpTable& table) {
  table.def(
      "associative_scan", "combine, tensors, dim, *, reverse=False",
      "The running totals along `dim` of a tuple of tensors of one shape, by an associative and "
      "elementwise `combine(left, right)`. That takes two tuples of 0-d tensors, of which `left` "
      "comes earlier in the scan, and returns one. A lone tensor may stand for each tuple.",
      +[](nb::handle combine, nb::handle tensors, int64_t dim, bool reverse) {
        return shaped_like(tensors,
                           associative_scan(combiner_from(combine, tensors),
                                            operands_from(tensors, "tensors"), dim, reverse));
      });
  table.def(
      "reduce", "combine, tensors, dim, initial, keepdim=False",
      "The totals over `dim` by a `combine` as in `associative_scan`, which must be commutative "
      "too; `verify` checks that. `initial` has a number for each tensor, and is joined in once.",
      +[](nb::handle combine, nb::handle tensors, const Dims& dim, nb::handle initial,
          bool keepdim) {
        return shaped_like(
            tensors, reduce(combiner_from(combine, tensors), operands_from(tensors, "tensors"), dim,
                            operands_from(initial, "initial"), keepdim));
      });
}

}  // namespace tegula::python
