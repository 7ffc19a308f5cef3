#include "cpu/compiler.h"

#include <fstream>
#include <thread>

#include "cpu/toolchain.h"
#include "sandbox.h"
#include "support/files.h"
#include "support/process.h"
#include "support/text.h"
#include "tegula/runtime.h"

namespace tegula::cpu {
namespace {

namespace fs = std::filesystem;
using namespace sandbox;

class CompilerTest : public testing::Test {
 protected:
  /// The folder's name keeps each test's kernels out of the others' memory cache.
  std::string source(int result) const {
    return text("TEGULA_KERNEL(void* const*, const int64_t*, int64_t, int64_t, void*) { return ",
                result, "; }  // ", root.path);
  }

  /// Builds and runs kernels, and returns how many were compiled.
  int64_t build(const std::vector<int>& results, Isa isa = Isa::Generic) const {
    std::vector<std::string> sources;
    for (const int result : results) sources.push_back(source(result));
    const int64_t before = stats().compiles;
    const std::vector<KernelFunction> kernels = build_kernels(sources, isa);
    for (size_t i = 0; i < results.size(); ++i)
      EXPECT_EQ(kernels[i](nullptr, nullptr, 0, 0, nullptr), results[i]);
    return stats().compiles - before;
  }

  /// Writes a compiler that runs `script` before each real compile.
  std::string wrapper(const std::string& script) const {
    const std::string path = root.path + "/compiler";
    std::ofstream(path) << "#!/bin/sh\nif [ \"$1\" != --version ]; then\n"
                        << script << "\nfi\nexec " << real_compiler << " \"$@\"\n";
    fs::permissions(path, fs::perms::owner_all);
    return path;
  }

