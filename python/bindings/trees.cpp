#include "trees.h"

#include <bit>

#include "convert.h"
#include "cuda/device.h"
#include "places.h"
#include "support/hash.h"

namespace tegula::python {
namespace {

/// Stops a list that holds itself.
constexpr int kDeepestNesting = 32;

enum class Kind : uint8_t { Array, Real, Integer, NumPyScalar, Other, Sequence, Dict, Record };

bool is_nesting(Kind kind) { return kind >= Kind::Sequence; }

nb::object call_arguments(const char* name, nb::handle object) {
  return nb::module_::import_("tegula.arguments").attr(name)(object);
}

/// What to specialise on for `object`; null if it could change, which a trace would not see.
nb::object key_of(nb::handle object) {
  PyObject* raw = object.ptr();
  if (raw == Py_None || PyLong_Check(raw) || PyUnicode_Check(raw) || dtype_from(object))
    return nb::borrow(object);
  nb::object key = call_arguments("key_of", object);
  return key.is_none() ? nb::object() : key;
}

/// A dataclass, unless it is frozen and holds only constants: then it is one itself.
bool is_record(nb::handle object) {
  PyTypeObject* type = Py_TYPE(object.ptr());
  return type->tp_new == PyBaseObject_Type.tp_new &&
         nb::hasattr(object.type(), "__dataclass_fields__") && !key_of(object).is_valid();
}

Kind kind_of(nb::handle object) {
  PyObject* raw = object.ptr();
  if (PyFloat_CheckExact(raw)) return Kind::Real;
  if (PyLong_CheckExact(raw)) return Kind::Integer;
  if (raw == Py_None || PyBool_Check(raw) || PyUnicode_Check(raw)) return Kind::Other;
  if (PyTuple_Check(raw) || PyList_CheckExact(raw)) return Kind::Sequence;
  if (PyDict_CheckExact(raw)) return Kind::Dict;
  if (is_array(object) || placeholder_of(object) != nullptr) return Kind::Array;
  if (PyFloat_Check(raw)) return Kind::Real;
  if (numpy_scalar_value(object).is_valid()) return Kind::NumPyScalar;
  return is_record(object) ? Kind::Record : Kind::Other;
}

/// What a container holds.
struct Items {
  explicit Items(nb::handle container) {
    if (PyDict_CheckExact(container.ptr())) {
      keys = nb::tuple(container);
      values = nb::tuple(container.attr("values")());
    } else if (PyTuple_Check(container.ptr()) || PyList_Check(container.ptr())) {
      values = nb::tuple(container);
    } else {
      const nb::object parts = call_arguments("attributes_of", container);
      keys = parts[0];
      values = nb::tuple(parts[1]);
      sizes = parts[2];
    }
  }

  /// Whether it is a field that is annotated `tg.Size`.
  bool is_size(size_t item) const {
    return sizes.is_valid() && PySet_Contains(sizes.ptr(), PyTuple_GET_ITEM(keys.ptr(), item)) == 1;
  }

