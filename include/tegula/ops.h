// The operations. They have Python's names and arguments; docs/operations.md gives their rules.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tegula/tensor.h"

namespace tegula {

using In = const Operand&;
using OptionalDType = std::optional<DType>;
using OptionalSizes = std::optional<Sizes>;
using OptionalDim = std::optional<int64_t>;

/// `Fast` allows a relative error of 1e-5. docs/numerics.md lists the functions that it speeds up.
enum class Precision { High, Fast };
enum class Combine { Sum, Prod, Max, Min };
enum class GeluApproximation { None, Tanh };
enum class Atomic { Add, Max, Min };
/// Python's "nd" and "nz".
enum class Layout { RowMajor, Blocked };

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;
};

// Creation.
Tensor full(const Sizes& shape, In value, OptionalDType dtype = {},
            const OptionalSizes& valid_shape = {});
Tensor zeros(const Sizes& shape, OptionalDType dtype = {}, const OptionalSizes& valid_shape = {},
             Location where = Location());
Tensor ones(const Sizes& shape, OptionalDType dtype = {}, const OptionalSizes& valid_shape = {},
            Location where = Location());
Tensor empty(const Sizes& shape, OptionalDType dtype = {}, const OptionalSizes& valid_shape = {},
             Location where = Location());
Tensor full_like(In x, In value, OptionalDType dtype = {});
Tensor zeros_like(In x, OptionalDType dtype = {});
Tensor ones_like(In x, OptionalDType dtype = {});
Tensor empty_like(In x, OptionalDType dtype = {});
/// With no `end`, counts from 0 up to `start`.
Tensor arange(const Scalar& start, const std::optional<Scalar>& end = {}, const Scalar& step = 1,
              OptionalDType dtype = {}, Location where = Location());

// Random numbers. A key, and each half of a counter, is an integer, or an int64 tensor with one
// number in all or one for each row.
struct Counter {
  Operand low = 0;
  Operand high = 0;
};
struct UniformOptions {
  int64_t rounds = 10;
  OptionalDType dtype = {};
  OptionalSizes within = {};
  OptionalSizes offsets = {};
};
Tensor uniform(const Sizes& shape, In key, const Counter& counter = {},
               const UniformOptions& options = {});

// Casts.
Tensor cast(In x, DType dtype, std::optional<Rounding> rounding = {}, bool saturate = false);
Tensor bitcast(In x, DType dtype);

// Unary functions with a stated error bound. Integer input gives f32.
Tensor exp(In x, Precision precision = Precision::High);
Tensor exp2(In x, Precision precision = Precision::High);
Tensor expm1(In x, Precision precision = Precision::High);
Tensor log(In x, Precision precision = Precision::High);
Tensor log2(In x, Precision precision = Precision::High);
Tensor log10(In x, Precision precision = Precision::High);
Tensor log1p(In x, Precision precision = Precision::High);
Tensor sqrt(In x, Precision precision = Precision::High);
Tensor rsqrt(In x, Precision precision = Precision::High);
Tensor reciprocal(In x, Precision precision = Precision::High);
Tensor erf(In x, Precision precision = Precision::High);
Tensor erfc(In x, Precision precision = Precision::High);
Tensor sigmoid(In x, Precision precision = Precision::High);
Tensor sin(In x, Precision precision = Precision::High);
Tensor cos(In x, Precision precision = Precision::High);
Tensor tan(In x, Precision precision = Precision::High);
Tensor asin(In x, Precision precision = Precision::High);
Tensor acos(In x, Precision precision = Precision::High);
Tensor atan(In x, Precision precision = Precision::High);
Tensor sinh(In x, Precision precision = Precision::High);
Tensor cosh(In x, Precision precision = Precision::High);
Tensor tanh(In x, Precision precision = Precision::High);
Tensor asinh(In x, Precision precision = Precision::High);
Tensor acosh(In x, Precision precision = Precision::High);
Tensor atanh(In x, Precision precision = Precision::High);

// Other unary ops.
Tensor abs(In x);
Tensor neg(In x);
Tensor sign(In x);
Tensor signbit(In x);
Tensor ceil(In x);
Tensor floor(In x);
Tensor trunc(In x);
Tensor round(In x, int64_t decimals = 0);
Tensor square(In x);
Tensor isfinite(In x);
Tensor isnan(In x);
Tensor isinf(In x);
Tensor bitwise_not(In x);

