// Arguments and results may nest in tuples, lists, dicts and dataclasses. These take them apart
// into what a program sees, and put them together again.
#pragma once

#include <forward_list>

#include "arrays.h"
#include "jit/plan_call.h"
#include "slots.h"

namespace tegula::python {

/// What tracing saw of the arguments besides arrays and run-time scalars. Calls with equal keys
/// take the same path through the user's function, as far as their guards hold.
struct Key {
  std::vector<int64_t> tokens;
  std::vector<nb::object> objects;
};

/// The leaves of one call's arguments.
class Leaves {
 public:
  /// With `is_size`, ints are run-time values.
  void add(nb::handle object, bool is_size, int depth = 0);

  /// Call it before `add`.
  void ignore_gradients() { ignores_gradients_ = true; }
  /// Whether PyTorch must see the call; see Imported. If so, no program may run on these leaves.
  bool needs_torch() const { return needs_torch_; }

  size_t hash() const;
  bool matches(const Key& key) const;
  Key key() const;

  ir::Arguments arguments() const {
    return {views_.span(), scalars_.span(), framework_ != Framework::NumPy,
            !is_torch(framework_) && views_.size() > 0};
  }
  std::span<const ir::ScalarKind> scalar_kinds() const { return scalar_kinds_.span(); }
  ArgumentKinds argument_kinds() const { return {letters_.data(), letters_.size()}; }
  nb::handle array(size_t position) const { return arrays_[position]; }
  std::span<PyObject* const> arrays() const { return arrays_.span(); }
  Framework framework() const { return framework_; }
  /// The current stream of `framework()`, for which all the arrays are made ready.
  Stream choose_stream() const;
  /// Once a call's work is queued on that stream: keeps the arrays' other libraries from reading,
  /// writing or reusing their memory before it is done.
  void hand_back(const Stream& stream);

  ~Leaves();

 private:
  void add_array(nb::handle object);
  void add_scalar(ir::ScalarKind kind, int64_t bits);
  void add_object(nb::handle object);

  SmallBuffer<int64_t, 32> tokens_;
  SmallBuffer<PyObject*, 16> objects_;
  SmallBuffer<PyObject*, 16> arrays_;
  SmallBuffer<ir::ArrayView, 8> views_;
  SmallBuffer<int64_t, 8> scalars_;
  SmallBuffer<ir::ScalarKind, 8> scalar_kinds_;
  SmallBuffer<char, 32> letters_;
  std::forward_list<nb::object> copies_;
  Framework framework_ = Framework::NumPy;
  bool mixes_frameworks_ = false;
  bool ignores_gradients_ = false;
  bool needs_torch_ = false;
  bool lacks_data_ = false;
};

/// Adds a name for each array and run-time scalar in the argument called `name`: that, and then the
/// keys, fields and positions that lead to it, with dots between.
void name_leaves(nb::handle object, bool is_size, const std::string& name,
                 std::vector<std::string>& names);

/// All in `tree` that is no container, in order.
nb::list leaves_of(nb::handle tree);

/// What a container holds, as a dict by key or position; None for anything else.
nb::object items_of(nb::handle tree);

/// Makes containers like the caller's, and notices changes to them.
class Copies {
 public:
  /// One like `container`, with what `replace(item, is_size)` gives for each of its items.
  nb::object copy(nb::handle container, const std::function<nb::object(nb::handle, bool)>& replace);
  /// `tree` around other leaves.
  nb::object with_leaves(nb::handle tree, const nb::list& leaves);
  /// A change to a copy would be lost.
  void require_unchanged() const;

 private:
  /// Each with what it held at first.
  std::vector<std::pair<nb::object, nb::list>> containers_;
};

/// Rebuilds arguments, in the order that `Leaves` saw them, around stand-ins for the leaves.
class StandIns {
 public:
  StandIns(const std::vector<Tensor>& tensors, const std::vector<Scalar>& scalars)
      : tensors_(tensors), scalars_(scalars) {}

  nb::object replace(nb::handle object, bool is_size);
  void require_unchanged() const { copies_.require_unchanged(); }

 private:
  const std::vector<Tensor>& tensors_;
  const std::vector<Scalar>& scalars_;
  size_t next_tensor_ = 0;
  size_t next_scalar_ = 0;
  Copies copies_;
};

/// The nesting of what a traced function returned.
class ResultLayout {
 public:
  /// Appends the traced tensors and scalars of `returned` to `leaves`.
  ResultLayout(nb::handle returned, std::vector<Operand>& leaves, int depth = 0);

  /// The same nesting around `leaf(0)`, `leaf(1)`, ...
  template <typename Leaf>
  nb::object build(const Leaf& leaf) const {
    if (position_ >= 0) return leaf(position_);
    if (constant_.is_valid()) return constant_;
    nb::object items = checked(PyTuple_New(static_cast<Py_ssize_t>(children_.size())));
    for (size_t i = 0; i < children_.size(); ++i)
      PyTuple_SET_ITEM(items.ptr(), i, children_[i].build(leaf).release().ptr());
    return container_like(type_, keys_, std::move(items));
  }

  /// As the function of this name does for arguments.
  void name_leaves(const std::string& name, std::vector<std::string>& names) const;

  void traverse(Visitor& visit) const;

  /// A container of `type` holding the tuple `items`. `keys` is for a dict or a dataclass.
  static nb::object container_like(nb::handle type, nb::handle keys, nb::object items);

 private:
  int position_ = -1;
  nb::object constant_;
  nb::object type_;
  nb::object keys_;
  std::vector<ResultLayout> children_;
};

}  // namespace tegula::python
