#include "cpu/compiler.h"

#include <cmath>
#include <fstream>
#include <thread>

#include "cpu/matmul.h"
#include "cpu/toolchain.h"
#include "runtime/native_library.h"
#include "sandbox.h"
#include "support/files.h"
#include "support/library.h"
#include "support/process.h"
#include "support/recent.h"
#include "support/text.h"
#include "tegula/tegula.h"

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

  static int run(const LoadedKernel& kernel) {
    return function_of(kernel)(nullptr, nullptr, 0, 0, nullptr);
  }

  /// Builds, runs and drops kernels, and returns how many were compiled.
  int64_t build(const std::vector<int>& results, const Features& features = {}) const {
    std::vector<std::string> sources;
    for (const int result : results) sources.push_back(source(result));
    const int64_t before = stats().compiles;
    const std::vector<LoadedKernel> kernels = build_kernels(sources, features);
    for (size_t i = 0; i < results.size(); ++i) EXPECT_EQ(run(kernels[i]), results[i]);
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
  for (const std::string_view isa : supported_isas()) {
    const Setting named("TEGULA_ISA", std::string(isa));
    EXPECT_EQ(isa_of(resolve_features()), isa);
  }
  const Setting empty("TEGULA_ISA", "");
  EXPECT_EQ(isa_of(resolve_features()), supported_isas().back());
  const Setting unknown("TEGULA_ISA", "sse");
  expect_error(ErrorKind::Value, "'sse'", resolve_features);
}

TEST_F(CompilerTest, BuildsForTheBestIsa) { EXPECT_EQ(build({1}, host_features()), 1); }

TEST_F(CompilerTest, SpareKernelsAddNothingToTheCounts) {
  using Counts = std::pair<int64_t, int64_t>;
  const auto compiles_and_hits = [&](int needed, int spare, int other_spare) {
    const Stats before = stats();
    build_kernels({source(spare), source(needed), source(other_spare)}, {}, {true, false, true});
    return Counts(stats().compiles - before.compiles, stats().cache_hits - before.cache_hits);
  };
  EXPECT_EQ(compiles_and_hits(1, 2, 3), Counts(1, 0));
  EXPECT_EQ(compiles_and_hits(2, 2, 3), Counts(0, 1));
  EXPECT_EQ(compiles_and_hits(1, 4, 5), Counts(1, 1));
}

TEST_F(CompilerTest, CachesKernelsOneByOne) {
  in_child([&] { EXPECT_EQ(build({1, 2, 1, 3, 4, 5}), 5); });
  const int64_t hits = stats().cache_hits;
  EXPECT_EQ(build({5, 6, 2}), 1);
  EXPECT_EQ(stats().cache_hits, hits + 2);
  const std::vector<LoadedKernel> held = build_kernels({source(2), source(6)}, {});
  fs::remove_all(folder);
  EXPECT_EQ(build({2, 6}), 0);
  EXPECT_EQ(build({5}), 1);
}

TEST_F(CompilerTest, ALoadedKernelSurvivesWritesToTheCache) {
  const LoadedKernel built = build_kernels({source(1)}, {})[0];
  build({2});
  const LoadedKernel found = build_kernels({source(2)}, {})[0];
  for (const std::string& entry : files_ending(folder, ".bin")) fs::resize_file(entry, 0);
  EXPECT_EQ(run(built), 1);
  EXPECT_EQ(run(found), 2);
}

TEST_F(CompilerTest, AChildForkedWhileKernelsAreUnloadedCanLoadThem) {
  const std::string bytes = build_library({source(1)}, {}).bytes;
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) load_library("other", bytes);
  });
  for (int i = 0; i < 100 && !HasFailure(); ++i) {
    in_child([&] {
      alarm(20);
      EXPECT_NE(load_library("child", bytes).handle, nullptr);
    });
  }
}

TEST_F(CompilerTest, AnOpOnRealArraysKeepsItsKernel) {
  const Setting generic("TEGULA_ISA", "generic");
  float value = 1;
  const Array x{&value, float32, {}};
  add(x, 0.625);
  fs::remove_all(folder);
  const NoCompile no_compile;
  EXPECT_EQ(*add(x, 0.625).array().data_as<float>(), 1.625);
}

TEST(Recent, EvictsWhatWasUsedLongestAgo) {
  Recent<int, int, 2> recent;
  std::shared_ptr<int> evicted;
  for (const int key : {1, 2, 1}) recent.use(key, evicted) = std::make_shared<int>(key);
  EXPECT_EQ(evicted, nullptr);
  EXPECT_EQ(recent.use(3, evicted), nullptr);
  EXPECT_EQ(*evicted, 2);
  EXPECT_EQ(*recent.use(1, evicted), 1);
}