// Activations.
Tensor relu(In x);
Tensor leaky_relu(In x, const Scalar& negative_slope = 0.01);
Tensor prelu(In x, In weight);
Tensor silu(In x);
Tensor gelu(In x, GeluApproximation approximate = GeluApproximation::None);
Tensor softmax(In x, int64_t dim, OptionalDType dtype = {});
Tensor log_softmax(In x, int64_t dim, OptionalDType dtype = {});

// Binary ops.
Tensor add(In x, In y, const Scalar& alpha = 1);
Tensor sub(In x, In y, const Scalar& alpha = 1);
Tensor mul(In x, In y);
Tensor div(In x, In y, Precision precision = Precision::High);
Tensor floor_divide(In x, In y);
Tensor ceil_div(In x, In y);
Tensor fmod(In x, In y, Precision precision = Precision::High);
Tensor remainder(In x, In y, Precision precision = Precision::High);
Tensor pow(In x, In y, Precision precision = Precision::High);
Tensor atan2(In y, In x, Precision precision = Precision::High);
Tensor hypot(In x, In y, Precision precision = Precision::High);
Tensor exp_diff(In x, In y, Precision precision = Precision::High);
Tensor maximum(In x, In y);
Tensor minimum(In x, In y);
Tensor clamp(In x, const std::optional<Operand>& min = {}, const std::optional<Operand>& max = {});
Tensor copysign(In x, In y);
Tensor gcd(In x, In y);
Tensor bitwise_and(In x, In y);
Tensor bitwise_or(In x, In y);
Tensor bitwise_xor(In x, In y);
Tensor bitwise_left_shift(In x, In y);
Tensor bitwise_right_shift(In x, In y);
Tensor combine(const OperandList& tensors, Combine op = Combine::Sum);

// Comparison, logic and selection.
Tensor eq(In x, In y, bool packed = false);
Tensor ne(In x, In y, bool packed = false);
Tensor lt(In x, In y, bool packed = false);
Tensor le(In x, In y, bool packed = false);
Tensor gt(In x, In y, bool packed = false);
Tensor ge(In x, In y, bool packed = false);
Tensor pack_mask(In m);
Tensor unpack_mask(In bits, const Scalar& n);
Tensor logical_not(In x);
Tensor logical_and(In x, In y);
Tensor logical_or(In x, In y);
Tensor logical_xor(In x, In y);
Tensor where(In cond, In x, In y, bool packed = false);
Tensor masked_fill(In x, In mask, In value);

// Reductions. `expand` broadcasts the result back to the shape of `x`.
Tensor sum(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false,
           OptionalDType dtype = {});
Tensor prod(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false,
            OptionalDType dtype = {});
Tensor mean(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false,
            OptionalDType dtype = {});
Tensor var(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false,
           const Scalar& correction = 1);
Tensor amax(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false);
Tensor amin(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false);
Tensor any(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false);
Tensor all(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false);
Tensor logsumexp(In x, const Dims& dim = {}, bool keepdim = false, bool expand = false);
Tensor argmax(In x, OptionalDim dim = {}, bool keepdim = false, bool expand = false);
Tensor argmin(In x, OptionalDim dim = {}, bool keepdim = false, bool expand = false);
ValuesAndIndices max_with_index(In x, OptionalDim dim = {}, bool keepdim = false,
                                bool expand = false, const Scalar& index_offset = 0);
ValuesAndIndices min_with_index(In x, OptionalDim dim = {}, bool keepdim = false,
                                bool expand = false, const Scalar& index_offset = 0);
ValuesAndIndices merge_argmax(In v1, In i1, In v2, In i2);
ValuesAndIndices merge_argmin(In v1, In i1, In v2, In i2);
Tensor max(In x);
Tensor min(In x);
ValuesAndIndices max(In x, int64_t dim, bool keepdim = false);
ValuesAndIndices min(In x, int64_t dim, bool keepdim = false);

