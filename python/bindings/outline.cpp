// What a framework needs to make an operator of a function: the shapes of its results without any
// data, and a way to hold it to its schema.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <set>

#include "convert.h"
#include "ops/kept_order.h"
#include "ops/magnitudes.h"

namespace tegula::python {
namespace {

using ir::Atom;
using ir::Expr;

/// Turns a trace's sizes into a framework's, whose arithmetic is Python's. `algebra` has the rest:
/// `example(size)`, `assume(condition)`, `minimum(a, b)`, `maximum(a, b)` and `unknown()`.
class ForeignSizes {
 public:
  ForeignSizes(const Trace& trace, nb::handle algebra) : trace_(trace), algebra_(algebra) {}

  int64_t example(nb::handle size) const {
    return nb::cast<int64_t>(algebra_.attr("example")(size));
  }
  void define(int symbol, nb::handle size) { symbols_[symbol] = nb::borrow(size); }

  void assume(const nb::object& size, int comparison, int64_t value) const {
    algebra_.attr("assume")(
        checked(PyObject_RichCompare(size.ptr(), nb::int_(value).ptr(), comparison)));
  }

  /// Each choice that the example made on the way becomes an assumption.
  nb::object translate(const Expr& e) {
    if (!trace_.example(e)) {
      nb::object& size = unknown_[e];
      if (!size.is_valid()) size = algebra_.attr("unknown")();
      return size;
    }
    nb::object sum = nb::int_(e.constant_term());
    for (const ir::Term& term : e.terms()) {
      nb::object product = nb::int_(term.coefficient);
      for (const ir::AtomRef& factor : term.factors) product = product * translate(*factor);
      sum = sum + product;
    }
    return sum;
  }

 private:
  nb::object translate(const Atom& atom) {
    if (atom.is_symbol()) return symbols_.at(atom.id);
    const int64_t value = trace_.example(Expr(atom)).value_or(0);
    const nb::object a = translate(atom.operands.front());
    const nb::object b = translate(atom.operands.back());
    switch (atom.kind) {
      case Atom::Kind::Min: return algebra_.attr("minimum")(a, b);
      case Atom::Kind::Max: return algebra_.attr("maximum")(a, b);
      case Atom::Kind::NonNegative: assume(a, value != 0 ? Py_GE : Py_LT, 0); break;
      case Atom::Kind::IsZero: assume(a, value != 0 ? Py_EQ : Py_NE, 0); break;
      case Atom::Kind::FloorDiv: {
        const bool divides = example(b) > 0;
        assume(b, divides ? Py_GT : Py_LE, 0);
        if (divides) return a.floor_div(b);
        break;
      }
      default:
        if (static_cast<ir::RealOp>(atom.id) == ir::RealOp::Opaque) return a;
        // Arithmetic on the bits of floats has no counterpart, so it holds its operands fixed.
        assume(a, Py_EQ, example(a));
        assume(b, Py_EQ, example(b));
    }
    return nb::int_(value);
  }

