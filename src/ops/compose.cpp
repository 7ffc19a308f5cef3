#include "tegula/compose.h"

#include "ops/common.h"

namespace tegula {

using namespace ops;

namespace {

bool is_whole_buffer(const TensorState& tensor) {
  return tensor.view.is_identity_of(builder().program().buffers[tensor.storage->buffer].shape);
}

}  // namespace

std::vector<Tensor> as_one_op(std::string_view name, Location where,
                              const std::function<std::vector<Tensor>()>& body) {
  return record(name, where, body);
}

void refuse(ErrorKind kind, const std::string& message) { reject(kind, message); }

void require(const Scalar& condition, const std::function<std::string()>& message) {
  trace().require(expr_of(condition != 0), ErrorKind::Value, message);
}

void require_equal(const Sizes& a, const Sizes& b, const std::function<std::string()>& message) {
  require_same_shape(integers_of(a, "a size"), integers_of(b, "a size"), message);
}

Scalar floor_to_integer(const Scalar& x) {
  const ir::Expr floored = ir::real(ir::RealOp::Floor, expr_of(x * 1.0));
  return make_scalar(ir::ScalarKind::Integer, ir::real(ir::RealOp::ToInteger, floored));
}

bool traces_for_gpu() { return trace().device().is_cuda(); }

std::string describe_shape(const Sizes& shape) {
  return trace().show(integers_of(shape, "a size"));
}

bool is_unwritable(const Tensor& tensor) {
  const ir::ArrayView* array = trace().argument_in(traced(tensor).storage->buffer);
  return array != nullptr && (array->read_only || array->may_overlap_itself());
}

Sharing sharing_of(const Tensor& written, const Tensor& other) {
  const TensorState a = traced(written);
  const TensorState b = traced(other);
  if (a.storage == b.storage) return a.view == b.view ? Sharing::Identical : Sharing::None;
  const ir::ArrayView* first = trace().argument_in(a.storage->buffer);
  const ir::ArrayView* second = trace().argument_in(b.storage->buffer);
  if (first == nullptr || second == nullptr || !is_whole_buffer(a) || !is_whole_buffer(b))
    return Sharing::None;
  const ir::Overlap overlap = ir::overlap_of(*first, *second);
  if (overlap == ir::Overlap::Disjoint) return Sharing::None;
  return overlap == ir::Overlap::Identical ? Sharing::Identical : Sharing::Partial;
}

}  // namespace tegula
