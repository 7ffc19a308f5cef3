#include "no_grad.h"

#include "convert.h"
#include "ops/common.h"
#include "ops/lookalikes.h"

namespace tegula::python {

Tensor detached(const Tensor& x) {
  return ops::as_lookalike(clone(x), x, ops::ViewIn::PyTorch, "the tensor itself");
}

void NoGradBlocks::note_grad_mode(bool is_enabled) {
  if (is_open_ && is_enabled) close();
  if (was_enabled_ && !is_enabled) {
    check_new_nodes();
    is_open_ = true;
  }
  was_enabled_ = is_enabled;
}

void NoGradBlocks::note_made(nb::handle tensor) {
  if (is_open_) made_.push_back(nb::borrow(tensor));
}

void NoGradBlocks::close() {
  const OpScope scope(here("no_grad"));
  for (const nb::object& object : std::exchange(made_, {})) {
    auto& tensor = nb::cast<Tensor&>(object);
    const TensorState& state = tensor.state();
    if (Py_REFCNT(object.ptr()) == 1 || !is_float(state.dtype) || !is_open(state.scope.get()) ||
        state.trace.get() != &Trace::current())
      continue;
    try {
      ops::require_unambiguous(state);
    } catch (const Error&) {
      // It is refused wherever it is used.
      continue;
    }
    const int buffer = state.storage->buffer;
    const ir::Buffer* memory = buffer < 0 ? nullptr : &ops::builder().program().buffers[buffer];
    const bool is_ordered = memory != nullptr && memory->kind != ir::Buffer::Kind::Argument &&
                            state.view.is_identity_of(memory->shape) && !memory->order.empty();
    const std::vector<int64_t> order =
        is_ordered ? std::vector<int64_t>(memory->order.begin(), memory->order.end())
                   : std::vector<int64_t>();
    tensor = is_ordered ? with_dim_order(detached(tensor), order) : detached(tensor);
    // The buffer that holds its order is new, and no tensor from outside shares it.
    if (is_ordered) own_buffers_.insert(tensor.state().storage->buffer);
  }
  check_new_nodes();
  is_open_ = false;
}

void NoGradBlocks::require_unwritten(int buffer) const {
  const auto found = writes_.find(buffer);
  if (found == writes_.end()) return;
  fail(ErrorKind::Trace,
       found->second->describe(
           "this writes under torch.no_grad() to a tensor that is used again with gradients on, "
           "and Tegula cannot hide a write from gradients. Make a new tensor in the block, or do "
           "the write last, or call the whole function under torch.no_grad()"));
}

void NoGradBlocks::check_new_nodes() {
  const std::deque<ir::Node>& nodes = ops::builder().program().arena->nodes;
  for (; nodes_seen_ < nodes.size(); ++nodes_seen_) {
    const ir::Node& node = nodes[nodes_seen_];
    const bool writes = node.op == ir::Op::Store || node.op == ir::Op::Atomic;
    if (!is_open_ && node.op == ir::Op::Load) require_unwritten(node.buffer);
    if (is_open_ && writes && is_float(node.dtype) && !own_buffers_.contains(node.buffer))
      writes_[node.buffer] = node.origin;
  }
}

void NoGradBlocks::require_unwritten_results(nb::handle result) const {
  if (nb::isinstance<Tensor>(result)) {
    const std::shared_ptr<Storage> storage = nb::cast<const Tensor&>(result).state().storage;
    if (Trace::current().argument_in(storage->buffer) == nullptr)
      require_unwritten(storage->buffer);
  } else if (PyDict_Check(result.ptr())) {
    require_unwritten_results(nb::list(result.attr("values")()));
  } else if (PyTuple_Check(result.ptr()) || PyList_Check(result.ptr())) {
    for (const nb::handle item : result) require_unwritten_results(item);
  }
}

void NoGradBlocks::finish(nb::handle result) {
  if (is_open_) close();
  if (writes_.empty()) return;
  check_new_nodes();
  require_unwritten_results(result);
}

}  // namespace tegula::python
