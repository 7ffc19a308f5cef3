// The simplifier of index expressions, checked by evaluation against plain integers.
#include <gtest/gtest.h>

#include <random>

#include "ir/expr_tape.h"
#include "ir/index_map.h"

namespace tegula::ir {
namespace {

constexpr size_t kPoints = 48;

/// An expression, with the values that it must have at each sample point.
struct Sample {
  Expr expr;
  std::vector<int64_t> values;
};

int64_t floored(int64_t a, int64_t b) { return (a - ((a % b) + b) % b) / b; }

class RandomExpressions {
 public:
  /// Two sizes, a scalar of any sign, two axes and two counters that the sizes bound, and an
  /// integer from a tensor.
  explicit RandomExpressions(unsigned seed) : random_(seed) {
    const Expr n = size_symbol(0);
    const Expr m = size_symbol(1);
    leaves_ = {{n, {}},
               {m, {}},
               {scalar_symbol(2), {}},
               {axis(0, n), {}},
               {axis(1, min(m, 8)), {}},
               {counter_symbol(5, n), {}},
               {counter_symbol(6, min(m, 1)), {}},
               {loaded_symbol(7), {}}};
    for (size_t point = 0; point < kPoints; ++point) {
      const int64_t rows = between(1, 12);
      const int64_t columns = between(1, 12);
      points_.push_back({rows, columns, between(-20, 20), between(0, rows - 1),
                         between(0, std::min<int64_t>(columns, 8) - 1), between(0, rows - 1), 0,
                         between(-20, 20)});
      for (size_t k = 0; k < leaves_.size(); ++k) leaves_[k].values.push_back(points_.back()[k]);
    }
  }

  Sample make(int depth) {
    if (depth == 0) return between(0, 3) == 0 ? constant(between(-9, 17)) : leaves_[between(0, 7)];
    const Sample a = make(depth - 1);
    const Sample b = make(static_cast<int>(between(0, depth - 1)));
    const Sample positive = between(0, 1) == 0 ? constant(between(1, 16)) : leaves_[between(0, 1)];
    const auto join = [&](const Expr& expr, const Sample& other, auto op) {
      Sample result{expr, {}};
      for (size_t i = 0; i < kPoints; ++i)
        result.values.push_back(op(a.values[i], other.values[i]));
      return result;
    };
    switch (between(0, 10)) {
      case 0: return join(a.expr + b.expr, b, std::plus<>());
      case 1: return join(a.expr - b.expr, b, std::minus<>());
      case 2: return join(a.expr * positive.expr, positive, std::multiplies<>());
      case 3:
        return join(min(a.expr, b.expr), b, [](int64_t x, int64_t y) { return std::min(x, y); });
      case 4:
        return join(max(a.expr, b.expr), b, [](int64_t x, int64_t y) { return std::max(x, y); });
      case 5: return join(at_least(a.expr, b.expr), b, std::greater_equal<>());
      case 6: return join(equals(a.expr, b.expr), b, std::equal_to<>());
      case 7:
        return join(mod(a.expr, positive.expr), positive,
                    [](int64_t x, int64_t y) { return x - y * floored(x, y); });
      case 8: {
        const Sample factor = make(0);
        return join(a.expr * factor.expr, factor, std::multiplies<>());
      }
      default: return join(floor_div(a.expr, positive.expr), positive, floored);
    }
  }

  int64_t at(const Expr& e, size_t point) const {
    return evaluate(e, points_[point].data(), &points_[point][3]);
  }

  const int64_t* symbols(size_t point) const { return points_[point].data(); }

 private:
  int64_t between(int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random_);
  }
  static Sample constant(int64_t value) { return {value, std::vector<int64_t>(kPoints, value)}; }

