// A host that links neither Tegula nor OpenMP, and loads a plugin that does.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace {

void load_use_and_unload() {
  void* const plugin = dlopen(TEGULA_PLUGIN, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(plugin, nullptr) << dlerror();
  EXPECT_TRUE(reinterpret_cast<bool (*)()>(dlsym(plugin, "use_tegula"))());
  dlclose(plugin);
  ASSERT_EQ(dlopen(TEGULA_PLUGIN, RTLD_NOW | RTLD_NOLOAD), nullptr) << "it is still loaded";
}

struct Usage {
  Usage() {
    std::ifstream("/proc/self/statm") >> pages;
    std::ifstream maps("/proc/self/maps");
    mappings = std::count(std::istreambuf_iterator(maps), {}, '\n');
    descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    pthread_key_create(&first_free_key, nullptr);
    pthread_key_delete(first_free_key);
  }

  int64_t heap_bytes = static_cast<int64_t>(mallinfo2().uordblks);
  int64_t pages = 0, mappings = 0, descriptors = 0;
  pthread_key_t first_free_key = {};
};

TEST(Plugin, LeavesNothingBehind) {
  constexpr int kRounds = 20;
  for (int round = 0; round < 5; ++round) load_use_and_unload();
  const Usage before;
  for (int round = 0; round < kRounds; ++round) load_use_and_unload();
  const Usage after;
  // Less than the smallest block, each time.
  EXPECT_LT(after.heap_bytes - before.heap_bytes, 32 * kRounds);
  // Less than one result.
  EXPECT_LT(after.pages - before.pages, 1024);
  EXPECT_EQ(after.mappings, before.mappings);
  EXPECT_EQ(after.descriptors, before.descriptors);
  EXPECT_EQ(after.first_free_key, before.first_free_key);
}

}  // namespace