// Views: writes to the result reach `x`.
Tensor permute(In x, const std::vector<int64_t>& dims);
Tensor transpose(In x, int64_t dim0, int64_t dim1);
Tensor unsqueeze(In x, int64_t dim);
Tensor squeeze(In x, const Dims& dim = {});
Tensor subscript(In x, const std::vector<Subscript>& subscripts);
Tensor view(In x, const Sizes& shape, const Sizes& offsets, const OptionalSizes& valid_shape = {});
std::vector<Tensor> split(In x, const Scalar& size, int64_t dim = 0);
std::vector<Tensor> split(In x, const Sizes& sizes, int64_t dim = 0);
std::vector<Tensor> chunk(In x, int64_t chunks, int64_t dim = 0);

// Shape ops that give new values.
Tensor reshape(In x, const Sizes& shape, const OptionalSizes& valid_shape = {}, bool alias = false);
Tensor flatten(In x, int64_t start_dim = 0, int64_t end_dim = -1);
Tensor clone(In x);
/// A copy whose dims lie in memory in this order, from the outermost, also when it is returned.
Tensor with_dim_order(In x, const std::vector<int64_t>& order);
Tensor expand(In x, const Sizes& shape, const OptionalSizes& valid_shape = {});
Tensor block_broadcast(In x, const Scalar& width);
Tensor repeat_interleave(In x, const Scalar& repeats, OptionalDim dim = {});
Tensor flip(In x, const Dims& dims);
Tensor cat(const OperandList& tensors, int64_t dim = 0);
Tensor stack(const OperandList& tensors, int64_t dim = 0);
Tensor pad(In x, const Sizes& pad, const Scalar& value = 0);
Tensor triu(In x, const Scalar& diagonal = 0);
Tensor tril(In x, const Scalar& diagonal = 0);
Tensor fill_pad(In x, const Scalar& value = 0);
Tensor compact(In x);

/// Writes `src`, broadcast and cast, to `dst`, as if `src` were read first. Returns `dst`.
Tensor copy_(In dst, In src);
/// `dst = result` for an in-place operator: `result` must fit `dst` in shape and kind of dtype.
Tensor update_(In dst, In result);

// Indexing. An index that `mask` turns off is neither checked nor used.
struct ReadOptions {
  std::optional<Operand> mask = {};
  Scalar fill = 0;
};
struct WriteOptions {
  std::optional<Operand> mask = {};
  /// A promise that no two indices name one place.
  bool unique = false;
};
struct PagedOptions {
  int64_t dim = 0;
  std::optional<Scalar> width = {};
  bool transpose = false;
  bool paged = false;
  std::optional<Operand> mask = {};
  Scalar fill = 0;
};
struct CacheOptions {
  int64_t dim = -2;
  bool paged = false;
  int64_t chunk = 1;
  std::optional<Operand> mask = {};
  bool unique = false;
};
enum class Join { Add, Multiply };
Tensor gather(In x, int64_t dim, In index, const ReadOptions& options = {});
Tensor index_select(In x, int64_t dim, In index, const ReadOptions& options = {});
Tensor index(In x, const OperandList& indices, const ReadOptions& options = {});
Tensor gather_pattern(In x, const Scalar& period, const Scalar& phase = 0);
Tensor paged_gather(In pool, In index, In block_table, int64_t block_size,
                    const PagedOptions& options = {});
Tensor one_hot(In x, const Scalar& num_classes, OptionalDType dtype = {});
Tensor searchsorted(In sorted_sequence, In values, bool right = false);
Tensor scatter(In x, int64_t dim, In index, In src, std::optional<Join> reduce = {},
               const WriteOptions& options = {});
Tensor scatter_(In x, int64_t dim, In index, In src, std::optional<Join> reduce = {},
                const WriteOptions& options = {});
Tensor index_put(In x, const OperandList& indices, In values, bool accumulate = false,
                 const WriteOptions& options = {});
Tensor index_put_(In x, const OperandList& indices, In values, bool accumulate = false,
                  const WriteOptions& options = {});
Tensor index_add(In x, int64_t dim, In index, In source, const Scalar& alpha = 1,
                 const WriteOptions& options = {});
Tensor index_add_(In x, int64_t dim, In index, In source, const Scalar& alpha = 1,
                  const WriteOptions& options = {});
Tensor scatter_update_(In cache, In index, In src, const CacheOptions& options = {});
Tensor bincount(In x, const Scalar& length, const std::optional<Operand>& weights = {});

// Scans and reductions by a function of your own, over tensors of one shape.
/// Joins two elements, each of which is a 0-d tensor for every operand. It is traced once.
using Combiner = std::function<std::vector<Tensor>(const std::vector<Tensor>& left,
                                                   const std::vector<Tensor>& right)>;
