#include "subscripts.h"

#include <algorithm>
#include <numeric>

#include "convert.h"
#include "ops/common.h"
#include "ops/lookalikes.h"
#include "torch_calls.h"

namespace tegula::python {
namespace {

/// A list of integers, as a vector.
Tensor listed(nb::handle list) {
  OperandList items;
  for (const nb::handle item : list) {
    const Scalar place = Convert<Scalar>::from(item, "each item of a list that is an index");
    if (place.is_bool() || place.is_float())
      reject(ErrorKind::Type, "a list that is an index must hold integers");
    items.emplace_back(full({}, place, int64));
  }
  return items.empty() ? full({0}, 0, int64) : stack(items);
}

/// Forms that PyTorch reads as old NumPy did.
void refuse_legacy_forms(nb::handle subscripts) {
  if (!is_sequence(subscripts) && !nb::isinstance<Tensor>(subscripts)) return;
  const bool is_list = PyList_Check(subscripts.ptr());
  for (const nb::handle entry :
       is_sequence(subscripts) ? nb::borrow(subscripts) : nb::object(nb::make_tuple(subscripts))) {
    if (!nb::isinstance<Tensor>(entry)) continue;
    if (is_list && means_torchs()) {
      reject(ErrorKind::Trace,
             "PyTorch reads a list of tensors as a tuple. Write x[i, j] for that, or "
             "x[torch.stack([i, j])] for a vector");
    }
    if (nb::cast<const Tensor&>(entry).dtype() == uint8 && means_torchs()) {
      reject(
          ErrorKind::Trace,
          "PyTorch takes a uint8 index for a mask. Use .bool() for a mask, or .long() for places");
    }
  }
}

/// An index in two steps: a view, and then the tensors that pick from some of its dims.
struct Index {
  std::vector<Subscript> entries;
  std::vector<Tensor> pickers;
  /// The dim of the view where each picker starts.
  std::vector<int64_t> dims;
  /// In NumPy, an integer beside the pickers is one of them.
  bool is_split_by_numpy = false;

  Index(const Tensor& x, nb::handle object) {
    refuse_legacy_forms(object);
    std::vector<size_t> places;
    for (const nb::handle entry :
         PyTuple_Check(object.ptr()) ? nb::borrow(object) : nb::object(nb::make_tuple(object))) {
      const Tensor* tensor = nb::isinstance<Tensor>(entry) ? nb::inst_ptr<Tensor>(entry) : nullptr;
      if (is_sequence(entry) || (tensor != nullptr && (tensor->ndim() > 0 || is_mask(*tensor)))) {
        places.push_back(entries.size());
        pickers.push_back(tensor != nullptr ? *tensor : listed(entry));
        if (pickers.back().ndim() == 0) {
          // It selects from a new dim of size 1.
          pickers.back() = unsqueeze(pickers.back(), 0);
          entries.emplace_back(NewAxis{});
          continue;
        }
        entries.insert(entries.end(), is_mask(pickers.back()) ? pickers.back().ndim() : 1, Slice{});
      } else {
        entries.push_back(basic(entry));
      }
    }
    const auto is_integer = [](const Subscript& e) { return std::holds_alternative<Scalar>(e); };
    const auto skipped = x.ndim() - std::ranges::count_if(entries, [&](const Subscript& e) {
                           return is_integer(e) || std::holds_alternative<Slice>(e);
                         });
    std::vector<size_t> advanced;
    int64_t dim = 0;
    for (size_t place = 0; place < entries.size(); ++place) {
      const bool picks = std::ranges::count(places, place) > 0;
      if (picks) dims.push_back(dim);
      if (picks || is_integer(entries[place])) advanced.push_back(place);
      if (!is_integer(entries[place]))
        dim += std::holds_alternative<Ellipsis>(entries[place]) ? skipped : 1;
    }
    is_split_by_numpy = !dims.empty() && advanced.back() - advanced.front() >= advanced.size();
  }

  static bool is_mask(const Tensor& picker) { return picker.dtype() == bool_; }
  bool has_mask() const { return std::ranges::any_of(pickers, is_mask); }

  /// The view's dims, with those that are picked from first.
  std::vector<int64_t> order(int rank) const {
    std::vector<int64_t> all = dims;
    for (int dim = 0; dim < rank; ++dim) {
      if (std::ranges::count(dims, dim) == 0) all.push_back(dim);
    }
    return all;
  }

