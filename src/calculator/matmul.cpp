#include "calculator/matmul.h"

#include <cmath>
#include <limits>

namespace tegula::calculator {
namespace {

using ir::Bits;
using ir::Exact;

template <typename Number>
std::vector<Number> numbers_of(const Elements& elements, DType dtype) {
  std::vector<Number> numbers;
  numbers.reserve(elements.bits.size());
  for (const Bits bits : elements.bits)
    numbers.push_back(static_cast<Number>(ir::decode(bits, dtype)));
  return numbers;
}

template <typename Number>
std::vector<Bits> multiply_as(const ir::Node& node, const std::vector<const Elements*>& operands) {
  const std::vector<Number> a = numbers_of<Number>(*operands[0], node.operands[0]->dtype);
  const std::vector<Number> b = numbers_of<Number>(*operands[1], node.operands[1]->dtype);
  std::vector<Number> sums = numbers_of<Number>(*operands[2], node.dtype);
  const size_t rows = operands[2]->shape.rbegin()[1];
  const size_t columns = operands[2]->shape.back();
  const size_t depth = operands[0]->shape.back();
  for (size_t row = 0; row * columns < sums.size(); ++row) {
    for (size_t k = 0; k < depth; ++k) {
      const Number left = a[row * depth + k];
      const Number* right = &b[(row / rows * depth + k) * columns];
      for (size_t n = 0; n < columns; ++n) {
        Number& sum = sums[row * columns + n];
        if constexpr (std::is_integral_v<Number>) {
          sum += left * right[n];
        } else {
          sum = std::fma(left, right[n], sum);
        }
      }
    }
  }
  std::vector<Bits> bits;
  bits.reserve(sums.size());
  for (const Number& sum : sums) bits.push_back(ir::read_element(&sum, node.dtype));
  return bits;
}

}  // namespace

std::vector<Bits> multiply(const ir::Node& node, const std::vector<const Elements*>& operands) {
  if (node.dtype == float32) return multiply_as<float>(node, operands);
  return node.dtype == float64 ? multiply_as<double>(node, operands)
                               : multiply_as<int32_t>(node, operands);
}

bool is_within_sum_bound(const ir::Node& node, const std::vector<const Elements*>& operands,
                         size_t position, Bits got) {
  if (!is_float(node.dtype)) return false;
  const size_t rows = operands[2]->shape.rbegin()[1];
  const size_t columns = operands[2]->shape.back();
  const size_t depth = operands[0]->shape.back();
  const size_t row = position / columns;
  const Exact least_normal = node.dtype == float64 ? std::numeric_limits<double>::min()
                                                   : Exact{std::numeric_limits<float>::min()};

  Exact sum = ir::decode(operands[2]->bits[position], node.dtype);
  Exact magnitude = std::fabs(sum);
  Exact flushed = least_normal * static_cast<Exact>(2 * depth + 1);
  for (size_t k = 0; k < depth; ++k) {
    const Exact left = ir::decode(operands[0]->bits[row * depth + k], node.operands[0]->dtype);
    const Exact right =
        ir::decode(operands[1]->bits[(row / rows * depth + k) * columns + position % columns],
                   node.operands[1]->dtype);
    sum += left * right;
    magnitude += std::fabs(left * right);
    if (std::fmin(std::fabs(left), std::fabs(right)) < least_normal)
      flushed += std::fabs(left * right);
  }
  const Exact found = ir::decode(got, node.dtype);
  const Exact error =
      std::ldexp(static_cast<Exact>(depth + 4), -ir::fraction_bits(node.dtype)) * magnitude;
  // Whether a partial sum overflows depends on the order.
  if (!std::isfinite(found)) return !(magnitude + error <= ir::highest_value(node.dtype));
  return std::isfinite(sum) && std::fabs(found - sum) <= error + flushed;
}

}  // namespace tegula::calculator