/// `combine` must be associative. Its `left` comes earlier in the direction of the scan.
std::vector<Tensor> associative_scan(const Combiner& combine, const OperandList& tensors,
                                     int64_t dim, bool reverse = false);
/// `combine` must be associative and commutative. `initial` is joined in once.
std::vector<Tensor> reduce(const Combiner& combine, const OperandList& tensors, const Dims& dim,
                           const OperandList& initial, bool keepdim = false);

// Scans and sorts.
enum class TopkAlgorithm { Auto, Merge, Select };
Tensor cumsum(In x, int64_t dim, OptionalDType dtype = {});
Tensor cumprod(In x, int64_t dim, OptionalDType dtype = {});
ValuesAndIndices cummax(In x, int64_t dim);
ValuesAndIndices cummin(In x, int64_t dim);
Tensor logcumsumexp(In x, int64_t dim);
ValuesAndIndices sort(In x, int64_t dim = -1, bool descending = false);
Tensor argsort(In x, int64_t dim = -1, bool descending = false);
ValuesAndIndices topk(In x, int64_t k, int64_t dim = -1, bool largest = true,
                      const Scalar& index_offset = 0,
                      TopkAlgorithm algorithm = TopkAlgorithm::Auto);
ValuesAndIndices sort_runs(In x, int64_t run = 32, int64_t dim = -1, bool descending = true,
                           const Scalar& index_offset = 0);
ValuesAndIndices merge_runs(In v, In i, int64_t run, int64_t ways = 2,
                            std::optional<int64_t> k = {}, int64_t dim = -1,
                            bool descending = true);
ValuesAndIndices topk_merge(const std::vector<ValuesAndIndices>& parts, int64_t k, int64_t dim = -1,
                            bool largest = true, Location where = Location());

// Tiles. A body that repeats is called twice while tracing, and must do the same both times.
void parallel(const Sizes& sizes, const Sizes& step, const std::function<void(const Sizes&)>& body,
              Location where = Location());
void parallel(const Scalar& size, const Scalar& step,
              const std::function<void(const Scalar&)>& body, Location where = Location());
void loop(const Scalar& start, const Scalar& stop, const Scalar& step,
          const std::function<void(const Scalar&)>& body, Location where = Location());
void when(In cond, const std::function<void()>& body);
void check(In cond, const std::string& message);
void depend(const OperandList& tensors);

struct Placed {
  Operand src;
  Sizes offsets;
};
Tensor assemble_(In dst, In src, const Sizes& offsets);
Tensor assemble_(In dst, const std::vector<Placed>& pieces, bool parallel = false);
Tensor atomic_(In dst, In src, const Sizes& offsets, Atomic op = Atomic::Add);

// Debugging. Each `{}` in `format` or `path` takes one of `arguments`.
void print_if(In cond, const std::string& format, const OperandList& arguments = {});
void dump(In x, const std::string& path, const OperandList& arguments = {}, In cond = true);
/// A constant outside `jit`, so it can be tested with `if`.
Scalar allclose(In a, In b, const Scalar& rtol = 1e-5, const Scalar& atol = 1e-8,
                bool equal_nan = false);

// Matmul, convolution and pooling. Options go by name: `matmul(a, b, {.trans_b = true})`.
struct Epilogue {
  std::optional<Operand> bias = {};
  std::optional<Operand> scale = {};
  std::optional<Operand> post_bias = {};
  bool relu = false;
};
Tensor requantize(In acc, DType dtype, const Epilogue& epilogue = {});

struct MatmulOptions {
  OptionalDType out_dtype = {};
  bool trans_a = false;
  bool trans_b = false;
  std::optional<Operand> acc = {};
  std::optional<Operand> bias = {};
  std::optional<Operand> scale = {};
  std::optional<Operand> post_bias = {};
  bool relu = false;
  Layout out_layout = Layout::RowMajor;
  /// A GPU may keep fewer bits: of f32 operands, or of the partial sums of fp8 ones.
  bool allow_tf32 = false;
};
Tensor matmul(In a, In b, const MatmulOptions& options = {});
Tensor head_matmul(In a, In b, OptionalDType out_dtype = {});
Tensor to_blocked(In x, const OptionalSizes& block = {});
Tensor from_blocked(In y, const Sizes& shape);

