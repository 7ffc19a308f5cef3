#include "jit/non_finite.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <map>
#include <set>

#include "calculator/calculator.h"
#include "runtime/array_copies.h"
#include "runtime/devices.h"
#include "support/fail.h"
#include "tegula/runtime.h"

namespace tegula {

using calculator::Elements;
using namespace ir;

namespace {

std::atomic<int> check_count = 0;

/// In this order, an op may pass on what its operands have, but not make it worse.
enum class Health : uint8_t { Finite, Infinite, NaN };

Health health_of(Bits bits, DType dtype) {
  if (!is_float(dtype)) return Health::Finite;
  const Exact value = decode(bits, dtype);
  if (std::isnan(value)) return Health::NaN;
  return std::isinf(value) ? Health::Infinite : Health::Finite;
}

using Operands = std::vector<const Elements*>;

/// The worst among the elements that go into element `i` of the node.
Health health_of_inputs(const Node& node, const Operands& operands, int64_t i) {
  Health worst = Health::Finite;
  const auto look = [&](size_t k, int64_t first, int64_t count = 1, int64_t step = 1) {
    for (int64_t j = 0; j < count; ++j)
      worst =
          std::max(worst, health_of(operands[k]->bits[first + j * step], node.operands[k]->dtype));
  };
  if (node.op == Op::Elementwise) {
    for (size_t k = 0; k < operands.size(); ++k) look(k, i);
    return worst;
  }
  const int64_t length = operands[0]->shape.back();
  for (size_t k = 0; k < operands.size(); ++k) {
    if (node.op == Op::Reduce) look(k, i * length, length);
    if (node.op != Op::Scan) continue;
    node.recurrence.is_reversed ? look(k, i, length - i % length)
                                : look(k, i - i % length, i % length + 1);
  }
  if (node.op == Op::Matmul) {
    const int64_t rows = operands[0]->shape.rbegin()[1], columns = operands[1]->shape.back();
    look(0, i / columns * length, length);
    look(1, i / (rows * columns) * length * columns + i % columns, length, columns);
    look(2, i);
  }
  return worst;
}

/// An op is several nodes, and may overflow on its way to a finite result, as sigmoid does. So only
/// what is left in a node that another op uses counts.
class Watcher {
 public:
  explicit Watcher(const Program& program) {
    for_each_node(program.body, [&](const Node& user) {
      for (const Value operand : user.operands) {
        if (!user.is_value() || user.origin != operand->origin) results_.insert(operand);
      }
    });
  }

  void see(const Node& node, const Operands& operands, const Elements& result) {
    std::optional<Made> made;
    for (const Value operand : node.operands) {
      const auto found = made_.find(operand);
      if (found != made_.end() && (!made || found->second.health > made->health))
        made = found->second;
    }
    // The identity of an empty maximum is asked for, as a constant is.
    const bool computes = node.computes() && node.is_value() && node.op != Op::Load &&
                          !node.is(Primitive::Bitcast) && !operands[0]->bits.empty();
    std::optional<size_t> first;
    for (size_t i = 0; i < result.bits.size(); ++i) {
      const Health health = health_of(result.bits[i], node.dtype);
      if (health == Health::Finite) continue;
      if (!made && computes && health > health_of_inputs(node, operands, static_cast<int64_t>(i)))
        made = Made{health, describe_step(node, operands, i)};
      if (made && health >= made->health && !first) first = i;
    }
    made_.erase(&node);
    if (!made || !first) return;
    made_[&node] = *made;
    if (!results_.contains(&node)) return;
    const std::string message = text(
        "is the first op to make ",
        (is_nan(result.bits[*first], node.dtype) ? "nan"
                                                 : format_element(result.bits[*first], node.dtype)),
        ", at ", calculator::format_position(*first, result.shape), " of its ", node.dtype, "[",
        join(result.shape), "] result: ", made->step);
    fail(ErrorKind::NonFinite, node.origin ? node.origin->describe(message) : message);
  }

 private:
  struct Made {
    Health health;
    std::string step;
  };

  static std::string describe_step(const Node& node, const Operands& operands, size_t i) {
    if (node.op == Op::Matmul) return "from a sum of products";
    if (node.op != Op::Elementwise)
      return text("from a total by ", node.recurs() ? "its combiner" : info(node.primitive).name,
                  " of ", operands[0]->shape.back(), " elements");
    std::vector<std::string> values;
    for (size_t k = 0; k < operands.size(); ++k)
      values.push_back(format_element(operands[k]->bits[i], node.operands[k]->dtype));
    return text("from ", info(node.primitive).name, "(", join(values), ")");
  }

  std::set<Value> results_;
  std::map<Value, Made> made_;
};

}  // namespace

CheckFinite::CheckFinite() { ++check_count; }
CheckFinite::~CheckFinite() { --check_count; }

bool checks_finite() { return check_count.load(std::memory_order_relaxed) > 0; }

void require_finite_ops(const Traced& traced, std::span<const ArrayView> arrays,
                        const int64_t* symbols, const Stream& stream) {
  const ArrayCopies copies(traced.signature, arrays, Device(), stream);
  std::vector<int64_t> values(symbols, symbols + traced.program.symbol_count);
  Watcher watcher(traced.program);
  calculator::run(traced.program, copies.arrays(), values, reduction_tree_for(stream.device),
                  calculator::Races::Ignore,
                  [&](const Node& node, const Operands& operands, Elements& result,
                      const int64_t* /*symbols*/) { watcher.see(node, operands, result); });
}

}  // namespace tegula
