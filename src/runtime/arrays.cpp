#include "runtime/arrays.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/devices.h"
#include "support/fail.h"
#include "support/hash.h"
#include "support/lasting.h"
#include "support/recent.h"

namespace tegula {
namespace {

/// Nothing else holds the kernels of an op that ran at once, and its next call needs them again.
/// This many take under a tenth of the mappings that Linux allows.
struct RecentOps {
  Recent<size_t, const Executable, 1024> by_source;
};

void keep_loaded(std::shared_ptr<const Executable> executable) {
  const std::hash<std::string> hash;
  size_t key = hash(executable->script().target);
  for (const codegen::KernelCode& code : executable->script().kernels)
    key = mix_hash(key, hash(code.source));
  std::shared_ptr<const Executable> evicted;
  Lasting<RecentOps>()->by_source.use(key, evicted).swap(executable);
}

bool is_packed(DType dtype, const std::vector<int64_t>& shape) {
  return ir::bit_width(dtype) == 4 && !shape.empty();
}

}  // namespace

Array as_packed(Array bytes, DType dtype, int64_t last_size) {
  bytes.dtype = dtype;
  bytes.shape.back() = last_size;
  bytes.strides.clear();
  return bytes;
}

std::vector<int64_t> strides_of(const Array& array) {
  const ir::ArrayView view = view_of(array);
  std::vector<int64_t> strides(view.strides.begin(), view.strides.begin() + view.rank);
  for (int dim = 0; view.packing.is_packed() && dim < view.rank - 1; ++dim) strides[dim] *= 2;
  return strides;
}

Array Array::allocate(DType dtype, std::vector<int64_t> shape, Device device) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(ErrorKind::Value, "an array's sizes must not be negative, got [", join(shape), "]");
  }
  if (!is_packed(dtype, shape)) return allocate_array(current_stream(device), dtype, shape);
  const int64_t count = std::exchange(shape.back(), shape.back() / 2 + shape.back() % 2);
  return as_packed(allocate_array(current_stream(device), uint8, shape), dtype, count);
}

Array allocate_array(const Stream& stream, DType dtype, std::span<const int64_t> shape,
                     std::span<const int> order) {
  const std::shared_ptr<void> owner = allocate_shared(stream, byte_count(dtype, shape));
  std::vector<int64_t> strides(order.size());
  if (!order.empty()) ir::fill_dense_strides(shape, order, strides.data());
  return {owner.get(), dtype, {shape.begin(), shape.end()}, strides, false, owner, stream.device};
}

int64_t Array::numel() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

ir::ArrayView view_of(const Array& array) {
  const auto refuse = [&](std::string_view why) {
    fail(ErrorKind::Value, "an array of shape [", join(array.shape), "] and strides [",
         join(array.strides), "] ", why);
  };
  if (array.shape.size() > ir::kMaxRank) refuse(text("has more than ", ir::kMaxRank, " dims"));
  if (!array.strides.empty() && array.strides.size() != array.shape.size())
    refuse("needs one stride for each dim, or none");
  ir::ArrayView view{array.data,      array.dtype, static_cast<int>(array.shape.size()), {}, {},
                     array.read_only, array.device};
  const bool packed = is_packed(array.dtype, array.shape);
  if (packed) view.packing = {std::exchange(view.dtype, uint8), array.shape.back() % 2 == 1};
  int64_t dense = 1;
  for (int dim = view.rank - 1; dim >= 0; --dim) {
    if (array.shape[dim] < 0) refuse("has a negative size");
    view.shape[dim] = array.shape[dim];
    view.strides[dim] = array.strides.empty() ? dense : array.strides[dim];
    if (packed && dim == view.rank - 1) {
      if (view.strides[dim] != 1) refuse("has 4-bit elements, so its last stride must be 1");
      view.shape[dim] -= view.shape[dim] / 2;
    } else if (packed && !array.strides.empty()) {
      if (view.strides[dim] % 2 != 0)
        refuse("has 4-bit elements, so each row must start on a byte");
      view.strides[dim] /= 2;
    }
    dense *= view.shape[dim];
  }
  if (array.data == nullptr && !view.is_empty()) refuse("has no data");
  return view;
}

DType dtype_for(ir::ScalarKind kind) {
  return kind == ir::ScalarKind::Bool ? bool_ : kind == ir::ScalarKind::Integer ? int64 : float64;
}

void* ArrayHost::allocate_output(int position, DType dtype, std::span<const int64_t> shape,
                                 std::span<const int> order) {
  outputs_.resize(std::max<size_t>(outputs_.size(), position + 1));
  outputs_[position] = allocate_array(stream(), dtype, shape, order);
  return outputs_[position].data;
}

std::vector<Array> ArrayHost::results(const ir::Traced& traced, const std::vector<Array>& arguments,
                                      const int64_t* symbols) const {
  std::vector<Array> results;
  for (const ir::Result& result : traced.results) {
    if (result.kind != ir::Result::Kind::Scalar) {
      results.push_back(
          (result.kind == ir::Result::Kind::Output ? outputs_ : arguments)[result.position]);
      if (result.packed_dtype != uint8) {
        results.back() =
            as_packed(results.back(), result.packed_dtype, ir::evaluate(result.value, symbols));
      }
      continue;
    }
    const Array& scalar = results.emplace_back(Array::allocate(dtype_for(result.scalar_kind), {}));
    ir::write_element(scalar.data, scalar.dtype, ir::evaluate(result.value, symbols));
  }
  return results;
}

std::vector<Array> run_once(const ir::Traced& traced, const std::vector<Array>& arguments) {
  std::vector<ir::ArrayView> views;
  for (const Array& argument : arguments) views.push_back(view_of(argument));
  std::vector<int64_t> symbols(traced.program.symbol_count);
  ensure(traced.signature.bind({views, {}}, symbols.data()),
         "a program rejects the call it was traced on");
  const Device device = *traced.signature.device;
  ArrayHost host(current_stream(device));
  const auto executable = std::make_shared<const Executable>(traced.program, *backend_for(device));
  keep_loaded(executable);
  executable->run(views, symbols.data(), host);
  return host.results(traced, arguments, symbols.data());
}

}  // namespace tegula
