#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "samples.h"

namespace tegula::simd::testing {
namespace {

// Bytes that touch an unmapped page at one end. All ones is a NaN in every float type.
class Guarded {
 public:
  static constexpr uint8_t kPoison = 0xff;

  char* place(int64_t bytes, bool at_end) {
    EXPECT_LE(bytes, kBytes);
    char* start = at_end ? start_ + kBytes - bytes : start_;
    std::memset(start, kPoison, bytes);
    return start;
  }

 private:
  static constexpr int64_t kBytes = 4 << 20;

  static char* map() {
    const int64_t page = sysconf(_SC_PAGESIZE);
    void* all = mmap(nullptr, kBytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char* start = static_cast<char*>(all) + page;
    EXPECT_EQ(mprotect(start, kBytes, PROT_READ | PROT_WRITE), 0);
    return start;
  }

  char* start_ = map();
};

struct Steps {
  int64_t row, column, block_width = 0, block = 0, block_height = 0;

  int64_t offset(int64_t i, int64_t j) const {
    if (block_height) return j * column + i / block_height * block + i % block_height;
    return i * row + (block_width ? j / block_width * block + j % block_width : j * column);
  }
};

enum Layout { kRows, kFarRows, kColumns, kSpaced, kReversed, kSameRow, kSameColumn, kBlocks };
constexpr int kBlockedLayouts = 4, kOddRuns = kBlocks + kBlockedLayouts;
/// Of 16, 32 and 64 elements.
constexpr int kDeepBlocks = kOddRuns + 1;

Steps steps_of(int layout, int64_t rows, int64_t columns) {
  switch (layout) {
    case kRows: return {columns, 1};
    case kFarRows: return {-(columns + 1031), 1};
    case kColumns: return {1, rows + 1};
    case kSpaced: return {2 * columns + 1, 2};
    case kReversed: return {-1, -rows};
    case kSameRow: return {0, 1};
    case kSameColumn: return {1, 0};
    case kBlocks: return {16, 1, 16, 16 * rows};
    case kBlocks + 1: return {35, 1, 32, -35 * rows};
    case kBlocks + 2: return {64, 1, 64, 64 * rows + 1};
    case kOddRuns: return {-23, 1, 21, 23 * rows + 1};
    case kDeepBlocks: return {1, 16, 0, 16 * columns, 16};
    case kDeepBlocks + 1: return {1, 35, 0, 35 * columns + 1, 32};
    case kDeepBlocks + 2: return {1, 64, 0, 64 * columns, 64};
    default: return {128, 1, 128, 128 * rows};
  }
}

struct Operand {
  char* data;
  Steps steps;
  int64_t element_bytes;