  std::mt19937 random_;
  std::vector<Sample> leaves_;
  std::vector<std::vector<int64_t>> points_;
};

TEST(Expr, SimplifyingKeepsEveryValueAndProofsHold) {
  // `make fuzz` asks for more.
  const char* asked = std::getenv("TEGULA_FUZZ_EXPRESSIONS");
  const unsigned count = asked != nullptr ? std::stoul(asked) : 4000;
  int proofs = 0;
  for (unsigned seed = 0; seed < count; ++seed) {
    RandomExpressions expressions(seed);
    const Sample sample = expressions.make(4);
    const bool proved = proves_nonnegative(sample.expr);
    proofs += proved ? 1 : 0;
    const std::optional<Expr> bound = upper_bound(sample.expr);
    ASSERT_TRUE(!bound || !varies_in_kernel(*bound)) << seed << ": " << to_string(sample.expr);
    for (size_t point = 0; point < kPoints; ++point) {
      ASSERT_EQ(expressions.at(sample.expr, point), sample.values[point])
          << seed << ": " << to_string(sample.expr);
      ASSERT_TRUE(!bound || sample.values[point] <= expressions.at(*bound, point))
          << seed << ": " << to_string(sample.expr) << " against " << to_string(*bound);
      ASSERT_TRUE(!proved || sample.values[point] >= 0) << seed << ": " << to_string(sample.expr);
    }
  }
  EXPECT_GT(proofs, 1000);
}

TEST(Expr, ATapeGivesEveryValue) {
  const std::vector<Expr> axes = {scalar_symbol(3), scalar_symbol(4)};
  for (unsigned seed = 0; seed < 500; ++seed) {
    RandomExpressions expressions(seed);
    const std::array samples = {expressions.make(4), expressions.make(2), expressions.make(0)};
    std::vector<Expr> exprs;
    for (const Sample& sample : samples) exprs.push_back(substitute_axes(sample.expr, axes));
    const ExprTape tape(exprs);
    for (size_t point = 0; point < kPoints; ++point) {
      std::array<int64_t, samples.size()> results{};
      tape.evaluate(expressions.symbols(point), results.data());
      for (size_t k = 0; k < samples.size(); ++k)
        ASSERT_EQ(results[k], samples[k].values[point]) << seed << ": " << to_string(exprs[k]);
    }
  }
}

TEST(Expr, AReshapeLeavesNoDivisionInAContiguousAddress) {
  const Expr b = size_symbol(0);
  const Expr s = size_symbol(1);
  const Shape source = {b, s, 768};
  for (const Shape& domain : {Shape{b * s, 768}, Shape{b * s * 768}, Shape{s, b * 12, 64}}) {
    const IndexMap map = IndexMap::reshape(domain, source);
    EXPECT_EQ(to_string(flatten_index(map.index, source)),
              to_string(flatten_index(axes_of(domain), domain)));
    EXPECT_TRUE(compose(IndexMap::reshape(source, domain), map).is_identity_of(source));
  }
}

TEST(Expr, ASlidingWindowLeavesNoDivision) {
  const Expr tap = axis(0, 3);
  EXPECT_EQ(floor_div(58 * tap + 2 * axis(1, 28), 57), tap);
  EXPECT_TRUE(contains(floor_div(58 * tap + 2 * axis(1, 29), 57), Atom::Kind::FloorDiv));
}

TEST(Expr, ARaggedTileStaysInBounds) {
  const Expr n = size_symbol(0);
  const Expr start = counter_symbol(1, ceil_div(n, 64)) * 64;
  EXPECT_TRUE(proves_nonnegative(n - 1 - start));
  EXPECT_TRUE(proves_nonnegative(n - 1 - start - axis(0, min(64, n - start))));
  EXPECT_FALSE(proves_nonnegative(n - 1 - start - axis(0, 64)));
}

TEST(Expr, ARemainderIsBoundedWhateverItsDividend) {
  for (const Expr& i : {loaded_symbol(0), counter_symbol(1, 50000)}) {
    EXPECT_EQ(upper_bound(mod(i, 7)), Expr(6));
    EXPECT_EQ(upper_bound(min(17, max(16 - mod(i, 3), 0))), Expr(16));
    EXPECT_EQ(upper_bound(mod(floor_div(i, 2), 36)), Expr(35));
  }
}

}  // namespace
}  // namespace tegula::ir