  /// The pickers' dims replace neighbouring dims where those stand, and otherwise come first.
  int64_t first_picked_dim() const {
    const bool are_neighbours = dims.back() - dims.front() + 1 == std::ssize(dims);
    if (!are_neighbours || dims.front() == 0) return 0;
    return is_split_by_numpy && Trace::current().follows_numpy() ? 0 : dims.front();
  }

  int picked_rank() const { return std::ranges::max(pickers, {}, &Tensor::ndim).ndim(); }
  OperandList operands() const { return pickers; }

 private:
  static Subscript basic(nb::handle entry) {
    const auto bound = [&](const char* name) {
      return Convert<std::optional<Scalar>>::from(entry.attr(name), "a slice bound");
    };
    if (entry.is_none()) return NewAxis{};
    if (entry.ptr() == Py_Ellipsis) return Ellipsis{};
    if (PySlice_Check(entry.ptr()))
      return Slice{bound("start"), bound("stop"), bound("step").value_or(1)};
    return Convert<Scalar>::from(entry, "an index");
  }
};

/// `x` with its first `before` dims and the next `after` dims changing places.
Tensor swapped(const Tensor& x, int64_t before, int64_t after) {
  std::vector<int64_t> order(x.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + before, order.begin() + before + after);
  return permute(x, order);
}

/// With new leading dims, or without those of size 1.
Tensor with_rank(Tensor value, int64_t rank) {
  while (value.ndim() > rank && value.size(0) == 1) value = squeeze(value, 0);
  while (value.ndim() < rank) value = unsqueeze(value, 0);
  return value;
}

[[noreturn]] void refuse_mask() {
  reject(ErrorKind::Type,
         "how many elements a mask selects depends on its data, so a mask can only be assigned "
         "one value for all of them, as in x[mask] = 0. Use tg.where or masked_fill, which keep "
         "the shape");
}

void set_where(const Tensor& view, const Index& index, Operand value) {
  if (index.pickers.size() > 1) refuse_mask();
  Tensor mask = index.pickers[0];
  const int64_t first = index.dims[0];
  const int64_t later = view.ndim() - first - mask.ndim();
  for (int dim = 0; dim < mask.ndim(); ++dim) {
    if (mask.size(dim) != view.size(first + dim))
      reject(ErrorKind::Index, "the mask, ", ops::describe(mask.state()), ", does not fit dim ",
             first + dim, " of ", ops::describe(view.state()));
  }
  if (value.tensor() != nullptr) {
    value = with_rank(*value.tensor(), later);
    if (value.tensor()->ndim() > later) refuse_mask();
  }
  for (int dim = 0; dim < later; ++dim) mask = unsqueeze(mask, -1);
  const Tensor values =
      value.tensor() != nullptr ? cast(value, view.dtype()) : full({}, value, view.dtype());
  copy_(view, where(mask, values, view));
}

}  // namespace

nb::object get_item(const Tensor& self, nb::handle subscripts) {
  const OpScope scope(here("index"));
  const Index given(self, subscripts);
  const Tensor view = subscript(self, given.entries);
  if (given.has_mask()) refuse_mask();
  if (!given.pickers.empty()) {
    const Tensor picked = index(permute(view, given.order(view.ndim())), given.operands());
    const int64_t first = given.first_picked_dim();
    return to_python(first == 0 ? picked : clone(swapped(picked, given.picked_rank(), first)));
  }
  const bool is_element =
      view.ndim() == 0 && std::ranges::all_of(given.entries, [](const Subscript& e) {
        return std::holds_alternative<Scalar>(e);
      });
  return to_python(is_element ? ops::as_element(view) : view);
}

void set_item(const Tensor& self, nb::handle subscripts, nb::handle value) {
  const OpScope scope(here("copy_"));
  const Index given(self, subscripts);
  const Tensor view = subscript(self, given.entries);
  Operand source = Convert<Operand>::from(value, "the value");
  if (given.pickers.empty()) {
    ops::assign(view, source);
    if (source.tensor() != nullptr) ops::note_assignment(view.state(), source.tensor()->state());
    return;
  }
  if (given.has_mask()) return set_where(view, given, source);
  if (source.tensor() != nullptr) {
    const int64_t rank = view.ndim() - std::ssize(given.dims) + given.picked_rank();
    source = swapped(with_rank(cast(source, view.dtype()), rank), given.first_picked_dim(),
                     given.picked_rank());
  }
  index_put_(permute(view, given.order(view.ndim())), given.operands(), source);
}

}  // namespace tegula::python