  /// A tuple; null for a sequence.
  nb::object keys;
  nb::tuple values;
  nb::object sizes;
};

/// The values, and then the keys if there are any.
nb::list contents_of(nb::handle container) {
  const Items items(container);
  nb::list contents;
  contents.extend(items.values);
  if (items.keys.is_valid()) contents.extend(items.keys);
  return contents;
}

/// `keys` is as in Items.
std::string item_name(const std::string& container, nb::handle type, nb::handle keys, size_t item) {
  const nb::object labels =
      keys.is_valid() ? nb::borrow(keys) : nb::getattr(type, "_fields", nb::none());
  const bool is_labelled = PyTuple_Check(labels.ptr()) && item < nb::len(labels);
  return text(container, container.empty() ? "" : ".",
              is_labelled ? to_text(nb::str(nb::object(labels[item]))) : text(item));
}

void require_shallow(int depth) {
  if (depth > kDeepestNesting)
    fail(ErrorKind::Value, "nests containers more than ", kDeepestNesting, " deep");
}

void add_leaves(nb::handle tree, nb::list& leaves, int depth) {
  require_shallow(depth);
  if (!is_nesting(kind_of(tree))) return leaves.append(tree);
  const Items items(tree);
  for (const nb::handle item : items.values) add_leaves(item, leaves, depth + 1);
}

}  // namespace

Leaves::~Leaves() {
  for (PyObject* object : objects_.span()) Py_DECREF(object);
  for (PyObject* array : arrays_.span()) Py_DECREF(array);
}

void Leaves::add_object(nb::handle object) { objects_.append() = object.inc_ref().ptr(); }

void Leaves::add_array(nb::handle object) {
  Imported imported;
  imported.ignores_gradients = ignores_gradients_;
  if (const Imported* placeholder = placeholder_of(object)) {
    imported = *placeholder;
    lacks_data_ = true;
  } else {
    import_array(object, imported);
  }
  needs_torch_ |= imported.needs_torch;
  if (needs_torch_) return;
  const bool is_on_device = imported.framework == Framework::TorchDevice;
  // A function may ask its tensors for their device, so those get a trace of their own.
  if (is_on_device) tokens_.append() = -1;
  if (views_.size() > 0) {
    const bool were_on_device = framework_ == Framework::TorchDevice;
    if (imported.view.device != views_[0].device || is_on_device != were_on_device) {
      const auto name = [](Device device, bool is_tegula) {
        return is_tegula ? text("tegula:", std::max(device.cuda_index, 0)) : text(device);
      };
      fail(ErrorKind::Value, "is on ", name(imported.view.device, is_on_device),
           ", but the arrays before it are on ", name(views_[0].device, were_on_device),
           ". Move them all to one device");
    }
    mixes_frameworks_ |= imported.framework != framework_;
  }
  views_.append() = imported.view;
  letters_.append() = kTensorLetter;
  // Another thread may drop it from its list while the kernel runs.
  arrays_.append() = object.inc_ref().ptr();
  if (imported.copy.is_valid()) copies_.push_front(std::move(imported.copy));
  framework_ = std::max(framework_, imported.framework);
}

void Leaves::add_scalar(ir::ScalarKind kind, int64_t bits) {
  scalars_.append() = bits;
  scalar_kinds_.append() = kind;
  letters_.append() = letter_of(kind);
}

Stream Leaves::choose_stream() const {
  if (lacks_data_)
    fail(ErrorKind::Value, "a Placeholder has no data, so it can only be compiled for");
  Stream stream{arguments().device()};
  if (framework_ == Framework::TorchDevice)
    stream.handle = torch::join_device_stream(stream.device);
  if (!stream.device.is_cuda()) return stream;
  if (framework_ == Framework::Torch) stream.handle = torch::current_stream(stream.device);
  if (framework_ == Framework::CuPy) stream.handle = cupy::current_stream(stream.device);
  for (size_t i = 0; mixes_frameworks_ && i < arrays_.size(); ++i) {
    if (!torch::is_tensor(arrays_[i])) dlpack::share(arrays_[i], stream.handle);
  }
  return stream;
}

void Leaves::hand_back(const Stream& stream) {
  if (!stream.device.is_cuda() || (!mixes_frameworks_ && framework_ != Framework::DLPack)) return;
  bool has_unknown_producer = false;
  // JAX cannot donate an array while its capsule lives.
  bool may_be_donated = false;
  std::optional<cuda::Event> done;
  for (PyObject* array : arrays_.span()) {
    if (torch::is_tensor(array)) continue;
    const bool is_cupy = cupy::is_array(array);
    has_unknown_producer |= !is_cupy;
    may_be_donated |= !is_cupy && !is_device_array(array);
    void* const own = is_cupy ? cupy::current_stream(stream.device) : nullptr;
    if (own == stream.handle) continue;
    if (!done) done.emplace(stream);
    done->precede(own);
  }
  if (has_unknown_producer) dlpack::hold(stream, std::move(copies_), may_be_donated);
}

void Leaves::add(nb::handle object, bool is_size, int depth) {
  require_shallow(depth);
  const Kind kind = kind_of(object);
  if (kind == Kind::NumPyScalar) return add(numpy_scalar_value(object), is_size, depth);
  tokens_.append() = static_cast<int64_t>(kind);
  switch (kind) {
    case Kind::Array: return add_array(object);
    case Kind::Real:
      return add_scalar(ir::ScalarKind::Real,
                        std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(object.ptr())));
    case Kind::Integer: {
      if (!is_size) return add_object(object);
      int overflow = 0;
      add_scalar(ir::ScalarKind::Integer, PyLong_AsLongLongAndOverflow(object.ptr(), &overflow));
      if (overflow != 0) fail(ErrorKind::Overflow, "is a tg.Size that does not fit int64");
      return;
    }
    case Kind::Sequence:
      add_object(object.type());
      tokens_.append() = static_cast<int64_t>(nb::len(object));
      for (const nb::handle item : object) add(item, is_size, depth + 1);
      return;
    case Kind::Dict:
      tokens_.append() = static_cast<int64_t>(nb::len(object));
      for (const auto [name, value] : nb::borrow<nb::dict>(object)) {
        const nb::object key = key_of(name);
        if (!key.is_valid())
          fail(ErrorKind::Type, "has a dict key of type ", class_name(name),
               "; use strings or ints");
        add_object(key);
        add(value, is_size, depth + 1);
      }
      return;
    case Kind::Record: {
      const Items items(object);
      add_object(object.type());
      add_object(items.keys);
      for (size_t k = 0; k < items.values.size(); ++k)
        add(items.values[k], is_size || items.is_size(k), depth + 1);
      return;
    }
    default: break;
  }
  if (derives_from(object, "SymInt") || derives_from(object, "SymFloat") ||
      derives_from(object, "SymBool")) {
    needs_torch_ = true;
    return;
  }
  if (nb::isinstance<Tensor>(object))
    Trace::require_current(nb::cast<const Tensor&>(object).state().trace.get(), "tensor");
  if (nb::isinstance<Scalar>(object))
    Trace::require_current(nb::cast<const Scalar&>(object).state().trace.get(), "scalar");
  const nb::object key = key_of(object);
  if (!key.is_valid()) {
    fail(ErrorKind::Type, "is a ", class_name(object),
         ", which could change without the trace noticing. Pass arrays, numbers, strings, dtypes, "
         "enums, functions, or tuples, lists, dicts and dataclasses of those");
  }
  add_object(key);
}

