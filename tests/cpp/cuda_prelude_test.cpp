// The CUDA prelude under the host shim, against the primitive table; and the shim's own checks.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "cuda_shim/simt.h"

// After the shim, which it builds on.
#include "cuda/prelude/prelude.h"
#include "ir/primitive.h"

namespace tegula::simt {

#define TEGULA_KERNEL_NAME tegula_test_fault_kernel
TEGULA_KERNEL(64, 2) {
  if (block_index() == block_count() - 1 && thread_index() == 63) {
    report_fault(arguments.word[0], arguments.word[1]);
  }
}

namespace {

using ir::Bits;
using ir::Primitive;

template <class T>
DType dtype_of() {
  if constexpr (std::is_same_v<T, Bool>) return bool_;
  if constexpr (std::is_same_v<T, Half>) return float16;
  if constexpr (std::is_same_v<T, BFloat>) return bfloat16;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  return ir::integer_dtype(sizeof(T), std::is_signed_v<T>);
}

template <class T>
Register<T> from_bits(Bits bits) {
  return splat(detail::as<T>(static_cast<detail::Bits<T>>(bits)));
}

template <class T>
Bits to_bits(Register<T> value) {
  T stored;
  store(&stored, value);
  return detail::as<detail::Bits<T>>(stored);
}

/// Zeros, limits, NaN and powers of two with their neighbours, and `random_count` other patterns.
std::vector<Bits> edge_values(DType dtype, int random_count = 16) {
  if (dtype == bool_) return {0, 1};
  const Bits all = ~Bits{0} >> (64 - ir::bit_width(dtype));
  std::vector<Bits> values;
  for (const ir::Exact size :
       {0.0L,    0.5L,    1.0L,    1.5L,           2.5L,      6.0L,     32.0L,
        64.0L,   127.5L,  255.5L,  65520.0L,       0x1p-126L, 0x1p-25L, 0x1p24L,
        0x1p31L, 0x1p32L, 0x1p53L, 0x1.000001p62L, 0x1p63L,   0x1p64L,  HUGE_VALL}) {
    for (const Bits bits : {ir::encode(size, dtype), ir::encode(-size, dtype)}) {
      for (const Bits near : {bits - 1, bits, bits + 1}) values.push_back(near & all);
    }
  }
  std::mt19937_64 random;
  for (int i = 0; i < random_count; ++i) values.push_back(random() & all);
  if (is_float(dtype)) {
    // C libraries differ on whether pow and hypot may ignore a signalling NaN.
    for (Bits& bits : values) {
      if (ir::is_nan(bits, dtype)) bits |= Bits{1} << (ir::fraction_bits(dtype) - 1);
    }
  }
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

bool agree(Bits got, Bits expected, DType dtype, bool exact = true) {
  if (ir::is_nan(got, dtype) || ir::is_nan(expected, dtype)) {
    return ir::is_nan(got, dtype) && ir::is_nan(expected, dtype);
  }
  return exact ? got == expected : ir::ulp_distance(got, expected, dtype) <= ir::kInexactUlps;
}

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

/// The launch's error, or "".
template <class Body>
std::string launch(int64_t blocks, int threads, const Body& body) {
  const auto kernel = [](const void* words) { (*static_cast<const Body*>(words))(); };
  const char* const error = tegula_simt_launch(kernel, &body, blocks, threads);
  return error == nullptr ? "" : error;
}

#define EXPECT_ERROR(error, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, error)

TEST(SimtShim, AKernelExportsItsBodyAndThreadCount) {
  int32_t status = 0;
  const Words<2> words{{reinterpret_cast<int64_t>(&status), 7}};
  EXPECT_EQ(tegula_test_fault_kernel_threads, 64);
  EXPECT_EQ(tegula_simt_launch(tegula_test_fault_kernel, &words, 3, 64), nullptr);
  EXPECT_EQ(status, 7);
}

template <class T>
void check_shuffles(T scale) {
  const auto body = [=] {
    for (int distance = 0; distance < 32; ++distance) {
      const T got = shuffle_xor(T(thread_index() * scale), distance);
      EXPECT_EQ(got, T((thread_index() ^ distance) * scale));
    }
  };
  EXPECT_EQ(launch(2, 64, body), "");
}

TEST(SimtShim, ShufflesExchangeWithinAWarp) {
  check_shuffles<F32>(0.1f);
  check_shuffles<F64>(-0.1);
  check_shuffles<I32>(-3);
  check_shuffles<U32>(0x3000001);
  check_shuffles<I64>(-0x100000003);
  check_shuffles<U64>(0x300000080000001);
}

/// For each block, how many threads did not read what their mirror image wrote.
std::vector<int> count_stale_reads(int blocks, int threads, bool has_barrier) {
  std::vector<int> stale(blocks);
  const auto body = [&] {
    TEGULA_SHARED(bytes, 1024 * sizeof(I32));
    EXPECT_TRUE(is_aligned(bytes, 16));
    auto* const slots = reinterpret_cast<I32*>(bytes);
    store(slots + thread_index(), thread_index());
    if (has_barrier) sync_block();
    const int mirror = threads - 1 - thread_index();
    if (load(slots + mirror) != mirror) ++stale[block_index()];
  };
  EXPECT_EQ(launch(blocks, threads, body), "");
  return stale;
}

TEST(SimtShim, AMissingBarrierReadsGarbageInEveryBlock) {
  EXPECT_EQ(count_stale_reads(3, 1024, true), std::vector(3, 0));
  EXPECT_EQ(count_stale_reads(3, 40, true), std::vector(3, 0));
  EXPECT_EQ(count_stale_reads(3, 64, false), std::vector(3, 32));
}

TEST(SimtShim, TheOrderOfThreadsFlipsBetweenBlocksAndLaunches) {
  std::vector<int> order;
  const auto body = [&] { order.push_back(thread_index()); };
  EXPECT_EQ(launch(2, 64, body), "");
  EXPECT_EQ(launch(1, 64, body), "");
  for (int i = 0; i < 64; ++i) {
    EXPECT_EQ(order[64 + i], 63 - order[i]);
    EXPECT_EQ(order[128 + i], 63 - order[i]);
  }
}

TEST(SimtShim, SeveralHostThreadsLaunchAtOnce) {
  const auto work = [] { EXPECT_EQ(count_stale_reads(200, 128, true), std::vector(200, 0)); };
  const std::jthread first(work), second(work);
}

TEST(SimtShim, ABarrierNeedsTheWholeBlock) {
  const auto one_warp = [] {
    if (thread_index() < 32) sync_block();
  };
  EXPECT_ERROR(launch(1, 64, one_warp), "but thread 32 has exited");
  const auto two_barriers = [] {
    if (thread_index() < 32) sync_block();
    if (thread_index() >= 32) sync_block();
  };
  EXPECT_ERROR(launch(1, 64, two_barriers), "but thread 32 waits at the barrier on line");
  EXPECT_EQ(count_stale_reads(1, 64, true), std::vector{0});
}

TEST(SimtShim, AShuffleNeedsTheWholeWarp) {
  const auto one_exits = [] {
    if (thread_index() != 5) shuffle_xor(1, 1);
  };
  EXPECT_ERROR(launch(1, 32, one_exits), "but thread 5 has exited");
  const auto deadlock = [] {
    if (thread_index() < 16) shuffle_xor(1, 1);
    sync_block();
  };
  EXPECT_ERROR(launch(1, 32, deadlock), "but thread 16 waits at the barrier");
  EXPECT_ERROR(launch(1, 40, [] { shuffle_xor(1, 1); }), "only 8 threads");
  EXPECT_ERROR(launch(1, 64, [] { shuffle_xor(1, 32); }), "distance of 32");
}

TEST(SimtShim, AMisalignedAccessEndsTheLaunch) {
  alignas(16) float data[8] = {};
  const auto loads = [&] {
    F32 pack[4];
    load_pack(data + 2, pack);
    data[0] = 1;
  };
  EXPECT_ERROR(launch(2, 32, loads), "misaligned access of 16 bytes");
  EXPECT_ERROR(launch(2, 32, [&] { store_pack(data + 1, {1.0f, 1.0f}); }), "access of 8 bytes");
  for (const float element : data) EXPECT_EQ(element, 0);
}

TEST(SimtShim, AGpusLimitsAreErrors) {
  const auto overruns = [] {
    TEGULA_SHARED(bytes, 32);
    bytes[thread_index()] = 0;
  };
  EXPECT_EQ(launch(1, 32, overruns), "");
  EXPECT_ERROR(launch(1, 33, overruns), "outside a shared array");
  const auto too_large = [] {
    TEGULA_SHARED(first, 32 << 10);
    TEGULA_SHARED(second, 32 << 10);
    *first = *second;
  };
  EXPECT_ERROR(launch(1, 1, too_large), "bytes of shared memory");
  EXPECT_ERROR(launch(0, 32, [] {}), "cannot launch");
  EXPECT_ERROR(launch(1, 1025, [] {}), "cannot launch");
}

}  // namespace
}  // namespace tegula::simt