// Quantisation.
struct QuantizeOptions {
  std::optional<Operand> zero_point = {};
  /// Of the result: by default int8 for `quantize`, and f32 for `dequantize`.
  OptionalDType dtype = {};
  OptionalDim dim = {};
  std::optional<int64_t> block_size = {};
};
Tensor quantize(In x, In scale, const QuantizeOptions& options = {});
Tensor dequantize(In q, In scale, const QuantizeOptions& options = {});

enum class ScaleRounding { Floor, Ceil };
struct MxOptions {
  int64_t dim = -1;
  ScaleRounding scale_rounding = ScaleRounding::Floor;
  bool return_stats = false;
  Precision precision = Precision::High;
};
/// The elements and the scales; with `return_stats`, also each block's largest magnitude and the
/// reciprocal of its scale.
std::vector<Tensor> quantize_mx(In x, DType dtype = float8_e4m3fn, const MxOptions& options = {});
Tensor dequantize_mx(In q, In scales, int64_t dim = -1, DType dtype = float32);
Tensor matmul_mx(In a, In a_scale, In b, In b_scale, const MatmulOptions& options = {},
                 bool trans_a_scale = false, bool trans_b_scale = false);

/// One entry for all spatial dims, or one for each.
using Steps = std::vector<int64_t>;
struct Padding {
  Padding(int64_t both) : before(both), after(both) {}  // NOLINT(google-explicit-constructor)
  Padding(int64_t at_start, int64_t at_end) : before(at_start), after(at_end) {}

  int64_t before;
  int64_t after;
};
struct ConvOptions {
  Steps stride = {1};
  std::vector<Padding> padding = {0};
  Steps dilation = {1};
  int64_t groups = 1;
  OptionalDType out_dtype = {};
  std::optional<Operand> bias = {};
  std::optional<Operand> scale = {};
  bool relu = false;
};
Tensor conv(In x, In weight, const ConvOptions& options = {});
Tensor max_pool(In x, const Steps& kernel_size, const std::optional<Steps>& stride = {},
                const Steps& padding = {0});

inline Tensor operator+(In x, In y) { return add(x, y); }
inline Tensor operator-(In x, In y) { return sub(x, y); }
inline Tensor operator*(In x, In y) { return mul(x, y); }
inline Tensor operator/(In x, In y) { return div(x, y); }
inline Tensor operator%(In x, In y) { return remainder(x, y); }
inline Tensor operator&(In x, In y) { return bitwise_and(x, y); }
inline Tensor operator|(In x, In y) { return bitwise_or(x, y); }
inline Tensor operator^(In x, In y) { return bitwise_xor(x, y); }
inline Tensor operator<<(In x, In y) { return bitwise_left_shift(x, y); }
inline Tensor operator>>(In x, In y) { return bitwise_right_shift(x, y); }
inline Tensor operator==(In x, In y) { return eq(x, y); }
inline Tensor operator!=(In x, In y) { return ne(x, y); }
inline Tensor operator<(In x, In y) { return lt(x, y); }
inline Tensor operator<=(In x, In y) { return le(x, y); }
inline Tensor operator>(In x, In y) { return gt(x, y); }
inline Tensor operator>=(In x, In y) { return ge(x, y); }
inline Tensor operator-(In x) { return neg(x); }
inline Tensor operator~(In x) { return bitwise_not(x); }

// As in Python, these write to the tensor, where `x = x + y` only moves the handle.
inline Tensor operator+=(In x, In y) { return update_(x, x + y); }
inline Tensor operator-=(In x, In y) { return update_(x, x - y); }
inline Tensor operator*=(In x, In y) { return update_(x, x * y); }
inline Tensor operator/=(In x, In y) { return update_(x, x / y); }
inline Tensor operator%=(In x, In y) { return update_(x, x % y); }
inline Tensor operator&=(In x, In y) { return update_(x, x & y); }
inline Tensor operator|=(In x, In y) { return update_(x, x | y); }
inline Tensor operator^=(In x, In y) { return update_(x, x ^ y); }
inline Tensor operator<<=(In x, In y) { return update_(x, x << y); }
inline Tensor operator>>=(In x, In y) { return update_(x, x >> y); }

}  // namespace tegula