size_t Leaves::hash() const {
  size_t hash = 0;
  for (const int64_t token : tokens_.span()) hash = mix_hash(hash, token);
  for (PyObject* object : objects_.span()) hash = mix_hash(hash, nb::hash(object));
  return hash;
}

bool Leaves::matches(const Key& key) const {
  // True equals 1, but does not trace like it.
  const auto same = [](nb::handle a, nb::handle b) {
    return a.is(b) || (a.type().is(b.type()) && a.equal(b));
  };
  return std::ranges::equal(tokens_.span(), key.tokens) &&
         std::ranges::equal(objects_.span(), key.objects, same);
}

Key Leaves::key() const {
  Key key{{tokens_.span().begin(), tokens_.span().end()}, {}};
  for (PyObject* object : objects_.span()) key.objects.push_back(nb::borrow(object));
  return key;
}

void name_leaves(nb::handle object, bool is_size, const std::string& name,
                 std::vector<std::string>& names) {
  const Kind kind = kind_of(object);
  if (kind == Kind::NumPyScalar)
    return name_leaves(numpy_scalar_value(object), is_size, name, names);
  if (kind == Kind::Array || kind == Kind::Real || (kind == Kind::Integer && is_size))
    names.push_back(name);
  if (!is_nesting(kind)) return;
  const Items items(object);
  for (size_t k = 0; k < items.values.size(); ++k) {
    name_leaves(items.values[k], is_size || items.is_size(k),
                item_name(name, object.type(), items.keys, k), names);
  }
}

nb::list leaves_of(nb::handle tree) {
  nb::list leaves;
  add_leaves(tree, leaves, 0);
  return leaves;
}

nb::object items_of(nb::handle tree) {
  if (!is_nesting(kind_of(tree))) return nb::none();
  const Items items(tree);
  nb::dict all;
  for (size_t k = 0; k < items.values.size(); ++k)
    all[items.keys.is_valid() ? nb::object(items.keys[k]) : nb::int_(k)] = items.values[k];
  return all;
}

nb::object StandIns::replace(nb::handle object, bool is_size) {
  const Kind kind = kind_of(object);
  if (kind == Kind::NumPyScalar) return replace(numpy_scalar_value(object), is_size);
  if (kind == Kind::Array) return to_python(tensors_.at(next_tensor_++));
  if (kind == Kind::Real || (kind == Kind::Integer && is_size))
    return to_python(scalars_.at(next_scalar_++));
  if (!is_nesting(kind)) return nb::borrow(object);
  return copies_.copy(object, [&](nb::handle item, bool is_size_field) {
    return replace(item, is_size || is_size_field);
  });
}