  Folder root;
  std::string folder = root.path + "/cache";
  std::string real_compiler = join(find_toolchain().command, " ");
  Setting chosen{"TEGULA_CACHE_DIR", folder};
  Setting limit{"TEGULA_CACHE_LIMIT_MB", ""};
};

TEST(Isa, FollowsTheEnvironment) {
  for (const Isa isa : supported_isas()) {
    const Setting named("TEGULA_ISA", std::string(name(isa)));
    EXPECT_EQ(resolve_isa(), isa);
  }
  const Setting empty("TEGULA_ISA", "");
  EXPECT_EQ(resolve_isa(), supported_isas().back());
  const Setting unknown("TEGULA_ISA", "sse");
  expect_error(ErrorKind::Value, "'sse'", resolve_isa);
}

TEST_F(CompilerTest, BuildsForTheBestIsa) { EXPECT_EQ(build({1}, supported_isas().back()), 1); }

TEST_F(CompilerTest, CachesKernelsOneByOne) {
  in_child([&] { EXPECT_EQ(build({1, 2, 1, 3, 4, 5}), 5); });
  const int64_t hits = stats().cache_hits;
  EXPECT_EQ(build({5, 6, 2}), 1);
  EXPECT_EQ(stats().cache_hits, hits + 2);
  fs::remove_all(folder);
  EXPECT_EQ(build({2, 5, 6}), 0);
}

TEST_F(CompilerTest, NoCompileNestsAndStillLoads) {
  in_child([&] { build({1}); });
  const NoCompile outer;
  {
    const NoCompile inner;
  }
  EXPECT_EQ(build({1}), 0);
  expect_error(ErrorKind::Compile, "no_compile", [&] { build({2}); });
  std::thread([&] { EXPECT_EQ(build({2}), 1); }).join();
}

TEST_F(CompilerTest, RebuildsDamagedFiles) {
  in_child([&] { build({1}); });
  for (const char* suffix : {".bin", ".gch"})
    fs::resize_file(files_ending(folder, suffix).at(0), 1000);
  EXPECT_EQ(build({1}), 1);
  EXPECT_GT(fs::file_size(files_ending(folder, ".gch").at(0)), 1000u);
}

TEST_F(CompilerTest, BothCompilersUseAndReplaceThePrecompiledPrelude) {
  for (const char* compiler : {"g++", "clang++"}) {
    if (find_program(compiler).empty()) continue;
    const Setting named("CXX", text("env ", compiler));
    fs::remove_all(folder);
    EXPECT_EQ(build({1}), 1);
    // A rejected one would have been discarded. Restoring its time gets this one past the seal.
    const std::string header = files_ending(folder, ".gch").at(0);
    const auto sealed = fs::last_write_time(header);
    std::fstream(header) << "not a precompiled header";
    fs::last_write_time(header, sealed);
    EXPECT_EQ(build({2}), 1);
    EXPECT_FALSE(fs::exists(header));
    EXPECT_EQ(build({3}), 1);
    EXPECT_TRUE(fs::exists(header));
  }
}

TEST_F(CompilerTest, WorksWithNoRoomInTheCache) {
  const Setting none("TEGULA_CACHE_LIMIT_MB", "0");
  EXPECT_EQ(build({1, 2}), 2);
  EXPECT_TRUE(files_ending(folder, ".bin").empty() && files_ending(folder, ".gch").empty());
}

TEST_F(CompilerTest, AChangedCompilerRebuilds) {
  const Setting named("CXX", wrapper(": old"));
  EXPECT_EQ(build({1}), 1);
  EXPECT_EQ(build({1}), 0);
  wrapper(": newer");
  EXPECT_EQ(build({1}), 1);
}

TEST_F(CompilerTest, ExplainsFailuresAndLeavesNothingBehind) {
  expect_error(ErrorKind::Compile, "no_such_name",
               [] { build_kernels({"TEGULA_KERNEL() { return no_such_name; }"}, Isa::Generic); });
  const Setting killed("CXX", wrapper("touch \"$TMPDIR/half\"; kill -KILL $$"));
  expect_error(ErrorKind::Compile, "killed by signal 9", [&] { build({1}); });
  EXPECT_TRUE(fs::is_empty(folder + "/tegula-work") && files_ending(folder, ".bin").empty());
  const Setting missing("CXX", root.path + "/absent");
  expect_error(ErrorKind::Compile, "no such program", [&] { build({1}); });
  const Setting unset("CXX", ""), path("PATH", root.path);
  expect_error(ErrorKind::Compile, "install g++", [&] { build({1}); });
}

TEST_F(CompilerTest, ThreadsCompileAKernelOnce) {
  const int64_t before = stats().compiles;
  std::vector<std::thread> threads;
  for (int i = 0; i < 6; ++i) threads.emplace_back([this, i] { build({i % 3, (i + 1) % 3}); });
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(stats().compiles, before + 3);
}

TEST_F(CompilerTest, ProcessesShareAnEmptyCache) {
  std::vector<pid_t> children;
  for (int i = 0; i < 4; ++i) children.push_back(start_child([&] { build({9, i}); }));
  for (const pid_t child : children) finish_child(child);
  EXPECT_EQ(build({0, 1, 2, 3, 9}), 0);
}

TEST_F(CompilerTest, AStalledCompileBlocksNeitherOtherKernelsNorAForkedChild) {
  const std::string armed = root.path + "/compiler.armed",
                    stalled = root.path + "/compiler.stalled";
  const Setting named(
      "CXX",
      wrapper(R"(mv "$0.armed" "$0.stalled" && while [ -e "$0.stalled" ]; do sleep 0.01; done)"));
  build({0});
  ASSERT_TRUE(append_to_file(armed, ""));
  std::thread slow([&] { build({1}); });
  while (fs::exists(armed)) usleep(1000);
  EXPECT_EQ(build({2}), 1);
  in_child([&] { EXPECT_EQ(build({1}), 1); });
  fs::remove(stalled);
  slow.join();
}

}  // namespace
}  // namespace tegula::cpu