  const Trace& trace_;
  nb::handle algebra_;
  std::map<int, nb::object> symbols_;
  std::map<Expr, nb::object, ir::ExprOrder> unknown_;
};

using Described = std::pair<nb::object, std::vector<nb::object>>;

/// What the results of a function with `order="keep"` depend on: its `dynamic`, since a dim that
/// always has one element has no place in an order, and the strides of each array.
using Kept = std::pair<std::optional<bool>, std::vector<std::vector<int64_t>>>;

/// A contiguous array at `address`, which is never read.
ir::ArrayView view_of(const Described& array, const ForeignSizes& sizes, uintptr_t address) {
  const std::optional<DType> dtype = dtype_from(array.first);
  if (!dtype) reject(ErrorKind::Type, "Tegula does not support the dtype ", to_text(array.first));
  const int rank = static_cast<int>(array.second.size());
  if (rank > ir::kMaxRank)
    reject(ErrorKind::Value, "an argument has ", rank, " dims; the limit is ", ir::kMaxRank);
  const bool is_packed = dtype == float4_e2m1;
  if (is_packed && rank == 0)
    reject(ErrorKind::Value, "a pair of 4-bit floats has no dim to lie along. Give it one");
  ir::ArrayView view{};
  view.data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  view.dtype = is_packed ? uint8 : *dtype;
  view.packing = {is_packed ? *dtype : uint8};
  view.rank = rank;
  int64_t dense = 1;
  for (int dim = rank - 1; dim >= 0; dense *= view.shape.at(dim--)) {
    view.shape.at(dim) = sizes.example(array.second[dim]);
    view.strides.at(dim) = dense;
  }
  return view;
}

nb::object number_of(const ir::Result& result, ForeignSizes& sizes) {
  if (!Trace::current().example(result.value))
    reject(ErrorKind::Trace, "a graph cannot take a number that comes from tensor data");
  nb::object number = sizes.translate(result.value);
  if (result.scalar_kind == ir::ScalarKind::Integer) return number;
  sizes.assume(number, Py_EQ, sizes.example(number));
  return number_to_python(result.scalar_kind, sizes.example(number));
}

/// A number, or a tensor's dtype, shape and dim order.
nb::object describe(const ir::Traced& traced, const ir::Result& result, ForeignSizes& sizes) {
  if (result.kind == ir::Result::Kind::Scalar) return number_of(result, sizes);
  const auto buffer = std::ranges::find_if(traced.program.buffers, [&](const ir::Buffer& b) {
    return b.kind == ir::Buffer::Kind::Output && b.position == result.position;
  });
  ensure(result.kind == ir::Result::Kind::Output, "an outlined result is not a new tensor");
  const DType dtype = result.packed_dtype == uint8 ? buffer->dtype : result.packed_dtype;
  std::vector<nb::object> shape;
  for (const Expr& size : buffer->shape) shape.push_back(sizes.translate(size));
  return nb::make_tuple(dtype_object(dtype), shape, ir::canonical_order(buffer->order));
}

std::vector<nb::object> outline(nb::handle name, const nb::callable& body,
                                const std::vector<Described>& arrays,
                                const std::vector<nb::object>& integers, nb::handle algebra,
                                const std::optional<Kept>& kept, int gpu) {
  const Trace::Active active;
  active->set_keeps_dim_orders(kept.has_value());
  ForeignSizes sizes(Trace::current(), algebra);
  std::vector<Tensor> tensors;
  std::vector<Scalar> scalars;
  std::vector<ir::ArrayView> views;
  std::vector<int64_t> numbers;
  const std::optional<bool> dynamic = kept ? kept->first : false;
  uintptr_t address = 0;
  for (const Described& array : arrays) {
    const OpScope scope(here(to_text(name)));
    ir::ArrayView& view = views.emplace_back(view_of(array, sizes, address));
    view.device = {gpu};
    if (kept) std::copy_n(kept->second.at(tensors.size()).begin(), view.rank, view.strides.begin());
    address = reinterpret_cast<uintptr_t>(view.byte_range().second);
    unsigned constant_dims = 0;
    for (int dim = 0; dim < view.rank; ++dim) {
      sizes.define(active->builder().program().symbol_count + dim, array.second[dim]);
      const bool is_constant = dynamic ? !*dynamic : dim == view.rank - 1;
      if (is_constant && PyLong_CheckExact(array.second[dim].ptr())) constant_dims |= 1U << dim;
    }
    tensors.push_back(active->add_array(view, constant_dims));
  }
  for (const nb::object& integer : integers) {
    sizes.define(active->builder().program().symbol_count, integer);
    numbers.push_back(sizes.example(integer));
    scalars.push_back(active->add_scalar(ir::ScalarKind::Integer, numbers.back()));
  }

  const nb::object returned = body(to_python(tensors), to_python(scalars));
  const OpScope scope(here(to_text(name)));
  ir::Traced traced = active->finish(Convert<OperandList>::from(returned, "the results"));
  if (kept) ops::keep_dim_orders(traced, {views, numbers});
  for (const auto& [symbol, value] : traced.signature.definitions)
    sizes.define(symbol, sizes.translate(value));
  for (const Expr& guard : traced.signature.guards) {
    // The real call checks a limit, which here would fix every size in it.
    if (!ops::is_limit(guard)) sizes.assume(sizes.translate(guard), Py_NE, 0);
  }
  std::vector<nb::object> results;
  results.reserve(traced.results.size());
  for (const ir::Result& result : traced.results)
    results.push_back(describe(traced, result, sizes));
  return results;
}

nb::object unaliased(std::vector<Tensor> tensors) {
  const OpScope scope(here("clone"));
  const ir::Program& program = Trace::current().builder().program();
  std::set<std::shared_ptr<Storage>> seen;
  for (Tensor& tensor : tensors) {
    const std::shared_ptr<Storage> storage = tensor.state().storage;
    Trace::require_current(tensor.state().trace.get(), "tensor");
    const bool is_argument =
        storage->buffer >= 0 && program.buffers[storage->buffer].kind == ir::Buffer::Kind::Argument;
    if (is_argument || !seen.insert(storage).second) tensor = clone(tensor);
  }
  return to_python(tensors);
}

int last_write(const Tensor& tensor) {
  const ir::Node* last = tensor.state().storage->last_write;
  return last == nullptr ? -1 : last->id;
}

}  // namespace

void bind_outline(nb::module_& module) {
  module.def("outline", outline, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg("kept") = nb::none(), nb::arg("gpu") = -1,
             "Traces `body(tensors, scalars)` on arrays that are only (dtype, shape), and on "
             "integers, and describes the new tensors that it returns as (dtype, shape, dim "
             "order), and the scalars as numbers. Sizes that "
             "are not ints are symbolic, and are handled by `algebra`.");
  module.def("unaliased", unaliased,
             "The traced tensors, with a copy for each that shares memory with an argument or with "
             "one before it.");
  module.def("last_write", last_write,
             "A number that changes with each write to the storage of a traced tensor.");
}

}  // namespace tegula::python
