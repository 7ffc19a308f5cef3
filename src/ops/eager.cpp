#include "ops/eager.h"

#include <algorithm>
#include <mutex>

#include "runtime/arrays.h"

namespace tegula {

struct ContiguousCopy {
  std::mutex mutex;
  std::optional<Array> array;
};

namespace ops {
namespace {

bool is_contiguous(const Array& array) {
  const std::vector<ir::StrideClass> classes = ir::classify_strides(view_of(array));
  return std::ranges::all_of(classes,
                             [](ir::StrideClass c) { return c == ir::StrideClass::Dense; });
}

/// The valid box of `view`, within the real array behind it. Nothing for a value, which is what
/// packed elements and scalars become.
std::optional<Tensor> real_view(Trace& one_op, const TensorState& view) {
  if (one_op.argument_in(view.storage->buffer) == nullptr) return std::nullopt;
  const int position = one_op.builder().program().buffers[view.storage->buffer].position;
  const Strided place = as_strided(view, IndexMap::identity(view.valid())).value();
  Array array = *one_op.adopted()[position].state().array;
  array.shape.clear();
  for (const Expr& size : view.valid()) array.shape.push_back(one_op.example(size).value());
  array.strides = place.strides;
  if (array.numel() > 0) array.data = array.data_as<char>() + place.offset * itemsize(array.dtype);

  const bool is_plain = is_contiguous(array);
  if (is_plain) array.strides.clear();
  TensorState state = Tensor(array).state();
  if (!is_plain) state.contiguous = std::make_shared<ContiguousCopy>();
  return Tensor(std::make_shared<const TensorState>(std::move(state)));
}

}  // namespace

void run_now(Trace& one_op, const std::vector<Tensor*>& tensors, Gives gives) {
  std::vector<Tensor*> computed;
  std::vector<Operand> returned;
  for (Tensor* tensor : tensors) {
    if (const auto view =
            gives == Gives::Views ? real_view(one_op, tensor->state()) : std::nullopt) {
      *tensor = *view;
      continue;
    }
    computed.push_back(tensor);
    returned.emplace_back(*tensor);
  }
  if (gives == Gives::Views && computed.empty()) return;
  const ir::Traced traced = one_op.finish(returned);
  std::vector<Array> arrays;
  for (const Tensor& real : one_op.adopted()) arrays.push_back(*real.state().array);
  std::vector<Array> results = run_once(traced, arrays);
  for (size_t i = 0; i < computed.size(); ++i) {
    const ir::Result& result = traced.results[i];
    // A write to a copy that stands for a view would be lost.
    results[i].read_only |= gives == Gives::Views || computed[i]->state().storage->is_plain_reshape;
    *computed[i] =
        result.kind == ir::Result::Kind::Argument ? one_op.adopted()[result.position] : results[i];
  }
}

std::vector<Tensor*> tensors_in(std::vector<Tensor>& results) {
  std::vector<Tensor*> tensors;
  for (Tensor& result : results) tensors.push_back(&result);
  return tensors;
}

const Array& contiguous_copy_of(const Tensor& view) {
  const Array& source = *view.state().array;
  ContiguousCopy& copy = *view.state().contiguous;
  const std::lock_guard lock(copy.mutex);
  if (!copy.array) {
    copy.array = Tensor(Array::allocate(source.dtype, source.shape, source.device)).array();
    copy.array->read_only = true;
  }
  Array target = *copy.array;
  target.read_only = false;
  copy_(target, view);
  return *copy.array;
}

}  // namespace ops
}  // namespace tegula
