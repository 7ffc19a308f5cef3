#include "ops/elementwise.h"

namespace tegula::ops {
namespace {

bool is_one(const Expr& size) { return trace().resolve(size) == 1; }

/// The size that `a` and `b` broadcast to. Equal sizes are unified; a run-time 1 is specialised
/// only against another size, so a batch of 1 stays a batch.
Expr broadcast_size(const Expr& a, const Expr& b, const std::function<std::string()>& message) {
  if (is_one(a)) return b;
  if (is_one(b)) return a;
  const std::optional<int64_t> left = trace().example(a);
  const std::optional<int64_t> right = trace().example(b);
  if (left != right && left == 1 && trace().decide_equal(a, 1)) return b;
  if (left != right && right == 1 && trace().decide_equal(b, 1)) return a;
  trace().require_equal(a, b, message);
  return a;
}

/// Whether a dim of `size` is repeated to fill `result`, which it is known to broadcast to.
bool is_stretched(const Expr& size, const Expr& result) {
  if (is_one(result)) return false;
  const std::optional<int64_t> example = trace().example(size);
  return is_one(size) || (example == 1 && trace().example(result) != 1);
}

int kind_rank(DType dtype) {
  if (dtype == bool_) return 0;
  return is_float(dtype) ? 2 : 1;
}

bool is_wide_unsigned(DType dtype) { return is_unsigned(dtype) && dtype != uint8; }

}  // namespace

Box broadcast(const std::vector<Operand>& operands) {
  std::vector<Box> boxes;
  for (const Operand& operand : operands) {
    if (operand.tensor() == nullptr) continue;
    const TensorState tensor = traced(operand);
    boxes.push_back({tensor.shape, tensor.valid()});
  }
  return broadcast_boxes(boxes);
}

Box broadcast_boxes(const std::vector<Box>& boxes) {
  Shape shape;
  for (const Box& box : boxes) {
    if (box.shape.size() > shape.size()) {
      shape.insert(shape.begin(), box.shape.size() - shape.size(), 1);
    }
    const size_t lead = shape.size() - box.shape.size();
    for (size_t dim = 0; dim < box.shape.size(); ++dim) {
      shape[lead + dim] = broadcast_size(shape[lead + dim], box.shape[dim], [&] {
        const auto show = [](const Box& other) { return trace().show(other.shape); };
        return text("shapes ", join(boxes, " and ", show),
                    " do not broadcast: counted from the end, sizes must be equal or 1");
      });
    }
  }
  for (Expr& size : shape) size = trace().resolve(size);

  Shape valid = shape;
  for (const Box& box : boxes) {
    const size_t lead = shape.size() - box.shape.size();
    for (size_t dim = 0; dim < box.shape.size(); ++dim) {
      const Expr extent = trace().resolve(box.valid[dim]);
      if (extent == trace().resolve(box.shape[dim])) continue;
      // A stretched dim has one valid element or none.
      const bool stretched = is_stretched(box.shape[dim], shape[lead + dim]);
      valid[lead + dim] =
          ir::min(valid[lead + dim], stretched ? extent * shape[lead + dim] : extent);
    }
  }
  return {shape, valid};
}

Value narrowed(const TensorState& tensor, const IndexMap& map, const Box& box) {
  const Value whole = read(tensor);
  const Value kept = builder().reindex(whole, map);
  if (box.valid != box.shape)
    trace().running_results().note_operand({whole, kept, tensor.shape, tensor.storage->last_write});
  return kept;
}

Value spread(const TensorState& tensor, const Box& box) {
  IndexMap map{box.valid, {}};
  const size_t lead = box.shape.size() - tensor.shape.size();
  for (size_t dim = lead; dim < box.shape.size(); ++dim) {
    const bool stretched = is_stretched(tensor.shape[dim - lead], box.shape[dim]);
    map.index.push_back(stretched ? Expr(0) : ir::axis(static_cast<int>(dim), box.valid[dim]));
  }
  return narrowed(tensor, map, box);
}

Value spread(const Operand& operand, const Box& box, DType dtype) {
  if (const Scalar* scalar = operand.scalar())
    return scalar_value(*scalar, box.valid, dtype, dtype);
  return builder().cast(spread(traced(operand), box), dtype);
}

DType promote_dtypes(DType a, DType b) {
  if (a == b) return a;
  require_arithmetic(a);
  require_arithmetic(b);
  if (kind_rank(a) != kind_rank(b)) return kind_rank(a) > kind_rank(b) ? a : b;
  if (is_wide_unsigned(a) || is_wide_unsigned(b)) {
    reject(ErrorKind::Type, a, " and ", b,
           " do not mix: uint16, uint32 and uint64 promote with no other integer dtype. Cast one "
           "side");
  }
  if (ir::holds_all_of(a, b)) return a;
  if (ir::holds_all_of(b, a)) return b;
  return is_float(a) ? float32 : int16;
}

DType promote(const std::vector<Operand>& operands) {
  std::optional<DType> with_dims;
  std::optional<DType> without_dims;
  std::optional<DType> scalars;
  for (const Operand& operand : operands) {
    const Tensor* tensor = operand.tensor();
    const DType dtype = tensor != nullptr ? tensor->dtype() : default_dtype(*operand.scalar());
    auto& tier = tensor == nullptr ? scalars : (tensor->ndim() > 0 ? with_dims : without_dims);
    tier = promote_dtypes(tier.value_or(dtype), dtype);
  }
  if (with_dims && without_dims) promote_dtypes(*with_dims, *without_dims);  // only to refuse
  std::optional<DType> result;
  for (const std::optional<DType>& tier : {with_dims, without_dims, scalars}) {
    if (tier && (!result || kind_rank(*tier) > kind_rank(*result)))
      result = promote_dtypes(result.value_or(*tier), *tier);
  }
  return result.value_or(float32);
}

DType accepted_dtype(DType promoted, Takes takes) {
  const auto refuse = [&](std::string_view wanted) {
    reject(ErrorKind::Type, "takes ", wanted, ", got ", promoted, ". Cast it first");
  };
  require_arithmetic(promoted);
  if (takes == Takes::AsFloats && !is_float(promoted)) return float32;
  if (takes == Takes::Numbers && promoted == bool_) refuse("integers or floats");
  if (takes == Takes::Floats && !is_float(promoted)) refuse("floats");
  if (takes == Takes::Integers && !is_integer(promoted)) refuse("integers");
  if (takes == Takes::Bits && is_float(promoted)) refuse("integers or bool");
  return promoted;
}

Tensor elementwise(std::string_view op, const std::vector<Operand>& operands, Takes takes,
                   const std::function<Formula(Operands)>& compute) {
  return record(op, operands.front().where(), [&] {
    const Box box = broadcast(operands);
    const DType dtype = accepted_dtype(promote(operands), takes);
    const DType wide = takes == Takes::Bits && dtype == bool_ ? bool_ : ir::compute_dtype(dtype);
    std::vector<Formula> values;
    for (const Operand& operand : operands) {
      const Scalar* scalar = operand.scalar();
      values.push_back(scalar != nullptr ? formula(scalar_value(*scalar, box.valid, wide, dtype))
                                         : formula(spread(operand, box, dtype)).to(wide));
    }
    const Formula result = compute(values);
    return make_tensor((result.dtype() == bool_ ? result : result.to(dtype)).value(), box.shape);
  });
}

Tensor elementwise(std::string_view op, const std::vector<Operand>& operands, Takes takes,
                   Primitive primitive) {
  return elementwise(op, operands, takes, [&](Operands v) {
    return v.size() == 1 ? v[0].apply(primitive) : v[0].apply(primitive, v[1]);
  });
}

}  // namespace tegula::ops
