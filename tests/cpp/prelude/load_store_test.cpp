#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "samples.h"

namespace tegula::simd::testing {
namespace {

// Address space in which every access faults, except to the pages that are opened.
class Reserved {
 public:
  explicit Reserved(size_t bytes)
      : bytes_(bytes),
        start_(
            mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {}
  Reserved(const Reserved&) = delete;
  ~Reserved() { munmap(start_, bytes_); }

  static size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

  uint8_t* open_page(size_t offset) {
    uint8_t* page = static_cast<uint8_t*>(start_) + offset;
    EXPECT_EQ(mprotect(page, page_bytes(), PROT_READ | PROT_WRITE), 0);
    return page;
  }

 private:
  size_t bytes_;
  void* start_;
};

// Lanes first <= i < last of an access.
struct Access {
  int64_t stride, first, last;

  bool is_full() const { return first <= 0 && last >= kLanes; }
  bool is_prefix() const { return first == 0 && last >= 0 && last <= kLanes; }
};

// One element type's accesses behind plain functions, so that the checks are compiled only once.
// Each copies between the memory under test and kLanes contiguous elements.
struct Element {
  int64_t bytes;
  bool is_bool;
  void (*load)(const void* from, void* to, Access);
  void (*store)(const void* from, void* to, Access);
};

template <class T>
void load_directly(const void* from, void* to, Access access) {
  const T* p = static_cast<const T*>(from);
  const auto [stride, first, last] = access;
  const bool exact = first == 0 && last == kLanes;
  store(static_cast<T*>(to), !exact && stride == 1 ? load(p, first, last)
                             : !exact              ? load_strided(p, stride, first, last)
                             : stride == 1         ? load(p)
                             : stride == 2         ? load_strided(p, 2)
                             : stride == 0         ? load_splat(p)
                                                   : load_strided(p, stride));
}

template <class T>
void store_directly(const void* from, void* to, Access access) {
  const auto value = load(static_cast<const T*>(from));
  T* p = static_cast<T*>(to);
  if (access.stride == 1) return access.is_full() ? store(p, value) : store(p, value, access.last);
  if (access.is_full()) return store_strided(p, access.stride, value);
  if (access.stride == 2 && access.last == 1) return store_first(p, value);
  store_strided(p, access.stride, value, access.last);
}

template <class T>
void load_by_gather(const void* from, void* to, Access access) {
  store(static_cast<T*>(to), gather<T>(std::clamp<int64_t>(access.last, 0, kLanes), [&](int64_t i) {
          return i < access.first ? nullptr : static_cast<const T*>(from) + i * access.stride;
        }));
}

template <class T>
void store_by_scatter(const void* from, void* to, Access access) {
  scatter<T>(load(static_cast<const T*>(from)), access.last,
             [&](int64_t i) { return static_cast<T*>(to) + i * access.stride; });
}

template <class... T>
std::vector<Element> elements_of() {
  return {{sizeof(T), std::is_same_v<T, Bool>, load_directly<T>, store_directly<T>}...,
          {sizeof(T), std::is_same_v<T, Bool>, load_by_gather<T>, store_by_scatter<T>}...};
}

std::vector<Element> all_elements() {
  return elements_of<Bool, int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t,
                     Half, BFloat, float, double>();
}

void copy_element(const Element& element, const uint8_t* from, uint8_t* to) {
  std::memcpy(to, from, element.bytes);
  if (element.is_bool) *to = *to != 0;
}

void fill_randomly(uint8_t* bytes, size_t count) {
  static std::mt19937_64 random(2);
  // Runs of 0xff make NaNs with payloads.
  for (size_t i = 0; i < count; ++i) {
    const uint64_t draw = random();
    bytes[i] = draw % 4 == 0 ? 0 : draw % 4 == 1 ? 0xff : draw >> 8;
  }
}

// Checks a load and a store whose lowest or highest lane lies `gap` bytes from a guard page.
void check_beside_guard(const Element& element, Access access, uint8_t* page, bool at_end,
                        int gap) {
  const int64_t step = access.stride * element.bytes;
  const int64_t first = std::clamp<int64_t>(access.first, 0, kLanes);
  const int64_t last = std::clamp<int64_t>(access.last, first, kLanes);
  const auto [lowest, highest] = std::minmax({first * step, (last - 1) * step});
  uint8_t* page_end = page + Reserved::page_bytes();
  uint8_t* base = at_end ? page_end - gap - element.bytes - highest : page + gap - lowest;
  if (first == last) base = page_end;

  std::array<uint8_t, 8 * kLanes> actual{}, expected{};
  for (int i = first; i < last; ++i) {
    fill_randomly(base + i * step, element.bytes);
  }
  for (int i = first; i < last; ++i) {
    copy_element(element, base + i * step, &expected[i * element.bytes]);
  }
  element.load(base, actual.data(), access);
  ASSERT_EQ(actual, expected);

  if (!access.is_prefix()) return;
  fill_randomly(actual.data(), actual.size());
  std::vector<uint8_t> expected_page(page, page_end);
  for (int i = first; i < last; ++i) {
    copy_element(element, &actual[i * element.bytes], &expected_page[base + i * step - page]);
  }
  element.store(actual.data(), base, access);
  ASSERT_EQ(std::memcmp(page, expected_page.data(), expected_page.size()), 0);
}

TEST(LoadStore, TouchesOnlyTheLanesAskedFor) {
  Reserved space(3 * Reserved::page_bytes());
  uint8_t* page = space.open_page(Reserved::page_bytes());
  fill_randomly(page, Reserved::page_bytes());
  std::vector<int64_t> bounds = {INT64_MIN, -1, kLanes + 1, 1L << 32, INT64_MAX};
  for (int bound = 0; bound <= kLanes; ++bound) bounds.push_back(bound);

  for (const Element& element : all_elements()) {
    for (int64_t stride : {1, -1, 0, 2, 3, -5}) {
      for (int64_t first : bounds) {
        for (int64_t last : bounds) {
          for (int place = 0; place < 4; ++place) {
            check_beside_guard(element, {stride, first, last}, page, place % 2, place / 2);
            ASSERT_FALSE(HasFailure()) << element.bytes << "-byte elements, stride " << stride
                                       << ", lanes " << first << " to " << last;
          }
        }
      }
    }
  }
}

TEST(LoadStore, StridesPastThirtyTwoBits) {
  constexpr int64_t kStride = int64_t{1} << 32;
  Reserved space(kLanes * kStride);
  uint8_t *first = space.open_page(0), *last = nullptr;
  for (int i = 0; i < kLanes; ++i) last = space.open_page(i * kStride);

  uint8_t values[kLanes], loaded[kLanes];
  for (int i = 0; i < kLanes; ++i) values[i] = i + 1;
  store_strided(first, kStride, load(values));
  store(loaded, load_strided(last, -kStride));
  for (int i = 0; i < kLanes; ++i) {
    EXPECT_EQ(first[i * kStride], values[i]);
    EXPECT_EQ(loaded[i], values[kLanes - 1 - i]);
  }
}

template <class T>
void check_extension() {
  T narrow[kLanes];
  int32_t wide[kLanes];
  for (int i = 0; i < kLanes; ++i) narrow[i] = T(0xffff - i * 0x4141);
  store(wide, load(narrow));
  for (int i = 0; i < kLanes; ++i) EXPECT_EQ(wide[i], narrow[i]);
  store(narrow, splat(0x1234f6f8));
  for (T value : narrow) EXPECT_EQ(value, T(0x1234f6f8));
}

// Each access ends at the last element of a page, before one that faults.
template <class T, int... I>
void check_fixed_patterns(detail::Indices<I...> /*lanes*/) {
  Reserved memory(2 * Reserved::page_bytes());
  T* const end = reinterpret_cast<T*>(memory.open_page(0) + Reserved::page_bytes());
  // The element that lies k before the end is k.
  for (int k = 1; k <= 5 * kLanes; ++k) end[-k] = T(k);
  const auto expect = [](auto value, auto wanted) {
    T lanes[kLanes];
    store(lanes, value);
    for (int lane = 0; lane < kLanes; ++lane) EXPECT_EQ(lanes[lane], T(wanted(lane))) << lane;
  };
  expect(load_runs<T>(Run<3, (I % 3)...>{end - 3}), [](int i) { return 3 - i % 3; });
  expect(load_runs<T>(Run<kLanes - 1, (I == 0 ? 0 : I - 1)...>{end - (kLanes - 1)}),
         [](int i) { return kLanes - std::max(i, 1); });
  expect(load_runs<T>(Run<kLanes, (I % 3 == 0 ? I : -1)...>{end - kLanes},
                      Run<1, (I % 3 == 1 ? 0 : -1)...>{end - 1},
                      Run<2, (I % 3 == 2 ? I % 2 : -1)...>{end - 2}),
         [](int i) { return i % 3 == 0   ? kLanes - i
                            : i % 3 == 1 ? 1
                                         : 2 - i % 2; });
  expect(select(mask_of<0b101>(), lanes_of<T, (I + 1)...>(), splat(T(0))),
         [](int i) { return i == 0 || i == 2 ? i + 1 : 0; });
  expect(gather_first<3, T>([&](int64_t i) { return end - 3 + i; }),
         [](int i) { return i < 3 ? 3 - i : 3; });
  for (int seam = 1; seam <= kLanes; ++seam) {
    expect(load_two_pieces(end - seam, end - 2 * kLanes, seam, kLanes),
           [&](int i) { return (i < seam ? seam : 2 * kLanes) - i; });
    expect(load_strided(end - 2 * seam + 1, 2, 0, seam),
           [&](int i) { return i < seam ? 2 * (seam - i) - 1 : 0; });
  }

  T copy[5 * kLanes] = {};
  copy_run(copy, end - (4 * kLanes + 1), 4 * kLanes + 1);
  for (int k = 0; k < 5 * kLanes; ++k) EXPECT_EQ(copy[k], T(std::max(4 * kLanes + 1 - k, 0)));
  store_first<3>(end - 3, splat(T(0)));
  for (int k = 1; k <= 4; ++k) EXPECT_EQ(end[-k], T(k == 4 ? 4 : 0));
}

TEST(LoadStore, FixedPatternsStayWithinTheirRuns) {
  constexpr detail::IndicesOf<float> kAll;
  check_fixed_patterns<uint8_t>(kAll);
  check_fixed_patterns<int16_t>(kAll);
  check_fixed_patterns<float>(kAll);
  check_fixed_patterns<int64_t>(kAll);
}

TEST(LoadStore, OneNegativeIndexIsSeenInAnyLane) {
  EXPECT_TRUE(none_negative(ramp(0, int64_t{1} << 31)));
  for (int lane = 0; lane < kLanes; ++lane)
    EXPECT_FALSE(none_negative(generate<int64_t>([&](int64_t i) { return i == lane ? -1 : 0; })));
}

TEST(LoadStore, NarrowIntegersExtendAndTruncate) {
  check_extension<int8_t>();
  check_extension<uint8_t>();
  check_extension<int16_t>();
  check_extension<uint16_t>();
}

TEST(LoadStore, Generate) {
  int64_t squares[kLanes];
  Bool flags[kLanes];
  store(squares, generate<int64_t>([](int64_t i) { return i * i; }));
  store(flags, generate<Bool>([](int64_t i) { return Bool{uint8_t(i % 3)}; }));
  for (int i = 0; i < kLanes; ++i) {
    EXPECT_EQ(squares[i], i * i);
    EXPECT_EQ(flags[i].bits, i % 3 != 0);
  }
}

}  // namespace
}  // namespace tegula::simd::testing