TEST_F(CompilerTest, FlagsInCxxChangeNoArithmetic) {
  // Each term is 0 as written, and 1 under one liberty or another.
  const std::string liberties = text(
      "TEGULA_KERNEL(void* const*, const int64_t*, int64_t, int64_t, void*) {\n"
      "  volatile double inputs[] = {__builtin_nan(\"\"), 1e-20, 1 + 0x1p-30, -0.0};\n"
      "  const double nan = inputs[0], small = inputs[1], near = inputs[2], zero = inputs[3];\n"
      "  return (nan == nan) + 2 * (small + 1 - 1 != 0) + 4 * (near * near - (1 + 0x1p-29) != 0) "
      "+\n"
      "         8 * (__builtin_copysign(1, zero + 0.0) < 0) + 16 * (sizeof 0.1 != 8);\n"
      "}  // ",
      root.path);
  const Features features = features_of(supported_isas().size() > 1 ? "avx2" : "generic");
  for (const char* compiler :
       {"g++ -Ofast -ffast-math -ffp-contract=fast -fsingle-precision-constant -march=native",
        "clang++ -Werror -Ofast -ffast-math -ffp-contract=fast"}) {
    if (find_program(compiler[0] == 'g' ? "g++" : "clang++").empty()) continue;
    const Setting named("CXX", compiler);
    EXPECT_EQ(run(build_kernels({liberties}, features)[0]), 0) << compiler;
  }
  const Setting appends("CXX", wrapper("set -- \"$@\" -ffast-math"));
  expect_error(ErrorKind::Compile, "the compiler adds fast-math", [&] { build({1}); });
}

TEST_F(CompilerTest, ANativeLibraryDoesNotFlushTheProcesssSubnormals) {
  const std::string file = root.path + "/library.cpp";
  std::ofstream(file) << "extern \"C\" int is_nan(double x) { return x != x; }";
  const Setting named("CXX", real_compiler + " -Ofast -ffast-math");
  in_child([&] {
    int (*is_nan)(double) = nullptr;
    ASSERT_TRUE(find_symbol(load_native_library({"a test", {{{file}}}}, [] {}), "is_nan", is_nan));
    EXPECT_EQ(is_nan(NAN), 1);
    const volatile float subnormal = 1e-40F;
    EXPECT_NE(subnormal * 2, 0);
  });
}

TEST_F(CompilerTest, UsesLibmvecThoughTheCompilerHasNone) {
  if (!has_libmvec() || supported_isas().back() == "generic") GTEST_SKIP() << "no libmvec";
  const Setting avx2("TEGULA_ISA", "avx2");
  const Setting named("CXX",
                      wrapper("case \"$*\" in *-lmvec*) echo cannot find it; exit 1;; esac"));
  double angle = 0.5;
  const Function sine = jit([](const Tensor& x) { return sin(x); });
  const Array x{&angle, float64, {}};
  EXPECT_DOUBLE_EQ(*sine(x)[0].array().data_as<double>(), std::sin(0.5));

  // An export needs it only if it calls it.
  const auto exports_libmvec = [&](const Function& function) {
    function.compile(x).export_to(root.path);
    const bool is_listed =
        read_file(root.path + "/plan.tegula").value().find("libmvec") != std::string::npos;
    const std::string library = read_file(files_ending(root.path, ".so").at(0)).value();
    EXPECT_EQ(library.find("libmvec") != std::string::npos, is_listed);
    return is_listed;
  };
  EXPECT_TRUE(exports_libmvec(sine));
  EXPECT_FALSE(exports_libmvec(jit([](const Tensor& x) { return x + 1; })));
}

TEST(Isa, OnlyMatmulsOfTheirDTypesNeedTheExtensions) {
  const Features bytes = {std::string(kByteProducts)}, halves = {std::string(kBFloatProducts)};
  const auto used = [&](DType dtype, const Function& function) {
    std::vector<std::string> sources;
    for (const Kernel& kernel : function.compile(Array::allocate(dtype, {8, 8})).kernels())
      sources.push_back(kernel.source);
    return features_used(sources, {*bytes.begin(), *halves.begin()});
  };
  const Function square = jit([](const Tensor& x) { return matmul(x, x); });
  EXPECT_EQ(used(int8, square), bytes);
  EXPECT_EQ(used(bfloat16, square), halves);
  EXPECT_EQ(used(float32, square), Features());
  EXPECT_EQ(used(bfloat16, jit([](const Tensor& x) { return x + x; })), Features());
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
               [] { build_kernels({"TEGULA_KERNEL() { return no_such_name; }"}, {}); });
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