  char* at(int64_t i, int64_t j) const { return data + steps.offset(i, j) * element_bytes; }
};

struct Element {
  int64_t bytes;
  double (*value)(const void*);
  void (*randomise)(void*, std::mt19937_64&);
};

template <class T>
double value_of(const void* p) {
  const T x = detail::read<T>(p);
  if constexpr (std::is_class_v<T>) {
    return first_lane(convert<F32>(splat(x)));
  } else {
    return x;
  }
}

// Integers take all their values, so that sums saturate or wrap if they can.
template <class T>
void randomise(void* p, std::mt19937_64& random) {
  const double unit = static_cast<double>(static_cast<int64_t>(random())) * 0x1p-63;
  if constexpr (std::is_class_v<T>) {
    store_first(static_cast<T*>(p), convert<RegisterOf<T>>(splat(float(unit))));
  } else {
    detail::write(p, std::is_integral_v<T> ? T(random() % 8 ? random() : ~0u >> 1) : T(unit));
  }
}

// One combination of types behind plain functions, so that the checks are compiled only once.
struct Types {
  const char* name;
  Element a, b, c;
  double epsilon;  // Zero for integers.
  bool is_on_amx;
  void (*multiply)(int64_t rows, int64_t columns, int64_t depth, Operand a, Operand b, Operand c,
                   bool accumulates, bool reorders, const void* next_b, char* scratch);
};

template <class T>
Matrix<T> matrix_of(Operand x) {
  return {reinterpret_cast<const T*>(x.data),
          x.steps.row,
          x.steps.column,
          x.steps.block_width,
          x.steps.block,
          x.steps.block_height};
}

// A blocked a goes as runs.
auto finder_of(Operand a, int64_t depth) {
  return [=](int64_t row, const void* /*zeros*/, const void** starts) {
    for (int64_t k = 0; k < depth; k += a.steps.block_width) *starts++ = a.at(row, k);
  };
}

template <class A, class B, class C, bool IsOnAmx = false>
Types types_of(const char* name) {
  return {name,
          {sizeof(A), value_of<A>, randomise<A>},
          {sizeof(B), value_of<B>, randomise<B>},
          {sizeof(C), value_of<C>, randomise<C>},
          double{Limits<C>::epsilon()},
          IsOnAmx,
          [](int64_t rows, int64_t columns, int64_t depth, Operand a, Operand b, Operand c,
             bool accumulates, [[maybe_unused]] bool reorders, [[maybe_unused]] const void* next_b,
             char* scratch) {
            const auto finder = finder_of(a, depth);
            const Matrix<A> left =
                a.steps.block_width > 0 ? in_runs<A>(a.steps.block_width, finder) : matrix_of<A>(a);
            Product<A, B, C> product{rows,        columns,         depth,
                                     left,        matrix_of<B>(b), reinterpret_cast<C*>(c.data),
                                     c.steps.row, accumulates};
            if constexpr (IsOnAmx) {
              AmxModel amx;
              multiply_on(amx, product, scratch);
            } else {
              const bool streams = rows <= kMostStreamedRows && !left.find_runs;
              if (streams && b.steps.block_height == 0) {
                reorders ? stream<true, std::is_same_v<C, float>>(product, scratch)
                         : stream<false, false>(product, scratch);
              } else if constexpr (std::is_same_v<C, float>) {
                if (streams && reorders) stream_deep_blocks(product);
              }
              multiply(product, static_cast<const B*>(next_b), scratch);
            }
          }};
}

struct Case {
  int64_t rows, columns, depth;
  int a_layout = kRows, b_layout = kRows;
};

class Multiply : public ::testing::TestWithParam<Types> {
 protected:
  // Compares with the reference, and then bit for bit with the same product taken in parts.
  void check(Case test) {
    const auto [rows, columns, depth, a_layout, b_layout] = test;
    const Types& types = GetParam();
    const bool accumulates = random_() % 2;
    SCOPED_TRACE(::testing::Message()
                 << rows << " x " << columns << " x " << depth << ", layouts " << a_layout
                 << " and " << b_layout << ", accumulates " << accumulates);
    const Operand a = place(0, types.a, rows, depth, steps_of(a_layout, rows, depth));
    const Operand b = place(1, types.b, depth, columns, steps_of(b_layout, depth, columns));
    const Operand c = place(2, types.c, rows, columns, {columns + 1, 1}, accumulates);
    const Operand c_before = copy(3, types.c, c, rows, columns, {columns, 1});

    run(rows, columns, depth, a, b, c, accumulates);
    expect_near_reference(test, a, b, accumulates ? &c_before : nullptr, c);
    for (int64_t i = 0; i + 1 < rows && columns > 0; ++i) {
      ASSERT_EQ(std::count(c.at(i, columns), c.at(i + 1, 0), char(Guarded::kPoison)),
                types.c.bytes);
    }

    const Operand other_a = copy(4, types.a, a, rows, depth, {depth, 1});
    const Operand other_b = copy(5, types.b, b, depth, columns,
                                 steps_of(reorders_       ? b_layout
                                          : random_() % 2 ? kRows
                                                          : kColumns,
                                          depth, columns));
    run_in_parts(test, other_a, other_b, c_before, accumulates);
    for (int64_t i = 0; i < rows; ++i) {
      ASSERT_EQ(std::memcmp(c.at(i, 0), c_before.at(i, 0), columns * types.c.bytes), 0) << i;
    }
  }

  std::mt19937_64 random_{1};
  /// The order of a sum may then depend on the depth and on how b lies.
  bool reorders_ = false;

 private:
  static Guarded& memory(int slot) {
    static Guarded slots[7];
    return slots[slot];
  }