nb::object Copies::copy(nb::handle container,
                        const std::function<nb::object(nb::handle, bool)>& replace) {
  const Items items(container);
  nb::list values;
  for (size_t k = 0; k < items.values.size(); ++k)
    values.append(replace(items.values[k], items.is_size(k)));
  nb::object made = ResultLayout::container_like(container.type(), items.keys, nb::tuple(values));
  if (!PyTuple_Check(made.ptr())) containers_.emplace_back(made, contents_of(made));
  return made;
}

nb::object Copies::with_leaves(nb::handle tree, const nb::list& leaves) {
  size_t next = 0;
  const std::function<nb::object(nb::handle, bool)> replace = [&](nb::handle part, bool) {
    return is_nesting(kind_of(part)) ? copy(part, replace) : nb::object(leaves[next++]);
  };
  return replace(tree, false);
}

void Copies::require_unchanged() const {
  for (const auto& [container, before] : containers_) {
    const nb::list after = contents_of(container);
    bool same = after.size() == before.size();
    for (size_t i = 0; same && i < after.size(); ++i)
      same = nb::object(after[i]).is(nb::object(before[i]));
    if (same) continue;
    reject(ErrorKind::Trace, "the function changed a ", class_name(container),
           " that it was given, which the caller would never see. Write to the tensor itself "
           "(xs[i] -= y, or "
           "xs[i][...] = y), or return the new values");
  }
}

ResultLayout::ResultLayout(nb::handle returned, std::vector<Operand>& leaves, int depth) {
  require_shallow(depth);
  if (nb::isinstance<Tensor>(returned) || nb::isinstance<Scalar>(returned)) {
    position_ = static_cast<int>(leaves.size());
    leaves.push_back(Convert<Operand>::from(returned, "the result"));
    return;
  }
  const Kind kind = kind_of(returned);
  if (kind == Kind::Array) {
    reject(
        ErrorKind::Trace,
        "the function returned a real array, which a trace cannot follow: pass it as an argument");
  }
  if (!is_nesting(kind)) {
    if (kind == Kind::Other && !key_of(returned).is_valid()) {
      reject(ErrorKind::Type, "the function returned a ", class_name(returned),
             ". Return tensors, numbers, strings or None, or tuples, lists, dicts and dataclasses "
             "of those");
    }
    constant_ = nb::borrow(returned);
    return;
  }
  type_ = nb::borrow(returned.type());
  const Items items(returned);
  keys_ = items.keys;
  for (const nb::handle item : items.values) children_.emplace_back(item, leaves, depth + 1);
}

void ResultLayout::name_leaves(const std::string& name, std::vector<std::string>& names) const {
  if (position_ >= 0) names.push_back(name);
  for (size_t i = 0; i < children_.size(); ++i)
    children_[i].name_leaves(item_name(name, type_, keys_, i), names);
}

void ResultLayout::traverse(Visitor& visit) const {
  visit(constant_);
  visit(type_);
  visit(keys_);
  for (const ResultLayout& child : children_) child.traverse(visit);
}

nb::object ResultLayout::container_like(nb::handle type, nb::handle keys, nb::object items) {
  const auto is = [&](PyTypeObject& builtin) {
    return type.ptr() == reinterpret_cast<PyObject*>(&builtin);
  };
  if (is(PyTuple_Type)) return items;
  if (is(PyDict_Type)) return type(nb::module_::import_("builtins").attr("zip")(keys, items));
  if (keys.is_valid()) {
    // Its `__init__` might compute other values from these.
    nb::object record = type.attr("__new__")(type);
    for (size_t k = 0; k < nb::len(keys); ++k) {
      if (PyObject_GenericSetAttr(record.ptr(), PyTuple_GET_ITEM(keys.ptr(), k),
                                  PyTuple_GET_ITEM(items.ptr(), k)) != 0)
        throw nb::python_error();
    }
    return record;
  }
  return nb::hasattr(type, "_make") ? type.attr("_make")(items) : type(items);
}

}  // namespace tegula::python
