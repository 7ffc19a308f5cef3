// Running sums and products.
#include "ops/rows.h"

namespace tegula {

using namespace ops;

namespace {

Tensor scan(std::string_view op, In x, int64_t dim, OptionalDType asked, Primitive primitive) {
  return record(op, x.where(), [&] {
    const Rows rows(x, dim);
    const DType from = accepted_dtype(rows.elements()->dtype, Takes::Anything);
    const DType dtype = accepted_dtype(
        asked.value_or(is_float(from) || from == uint64 ? from : int64), Takes::Anything);
    const Value terms = formula(rows.elements()).to(dtype).to(ir::compute_dtype(dtype)).value();
    const Value totals = builder().add({.op = ir::Op::Scan,
                                        .dtype = terms->dtype,
                                        .shape = terms->shape,
                                        .operands = {terms},
                                        .primitive = primitive});
    return rows.result(builder().cast(totals, dtype), rows.size());
  });
}

}  // namespace

Tensor cumsum(In x, int64_t dim, OptionalDType dtype) {
  return scan("cumsum", x, dim, dtype, Primitive::Add);
}
Tensor cumprod(In x, int64_t dim, OptionalDType dtype) {
  return scan("cumprod", x, dim, dtype, Primitive::Mul);
}

}  // namespace tegula