  Operand place(int slot, Element element, int64_t rows, int64_t columns, Steps steps,
                bool fills = true) {
    int64_t low = 0, high = 0;
    for (int64_t j = 0; j < columns && rows > 0; ++j) {
      low = std::min({low, steps.offset(0, j), steps.offset(rows - 1, j)});
      high = std::max({high, steps.offset(0, j) + 1, steps.offset(rows - 1, j) + 1});
    }
    const int64_t misalignment = random_() % 8 == 0;
    char* start = memory(slot).place((high - low) * element.bytes + misalignment, random_() % 4);
    const Operand x{start - low * element.bytes, steps, element.bytes};
    for (int64_t i = 0; fills && i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) element.randomise(x.at(i, j), random_);
    }
    return x;
  }

  Operand copy(int slot, Element element, Operand from, int64_t rows, int64_t columns,
               Steps steps) {
    const Operand to = place(slot, element, rows, columns, steps, false);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) std::memcpy(to.at(i, j), from.at(i, j), element.bytes);
    }
    return to;
  }

  void run(int64_t rows, int64_t columns, int64_t depth, Operand a, Operand b, Operand c,
           bool accumulates) {
    const int64_t scratch_bytes = GetParam().is_on_amx
                                      ? amx_scratch_bytes(rows, columns, depth * a.element_bytes)
                                      : vector_scratch_bytes(columns, depth, c.element_bytes);
    const void* wild = reinterpret_cast<const void*>(random_() % 2 ? random_() : 0);
    GetParam().multiply(rows, columns, depth, a, b, c, accumulates, reorders_, wild,
                        memory(6).place(scratch_bytes, random_() % 4));
  }

  // Cuts each of the three sizes in two.
  void run_in_parts(Case test, Operand a, Operand b, Operand c, bool accumulates) {
    const auto cut = [&](int64_t size, int64_t unit) {
      return std::vector<int64_t>{0, int64_t(random_() % (size + 1)) / unit * unit, size};
    };
    const auto from = [](Operand x, int64_t i, int64_t j) {
      return Operand{x.at(i, j), x.steps, x.element_bytes};
    };
    const auto is = cut(test.rows, 1), js = cut(test.columns, 1),
               ks = cut(test.depth, reorders_              ? test.depth
                                    : GetParam().is_on_amx ? kAmxBlock
                                                           : 4);
    for (int part = 0; part < 8; ++part) {
      const int i = part / 4, j = part / 2 % 2, k = part % 2;
      run(is[i + 1] - is[i], js[j + 1] - js[j], ks[k + 1] - ks[k], from(a, is[i], ks[k]),
          from(b, ks[k], js[j]), from(c, is[i], js[j]), accumulates || k > 0);
    }
  }

  // A sum of n rounded products is within n * epsilon / 2 of its terms' sizes, to first order, and
  // an f64 reference may be as far off itself. Sums of integers are exact in f64.
  void expect_near_reference(Case test, Operand a, Operand b, const Operand* before, Operand c) {
    const Types& types = GetParam();
    std::vector<double> left, right;
    for (int64_t k = 0; k < test.depth; ++k) {
      for (int64_t i = 0; i < test.rows; ++i) left.push_back(types.a.value(a.at(i, k)));
      for (int64_t j = 0; j < test.columns; ++j) right.push_back(types.b.value(b.at(k, j)));
    }
    for (int64_t i = 0; i < test.rows; ++i) {
      for (int64_t j = 0; j < test.columns; ++j) {
        double sum = before ? types.c.value(before->at(i, j)) : 0, size = std::abs(sum);
        for (int64_t k = 0; k < test.depth; ++k) {
          const double term = left[k * test.rows + i] * right[k * test.columns + j];
          sum += term, size += std::abs(term);
        }
        if (types.epsilon == 0) sum = static_cast<int32_t>(static_cast<int64_t>(sum));
        ASSERT_NEAR(types.c.value(c.at(i, j)), sum, (test.depth + 1) * types.epsilon * size)
            << "at " << i << ", " << j;
      }
    }
  }
};

TEST_P(Multiply, EveryRemainderOfTheRegisterTile) {
  for (int64_t rows = 0; rows <= 13; ++rows) {
    for (int64_t columns = 0; columns <= 8 * kLanes + 1 && !HasFailure(); ++columns) {
      check({rows, columns, 5});
    }
  }
}

