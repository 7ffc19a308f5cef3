#include "resources/allocator.h"

#include <cstring>
#include <set>
#include <thread>

#include "sandbox.h"

namespace tegula {
namespace {

uintptr_t address(const HostBlock& block) { return reinterpret_cast<uintptr_t>(block.data()); }

TEST(Allocator, BlocksAreAlignedWritableAndTight) {
  for (size_t bytes = 0; bytes < 9000000; bytes += bytes / 7 + 1) {
    drop_idle_host_blocks();
    {
      const HostBlock block(bytes);
      ASSERT_NE(block.data(), nullptr);
      EXPECT_EQ(address(block) % 64, 0u);
      std::memset(block.data(), 1, bytes);
    }
    EXPECT_GE(idle_host_bytes(), bytes);
    EXPECT_LE(idle_host_bytes(), bytes + bytes / 8 + 64);
  }
}

TEST(Allocator, ReusesTheLatestBlockFirst) {
  HostBlock first(5000), second(5000);
  void* latest = second.data();
  first = std::move(second);
  first = HostBlock();
  EXPECT_EQ(HostBlock(4999).data(), latest);
}

TEST(Allocator, StaggersLargeBlocks) {
  drop_idle_host_blocks();
  std::vector<HostBlock> blocks;
  std::set<uintptr_t> offsets;
  for (int i = 0; i < 8; ++i) offsets.insert(address(blocks.emplace_back(4 << 20)) % 4096);
  EXPECT_EQ(offsets.size(), 8u);
}

TEST(Allocator, BoundsIdleMemory) {
  std::vector<HostBlock> blocks;
  for (int i = 0; i < 10; ++i) blocks.emplace_back(idle_host_limit_bytes() / 8);
  blocks.clear();
  EXPECT_LE(idle_host_bytes(), idle_host_limit_bytes());
  EXPECT_GT(idle_host_bytes(), idle_host_limit_bytes() / 2);
  drop_idle_host_blocks();
}

TEST(Allocator, FailureGivesTheSize) {
  release_host(allocate_host(100));
  for (const size_t bytes : {size_t{1} << 56, SIZE_MAX}) {
    sandbox::expect_error(ErrorKind::Memory, std::to_string(bytes), [&] { allocate_host(bytes); });
  }
  EXPECT_EQ(idle_host_bytes(), 0u);
}

TEST(Allocator, SurvivesThreadsAndForks) {
  const auto churn = [](int mark) {
    for (int i = 0; i < 50000; ++i) {
      const HostBlock block(4 + i % 300);
      volatile int* word = static_cast<int*>(block.data());
      *word = mark;
      const HostBlock other(4 + i % 300);
      ASSERT_EQ(+*word, mark);
    }
  };
  std::thread first(churn, 1), second(churn, 2);
  for (int i = 0; i < 5; ++i) sandbox::in_child([&] { churn(3); });
  first.join();
  second.join();
}

}  // namespace
}  // namespace tegula
