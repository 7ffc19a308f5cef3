// What all ops are built from: reading and making traced tensors, and checking arguments.
#pragma once

#include "ir/formula.h"
#include "ops/magnitudes.h"
#include "ops/trace.h"
#include "tegula/ops.h"

namespace tegula::ops {

using ir::Expr;
using ir::Formula;
using ir::IndexMap;
using ir::Primitive;
using ir::Shape;
using ir::Value;

inline constexpr double kMostElements = 0x1p60;

inline Trace& trace() { return Trace::current(); }
inline ir::Builder& builder() { return trace().builder(); }
inline Formula formula(Value value) { return {builder(), value}; }

enum class Gives { Values, Views };

/// Replaces the traced tensors with real ones: the results of a one-op program, or views of the
/// array that the op was given.
void run_now(Trace& one_op, const std::vector<Tensor*>& tensors, Gives gives);
inline std::vector<Tensor*> tensors_in(Tensor& result) { return {&result}; }
inline std::vector<Tensor*> tensors_in(ValuesAndIndices& pair) {
  return {&pair.values, &pair.indices};
}
std::vector<Tensor*> tensors_in(std::vector<Tensor>& results);

/// The body of every op goes through here. It names the op in errors, and outside `jit` it runs
/// the op as a program of its own.
template <typename Body>
auto record(std::string_view op, Location where, const Body& body, Gives gives = Gives::Values) {
  const OpScope scope(op, where);
  if (Trace::is_active()) return body();
  const Trace::Active one_op(true);
  auto result = body();
  run_now(trace(), tensors_in(result), gives);
  return result;
}

Scalar make_scalar(ir::ScalarKind kind, const Expr& value);
/// The scalar's value, after checking that it belongs to the current trace.
Expr expr_of(const Scalar& scalar);
/// As `expr_of`, for a parameter that must be an integer.
Expr integer_of(const Scalar& scalar, std::string_view parameter);
Shape integers_of(const Sizes& sizes, std::string_view parameter);
/// As `integers_of`, and each must be at least 0.
Shape sizes_of(const Sizes& sizes, std::string_view parameter);
/// As `sizes_of`, for the place of a window.
Shape offsets_of(const Sizes& offsets);
/// Rejects sizes whose product is too large to index, before it can wrap.
void require_indexable(const Shape& sizes);
/// `scalar` everywhere, converted once to `dtype`. An integer must fit the dtype `must_fit`.
Value scalar_value(const Scalar& scalar, const Shape& shape, DType dtype, DType must_fit);
/// bool, int64 or f32.
DType default_dtype(const Scalar& scalar);

/// The operand as a tensor of the current trace. A scalar becomes a 0-d tensor.
TensorState traced(const Operand& operand);
/// The valid box of the tensor, as it is now.
Value read(const TensorState& tensor);
/// `elements` of the tensor, with a gradient only if it has one. `load` takes the same places of
/// another buffer.
Value as_read_from(const TensorState& tensor, Value elements,
                   const std::function<Value(int)>& load);
/// Stores `value`, whose shape is a leading box of the tensor's valid box; or with `atomic`, joins
/// it to what is there.
const ir::Node* write(const TensorState& tensor, Value value, std::optional<Primitive> atomic = {});
/// Adds `store`, a Store or an Atomic that lacks only its buffer, which is the tensor's.
const ir::Node* add_write(const TensorState& tensor, ir::Node store);
/// `copy_`, for which as in NumPy and PyTorch leading dims of size 1 do not stand in the way.
Tensor assign(In dst, In src);
/// What an op that wrote to `dst` returns.
Tensor written(const Operand& dst);
/// The tensor's storage, which becomes a buffer if it is not one yet.
int buffer_of(const TensorState& tensor);
/// An unwritten buffer of the current scope.
int new_buffer(DType dtype, const Shape& shape);

/// A new tensor whose valid box is `value`.
Tensor make_tensor(Value value, const Shape& shape);
Tensor buffer_tensor(int buffer, const Shape& shape);
/// An alias of `source`. `map` goes from the new valid box into the old.
Tensor make_view(const TensorState& source, const IndexMap& map, const Shape& shape);

/// A place in memory, as an offset and strides in elements.
struct Strided {
  int64_t offset;
  std::vector<int64_t> strides;
};
/// Where `map` leads in the tensor's storage in the call being traced, if its steps are even.
std::optional<Strided> as_strided(const TensorState& tensor, const IndexMap& map);

/// The window of `shape` at `offsets`, of which at most `limit` is valid.
Tensor window_onto(const TensorState& source, const Shape& shape, const Shape& offsets,
                   const Shape& limit);

/// `value` placed at `offsets` (by default 0) within `shape`, with `fill` around it.
Value extend(Value value, const Shape& shape, Value fill, const std::vector<Expr>& offsets = {});

/// One or more tensors, checked to have one shape, except along `free_dim`.
std::vector<TensorState> same_shaped(const std::vector<Operand>& tensors, int free_dim = -1);
void require_same_shape(const Shape& a, const Shape& b,
                        const std::function<std::string()>& message);
/// Where the first of `tensors` was written.
Location where_of(const std::vector<Operand>& tensors);

/// Whether the tensor surely comes from `empty`, and nothing has been written to it.
bool is_unwritten(const TensorState& tensor);
bool is_wholly_valid(const TensorState& tensor);
/// The valid extents that a `valid_shape=` argument asks for; they must lie within `shape`.
Shape valid_within(const OptionalSizes& valid_shape, const Shape& shape);
/// As "float32[3, 4]".
std::string describe(const TensorState& tensor);

/// `dim` in [0, rank). A 0-d tensor takes 0 and -1.
int normalize_dim(int64_t dim, int rank);
/// For each dim, whether `dims` names it.
std::vector<bool> chosen_dims(const Dims& dims, int rank, bool empty_is_all = false);
/// `dims` in [0, rank), which must name each dim of the tensor once.
std::vector<int> permutation_of(const std::vector<int64_t>& dims, const TensorState& tensor);
/// Rejects a dtype that is for storage only.
void require_arithmetic(DType dtype);
void require_rank(const TensorState& tensor, int least);

}  // namespace tegula::ops