TEST_P(Multiply, EveryRemainderOfTheDepth) {
  for (int64_t depth = 0; depth <= 8 * kLanes + 5 && !HasFailure(); ++depth) {
    for (int layout : {kRows, kColumns}) check({3, kLanes + 3, depth, layout, layout});
    check({2, 4 * kLanes, depth, kRows, kColumns});
  }
}

TEST_P(Multiply, EveryPairOfLayouts) {
  for (int a_layout = 0; a_layout <= kOddRuns; ++a_layout) {
    for (int b_layout = 0; b_layout < kBlocks + kBlockedLayouts && !HasFailure(); ++b_layout) {
      check({1 + int64_t(random_() % 40), 1 + int64_t(random_() % 150), int64_t(random_() % 80),
             a_layout, b_layout});
    }
  }
}

TEST_P(Multiply, SeveralPiecesOfEveryLayout) {
  for (int layout = 0; layout < kBlocks + kBlockedLayouts && !HasFailure(); ++layout) {
    check({1, 192, 260, kRows, layout});
    check({7, 211, 263, kRows, layout});
    check({kFewRows + 1, 147, 70, kRows, layout});
  }
}

TEST_P(Multiply, FewRowsByLongColumns) {
  constexpr int kLong = least_deep_stream(1);
  for (int64_t rows = 1; rows <= kMostStreamedRows + 1; ++rows) {
    for (int64_t columns = 1; columns <= 2 * kLanes + 1 && !HasFailure(); ++columns) {
      const int64_t depth = kLong + (columns % 3 == 0 ? 0 : random_() % 200);
      for (int layout : {kColumns, kRows}) check({rows, columns, depth, kRows, layout});
    }
  }
  for (int layout : {kReversed, kSameColumn, kSameRow, kSpaced}) {
    check({2, 6, kLong + 3, layout, kColumns});
    check({2, 6, kLong + 3, kRows, layout});
  }
}

TEST_P(Multiply, FewRowsWhoseSumsMayTakeAnotherOrder) {
  reorders_ = true;
  for (int64_t rows = 1; rows <= kMostStreamedRows; ++rows) {
    for (int64_t columns = 1; columns <= 2 * kLanes + 1 && !HasFailure(); ++columns) {
      for (const int64_t depth : {32, 80, 128, 480, 531})
        check({rows, columns, depth, columns % 2 ? kRows : kSpaced, kColumns});
    }
  }
}

TEST_P(Multiply, BlocksAlongTheDepth) {
  // AMX is given a copy by columns.
  const int first = kDeepBlocks + (GetParam().b.bytes == 1 ? 1 : 0);
  for (int layout = first; layout <= kDeepBlocks + 2 && !HasFailure(); ++layout) {
    for (const int64_t rows : {1, 3, 4, 7, kFewRows + 1}) {
      for (const int64_t depth : {5, 64, 150, 300}) {
        reorders_ = rows <= kMostStreamedRows && random_() % 4 > 0;
        check({rows, 1 + int64_t(random_() % 150), depth, random_() % 2 ? kRows : kColumns,
               GetParam().is_on_amx ? kColumns : layout});
      }
    }
  }
}

TEST_P(Multiply, FewRowsByManyColumnsAsALayerHas) {
  for (int64_t rows : {5, 16, 17, 37}) {
    check({rows, 96, 512, kRows, kColumns});
    check({rows, 101, 517, kColumns, kColumns});
  }
}

INSTANTIATE_TEST_SUITE_P(
    , Multiply,
    ::testing::Values(types_of<float, float, float>("f32"), types_of<double, double, double>("f64"),
                      types_of<Half, Half, float>("f16"), types_of<BFloat, BFloat, float>("bf16"),
                      types_of<int8_t, int8_t, int32_t>("i8_i8"),
                      types_of<int8_t, uint8_t, int32_t>("i8_u8"),
                      types_of<uint8_t, int8_t, int32_t>("u8_i8"),
                      types_of<uint8_t, uint8_t, int32_t>("u8_u8"),
                      types_of<BFloat, BFloat, float, true>("bf16_on_amx"),
                      types_of<Half, Half, float, true>("f16_on_amx"),
                      types_of<uint8_t, int8_t, int32_t, true>("u8_i8_on_amx")),
    [](const auto& instance) { return instance.param.name; });

}  // namespace
}  // namespace tegula::simd::testing
