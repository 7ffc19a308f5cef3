// Calls whose arguments and results are C++ Arrays.
#pragma once

#include "runtime/executable.h"
#include "tegula/array.h"

namespace tegula {

/// Throws if the description makes no sense. Packed 4-bit elements are seen as their bytes.
ir::ArrayView view_of(const Array& array);
/// In elements, even if the array leaves them out.
std::vector<int64_t> strides_of(const Array& array);
/// The contiguous uint8 array as one of the 4-bit `dtype`.
Array as_packed(Array bytes, DType dtype, int64_t last_size);

/// New memory on the stream's device, dense in `order`.
Array allocate_array(const Stream& stream, DType dtype, std::span<const int64_t> shape,
                     std::span<const int> order = {});

/// Of the 0-d array that a returned scalar becomes.
DType dtype_for(ir::ScalarKind kind);

/// A Host whose outputs are Arrays.
class ArrayHost : public Host {
 public:
  using Host::Host;

  void* allocate_output(int position, DType dtype, std::span<const int64_t> shape,
                        std::span<const int> order) override;

  /// What the function returned, as arrays. A scalar becomes a 0-d array on the CPU.
  std::vector<Array> results(const ir::Traced& traced, const std::vector<Array>& arguments,
                             const int64_t* symbols) const;
  const std::vector<Array>& outputs() const { return outputs_; }

 private:
  std::vector<Array> outputs_;
};

/// Compiles a program without run-time scalars for this call, and runs it.
std::vector<Array> run_once(const ir::Traced& traced, const std::vector<Array>& arguments);

}  // namespace tegula
