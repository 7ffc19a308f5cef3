// The CUDA prelude's scalar operations under the host shim, against the primitive table.
#include <array>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

#include "cuda_samples.h"

namespace tegula::simt {

namespace {

void compare_primitive(Primitive primitive, DType dtype, ir::PrimitiveInfo::Meaning actual) {
  const ir::PrimitiveInfo& row = ir::info(primitive);
  const auto meaning = row.meaning[static_cast<size_t>(dtype)];
  ASSERT_NE(meaning, nullptr) << row.name;
  const std::vector<Bits> values = edge_values(dtype), unused{0};
  size_t turn = 0;
  for (const Bits a : values) {
    for (const Bits b : row.arity > 1 ? values : unused) {
      // The table's own answer is wrong here: glibc's x86 powl(-inf, -2^63) gives inf, not 0.
      if (primitive == Primitive::Power && ir::decode(b, dtype) == -0x1p63L) continue;
      const Bits c = values[turn++ / 3 % values.size()];
      const Bits got = actual(a, b, c), expected = meaning(a, b, c);
      ASSERT_TRUE(agree(got, expected, row.gives_bool ? bool_ : dtype, row.exact))
          << row.name << " of " << ir::format_element(a, dtype) << ", "
          << ir::format_element(b, dtype) << " has bits " << got << ", not " << expected;
    }
  }
}

template <class T, class Function>
Bits apply(Bits a, Bits b, Bits c) {
  const auto result = Function()(from_bits<T>(a), from_bits<T>(b), from_bits<T>(c));
  return to_bits<std::conditional_t<std::is_same_v<decltype(result), const Mask>, Bool, T>>(result);
}

template <class... Types, class Function>
void check_primitive(Primitive primitive, Function /*function*/) {
  (compare_primitive(primitive, dtype_of<Types>(), apply<Types, Function>), ...);
}

#define FLOATS float, double
#define INTEGERS int32_t, uint32_t, int64_t, uint64_t
#define CHECK(primitive, call, ...)                                                      \
  check_primitive<__VA_ARGS__>(Primitive::primitive, [](auto a, [[maybe_unused]] auto b, \
                                                        [[maybe_unused]] auto c) { return call; })

TEST(CudaPrelude, ExactPrimitivesGiveTheTablesBits) {
  CHECK(Add, add(a, b), FLOATS, INTEGERS);
  CHECK(Sub, sub(a, b), FLOATS, INTEGERS);
  CHECK(Mul, mul(a, b), FLOATS, INTEGERS);
  CHECK(Neg, neg(a), FLOATS, INTEGERS);
  CHECK(Abs, abs(a), FLOATS, INTEGERS);
  CHECK(Maximum, maximum(a, b), FLOATS, INTEGERS);
  CHECK(Minimum, minimum(a, b), FLOATS, INTEGERS);
  CHECK(Eq, eq(a, b), FLOATS, INTEGERS);
  CHECK(Ne, ne(a, b), FLOATS, INTEGERS);
  CHECK(Lt, lt(a, b), FLOATS, INTEGERS);
  CHECK(Le, le(a, b), FLOATS, INTEGERS);
  CHECK(BitAnd, bit_and(a, b), Bool, INTEGERS);
  CHECK(BitOr, bit_or(a, b), Bool, INTEGERS);
  CHECK(BitXor, bit_xor(a, b), Bool, INTEGERS);
  CHECK(BitNot, bit_not(a), Bool, INTEGERS);
  CHECK(ShiftLeft, shift_left(a, b), INTEGERS);
  CHECK(ShiftRight, shift_right(a, b), INTEGERS);
  CHECK(Quotient, quotient(a, b), INTEGERS);
  CHECK(IntegerPower, power(a, b), INTEGERS);
  CHECK(Gcd, gcd(a, b), INTEGERS);
  CHECK(Divide, divide(a, b), FLOATS);
  CHECK(Sqrt, sqrt(a), FLOATS);
  CHECK(Fma, fma(a, b, c), FLOATS);
  CHECK(Floor, floor(a), FLOATS);
  CHECK(Ceil, ceil(a), FLOATS);
  CHECK(Trunc, trunc(a), FLOATS);
  CHECK(Rint, rint(a), FLOATS);
  CHECK(Copysign, copysign(a, b), FLOATS);
  CHECK(Fmod, fmod(a, b), FLOATS);
}

// The host's library stands in for CUDA's, so this checks the names and not a GPU's accuracy.
TEST(CudaPrelude, BoundedPrimitivesCallTheRightFunctions) {
  CHECK(Exp, exp(a), FLOATS);
  CHECK(Exp2, exp2(a), FLOATS);
  CHECK(Expm1, expm1(a), FLOATS);
  CHECK(Log, log(a), FLOATS);
  CHECK(Log2, log2(a), FLOATS);
  CHECK(Log10, log10(a), FLOATS);
  CHECK(Log1p, log1p(a), FLOATS);
  CHECK(Erf, erf(a), FLOATS);
  CHECK(Erfc, erfc(a), FLOATS);
  CHECK(Sin, sin(a), FLOATS);
  CHECK(Cos, cos(a), FLOATS);
  CHECK(Tan, tan(a), FLOATS);
  CHECK(Asin, asin(a), FLOATS);
  CHECK(Acos, acos(a), FLOATS);
  CHECK(Atan, atan(a), FLOATS);
  CHECK(Sinh, sinh(a), FLOATS);
  CHECK(Cosh, cosh(a), FLOATS);
  CHECK(Tanh, tanh(a), FLOATS);
  CHECK(Asinh, asinh(a), FLOATS);
  CHECK(Acosh, acosh(a), FLOATS);
  CHECK(Atanh, atanh(a), FLOATS);
  CHECK(Power, power(a, b), FLOATS);
  CHECK(Atan2, atan2(a, b), FLOATS);
  CHECK(Hypot, hypot(a, b), FLOATS);
  CHECK(FastExp2, fast_exp2(a), float);
  CHECK(FastDivide, fast_divide(a, b), float);
  CHECK(FastSqrt, fast_sqrt(a), float);
  CHECK(FastRsqrt, fast_rsqrt(a), float);
}

/// One of the casts that expand_casts leaves.
template <class From, class To>
Bits cast(Bits bits) {
  const Register<From> value = from_bits<From>(bits);
  if constexpr (!std::is_integral_v<To> || sizeof(To) >= 4) {
    return to_bits<To>(convert<Register<To>>(value));
  } else if constexpr (std::is_integral_v<From>) {
    const I32 wrapped = wrap<To>(convert<I32>(value));
    EXPECT_EQ(wrapped, To(wrapped));
    return to_bits<To>(wrapped);
  } else {
    using Limits = std::numeric_limits<To>;
    return to_bits<To>(round_clamp(value, Limits::min(), Limits::max()));
  }
}

void compare_cast(DType from, DType to, Bits (*actual)(Bits), const std::vector<Bits>& values) {
  const bool saturates = is_float(from) && is_integer(to);
  const auto rounding = saturates && itemsize(to) >= 4 ? Rounding::Trunc : Rounding::NearestEven;
  for (const Bits bits : values) {
    ASSERT_TRUE(agree(actual(bits), ir::cast_bits(bits, from, to, rounding, saturates), to))
        << ir::format_element(bits, from) << " from " << to_string(from) << " to " << to_string(to);
  }
}

template <class From, class... To>
void check_casts() {
  const std::vector<Bits> values = edge_values(dtype_of<From>(), 2000);
  (compare_cast(dtype_of<From>(), dtype_of<To>(), cast<From, To>, values), ...);
}

#define SMALL_INTEGERS int8_t, uint8_t, int16_t, uint16_t

TEST(CudaPrelude, ConversionsGiveTheCalculatorsBits) {
  check_casts<float, FLOATS, INTEGERS, SMALL_INTEGERS, Half, BFloat>();
  check_casts<double, FLOATS, INTEGERS>();
  []<class... From>(From...) { (check_casts<From, FLOATS, INTEGERS, SMALL_INTEGERS>(), ...); }(
      int8_t{}, uint16_t{}, int32_t{}, uint32_t{}, int64_t{}, uint64_t{});
}

template <class T>
void check_every_value_and_tie() {
  const DType dtype = dtype_of<T>();
  std::vector<Bits> values(1 << 16), near_ties;
  std::iota(values.begin(), values.end(), 0);
  for (const Bits bits : values) {
    ASSERT_EQ(bitcast<I32>(from_bits<T>(bits)), I32(bits));
    ASSERT_EQ(to_bits<T>(bitcast<Register<T>>(I32(bits) - 0x10000)), bits);
    const ir::Exact next = ir::decode(uint16_t(bits + 1), dtype);
    const Bits wide = ir::encode((ir::decode(bits, dtype) + next) / 2, float32);
    near_ties.insert(near_ties.end(), {uint32_t(wide - 1), wide, uint32_t(wide + 1)});
  }
  compare_cast(dtype, float32, cast<T, float>, values);
  compare_cast(float32, dtype, cast<float, T>, near_ties);
}

TEST(CudaPrelude, SixteenBitFloatsConvertExactlyAtEveryValueAndTie) {
  check_every_value_and_tie<Half>();
  check_every_value_and_tie<BFloat>();
}

TEST(CudaPrelude, SelectsAndBitcastsKeepBits) {
  EXPECT_EQ(bitcast<U32>(select(true, -0.0f, 1.0f)), 0x80000000u);
  EXPECT_EQ(bitcast<F64>(I64{0x3ff} << 52), 1.0);
  EXPECT_EQ(bitcast<I32>(select(false, splat(BFloat{1}), splat(BFloat{0xffff}))), 0xffff);
}

TEST(CudaPrelude, FloorDivisionRoundsDownAndIsZeroWithoutAPositiveDivisor) {
  const std::vector<Bits> values = edge_values(int64);
  for (const int64_t a : values) {
    for (const int64_t b : values) {
      ASSERT_EQ(floor_div(a, b), b <= 0 ? 0 : a / b - (a % b < 0 ? 1 : 0)) << a << " by " << b;
    }
  }
}

/// As the IR has it: 16-bit floats are computed in f32, and narrow integers in 32 bits.
Bits updated(Primitive primitive, Bits newcomer, Bits old, DType dtype) {
  const DType wide = itemsize(dtype) >= 4 ? dtype : is_float(dtype) ? float32 : int32;
  const auto change = [](Bits bits, DType from, DType to) {
    return ir::cast_bits(bits, from, to, Rounding::NearestEven, false);
  };
  const auto meaning = ir::info(primitive).meaning[static_cast<size_t>(wide)];
  return change(meaning(change(newcomer, dtype, wide), change(old, dtype, wide), 0), wide, dtype);
}

template <class By, class T>
void check_atomic(Primitive primitive) {
  const DType dtype = dtype_of<T>();
  const std::vector<Bits> values = edge_values(dtype);
  size_t turn = 0;
  for (const Bits old : values) {
    for (const Bits newcomer : values) {
      alignas(8) detail::Bits<T> memory[4];
      std::ranges::fill(memory, old);
      const size_t place = turn++ % 4;
      atomic<By>(reinterpret_cast<T*>(memory + place), from_bits<T>(newcomer));
      for (size_t i = 0; i < 4; ++i) {
        ASSERT_TRUE(
            agree(memory[i], i == place ? updated(primitive, newcomer, old, dtype) : old, dtype))
            << ir::format_element(newcomer, dtype) << " into " << ir::format_element(old, dtype);
      }
    }
  }
}

TEST(CudaPrelude, AtomicsGiveThePlainPrimitivesBitsAndSpareTheirNeighbours) {
  []<class... T>(std::tuple<T...>) {
    (check_atomic<by_add, T>(Primitive::Add), ...);
    (check_atomic<by_maximum, T>(Primitive::Maximum), ...);
    (check_atomic<by_minimum, T>(Primitive::Minimum), ...);
  }(std::tuple<Half, BFloat, FLOATS, INTEGERS, SMALL_INTEGERS>());
}

template <class By, int Slots>
void check_row_total(F32 identity, const std::vector<F32>& choices) {
  std::mt19937 random;
  F32 tile[8][4 * Slots];
  for (auto& row : tile)
    std::ranges::generate(row, [&] { return choices[random() % choices.size()]; });
  const auto body = [&] {
    const Warps<1, 1> warps(thread_index());
    const F32* const row = tile[warps.row(0)];
    F32 slots[Slots];
    for (int i = 0; i < Slots; ++i) slots[i] = row[warps.column(i)];
    Lanes<By, F32, 256> lanes(identity);
    for (int i = 0; i < 4 * Slots; ++i) lanes.add(i, row[i]);
    EXPECT_EQ(bitcast<U32>(join_row<By>(slots, identity, warps.lane)),
              bitcast<U32>(lanes.total().of[0]));
  };
  EXPECT_EQ(launch(1, 32, body), "");
}

TEST(CudaPrelude, ARowInFragmentsFollowsTheReductionTree) {
  []<int... Slots>(std::integer_sequence<int, Slots...>) {
    for (const F32 identity : {0.0f, -0.0f}) {
      (check_row_total<by_add, Slots>(identity, {0.1f, -7e3f, 3.3f, 1e-3f, 1e7f}), ...);
      (check_row_total<by_add, Slots>(identity, {-0.0f}), ...);
    }
    (check_row_total<by_maximum, Slots>(-INFINITY, {0.0f, -0.0f, -1, -2, -3}), ...);
    (check_row_total<by_maximum, Slots>(-INFINITY, {5, 4, -1, -2, -3}), ...);
    (check_row_total<by_minimum, Slots>(INFINITY, {0.0f, -0.0f, 1, 2, 3}), ...);
  }(std::integer_sequence<int, 4, 12, 16, 20, 64>());
}

template <class T, int N>
void check_pack() {
  alignas(16) T source[3 * N], target[3 * N] = {};
  std::iota(reinterpret_cast<uint8_t*>(source), reinterpret_cast<uint8_t*>(source + 3 * N), 0x70);
  Register<T> pack[N];
  load_pack<N>(source + N, pack);
  store_pack(target + N, pack);
  for (int i = 0; i < 3 * N; ++i) {
    const Bits expected = i / N == 1 ? to_bits<T>(load(source + i)) : 0;
    ASSERT_EQ(detail::as<detail::Bits<T>>(target[i]), expected) << N << " of " << sizeof(T);
  }
  if constexpr (std::is_integral_v<T>) {
    EXPECT_EQ(pack[N - 1], source[2 * N - 1]);
  }
}

template <class... Types>
void check_packs() {
  ((check_pack<Types, 1>(), check_pack<Types, 2>(), check_pack<Types, 4>(), check_pack<Types, 8>()),
   ...);
}

TEST(CudaPrelude, PacksMoveExactlyTheirElements) {
  check_packs<Bool, Half, BFloat, FLOATS, INTEGERS, SMALL_INTEGERS>();
}

TEST(CudaPrelude, AnyNonZeroByteIsTrue) {
  alignas(4) const Bool bytes[4] = {{0}, {2}, {0x80}, {1}};
  Mask pack[4];
  load_pack(bytes, pack);
  EXPECT_EQ(std::to_array(pack), (std::array{false, true, true, true}));
}

}  // namespace
}  // namespace tegula::simt
