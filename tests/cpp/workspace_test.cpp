// A call's temporaries and scratch share one block.
#include <gtest/gtest.h>

#include <map>
#include <random>
#include <ranges>

#include "runtime/arrays.h"
#include "runtime/packing.h"

namespace tegula {
namespace {

TEST(Packing, BlocksThatLiveTogetherLieApartAndWasteLittle) {
  std::mt19937 random(0);
  size_t packed = 0, least = 0;
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<LiveBlock> blocks;
    std::map<int, size_t> live;
    for (int first = 0, count = 1 + trial % 40; first < count; ++first) {
      const int length = static_cast<int>(random() % (random() % 4 == 0 ? 20 : 3));
      blocks.push_back({first, first + length, size_t{256} << random() % 5});
      for (int moment = first; moment <= first + length; ++moment)
        live[moment] += blocks.back().bytes;
    }
    const auto [total, most_live] = pack(blocks);
    for (const LiveBlock& a : blocks) {
      ASSERT_LE(a.offset + a.bytes, total);
      ASSERT_EQ(a.offset % 256, 0);
      for (const LiveBlock& b : blocks) {
        ASSERT_TRUE(&a == &b || a.last < b.first || b.last < a.first ||
                    a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset);
      }
    }
    packed += total;
    least += most_live;
    ASSERT_EQ(most_live, std::ranges::max(live | std::views::values));
  }
  EXPECT_LT(packed, least + least / 100);
}

TEST(Packing, AChainNeedsOnlyItsLargestPair) {
  std::vector<LiveBlock> blocks;
  for (const size_t bytes : {1, 2, 3, 4, 5, 1, 7, 2, 2, 6}) {
    const int first = static_cast<int>(blocks.size());
    blocks.push_back({first, first + 1, bytes});
  }
  EXPECT_EQ(pack(blocks).bytes, 9);
}

class CountingHost final : public ArrayHost {
 public:
  void* allocate_workspace(size_t bytes) override {
    requests.push_back(bytes);
    ++held;
    return Host::allocate_workspace(bytes);
  }
  void release_workspace(void* block) noexcept override {
    --held;
    Host::release_workspace(block);
  }

  std::vector<size_t> requests;
  int held = 0;
};

/// Fills its one buffer with ones.
class Fill final : public codegen::Kernel {
 public:
  codegen::Status launch(const codegen::Launch& launch) const override {
    std::fill_n(static_cast<int64_t*>(launch.buffers[0]), launch.iterations, 1);
    return {};
  }
};

/// Scripts in which symbol 0 is a size, 1 a flag, and 2 is free. Kernel k fills temporary k.
class Workspace : public testing::Test {
 protected:
  StepList fill(int slot, const ir::Expr& count, const ir::Expr& condition = 1) {
    script_.kernels.push_back({.buffers = {slot}, .iterations = count});
    return {{step::Allocate{slot, int64, {count}}},
            {step::When{condition, {{step::Launch{slot}}}}},
            {step::Release{slot}}};
  }

  void add(const StepList& steps) {
    script_.steps.insert(script_.steps.end(), steps.begin(), steps.end());
  }

  /// What a call asks its host for.
  std::vector<size_t> requests(int64_t size_value, int64_t flag_value) {
    if (!executable_) {
      script_.symbol_count = 3;
      script_.slot_count = static_cast<int>(script_.kernels.size());
      codegen::Kernels kernels(script_.slot_count);
      for (auto& kernel : kernels) kernel = std::make_unique<Fill>();
      executable_.emplace(script_, std::move(kernels));
    }
    std::array<int64_t, 3> symbols = {size_value, flag_value};
    CountingHost host;
    executable_->run({}, symbols.data(), host);
    EXPECT_EQ(host.held, 0);
    return host.requests;
  }

  /// The one block that a call asks for, in whole KB, which leaves out its padding.
  size_t block_kb(int64_t size_value, int64_t flag_value = 0) {
    const std::vector<size_t> all = requests(size_value, flag_value);
    EXPECT_EQ(all.size(), 1);
    return all.at(0) >> 10;
  }

  const ir::Expr size = ir::size_symbol(0), flag = ir::scalar_symbol(1);
  const ir::Expr loaded = ir::scalar_symbol(2);

 private:
  Script script_;
  std::optional<Executable> executable_;
};

TEST_F(Workspace, TemporariesTakeTurnsInOneBlockForEachBindingOfTheSizes) {
  add(fill(0, size));
  add(fill(1, 2 * size));
  for (int round = 0; round < 2; ++round) {
    for (const int64_t kb : {2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 2})
      EXPECT_EQ(block_kb(64 * kb), kb);
  }
  EXPECT_TRUE(requests(0, 0).empty());
}

TEST_F(Workspace, AnUntakenBranchCostsNothing) {
  add(fill(0, size));
  add(fill(1, 8 * size, flag));
  EXPECT_EQ(block_kb(128, 0), 1);
  EXPECT_EQ(block_kb(128, 1), 8);
}

TEST_F(Workspace, ALoopGetsRoomForItsLargestRound) {
  add({{step::Loop{2, 5, fill(0, size * min(loaded + 1, 5 - loaded))}}});
  EXPECT_EQ(block_kb(128), 3);
}

TEST_F(Workspace, WhatDataDecidesIsAllocatedWhenItIsUsed) {
  StepList first = fill(0, size);
  first.insert(first.end() - 1, {step::Bind{2, 0, 0}});
  add(first);
  add(fill(1, 100 * loaded));
  add(fill(2, 1000, loaded - 1));
  EXPECT_EQ(requests(10, 0), (std::vector<size_t>{80, 800}));
}

TEST_F(Workspace, AFailedCheckComesBeforeALackOfMemory) {
  add({{step::Require{flag, {{}, {ErrorKind::Value, "the flag is off"}}, {}}}});
  add(fill(0, size));
  try {
    requests(int64_t{1} << 50, 0);
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::Value);
  }
}

}  // namespace
}  // namespace tegula
