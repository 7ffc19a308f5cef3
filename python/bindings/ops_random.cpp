// The Python signature and docstring of the random ops.
#include "op_table.h"

namespace tegula::python {

template <>
struct Convert<Counter> {
  static std::string annotation() { return "Operand | Sequence[Operand]"; }
  static Counter from(nb::handle object, std::string_view parameter) {
    if (!is_sequence(object)) return {Convert<Operand>::from(object, parameter)};
    const std::vector<Operand> halves = Convert<OperandList>::from(object, parameter);
    if (halves.size() != 2)
      reject(ErrorKind::Value, parameter, " must be (low, high), got ", halves.size(), " items");
    return {halves[0], halves[1]};
  }
};

void def_random(OpTable& table) {
  table.def(
      "uniform", "shape, %key, %counter=(0,0), *, rounds=10, dtype=None, within=None, offsets=None",
      "Philox4x32 values in [0, 1), by default float32. With `within`, the window at `offsets` of "
      "a tensor of that shape.",
      +[](const Sizes& shape, In key, const Counter& counter, int64_t rounds, OptionalDType dtype,
          const OptionalSizes& within, const OptionalSizes& offsets) {
        return uniform(shape, key, counter, {rounds, dtype, within, offsets});
      });
}

}  // namespace tegula::python
