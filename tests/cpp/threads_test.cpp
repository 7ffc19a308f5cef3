#include "cpu/threads.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <fstream>

#include "sandbox.h"
#include "support/limits.h"
#include "tegula/runtime.h"

namespace tegula::cpu {
namespace {

using Team = std::array<int, 4>;

/// The team size that each thread saw, or 0 for one that did not run.
Team run_team(int threads) {
  Team team{};
  run_on_threads(
      threads,
      [](void* context, int thread, int count) {
        static_cast<Team*>(context)->at(thread) += count;
      },
      &team);
  return team;
}

bool has_default_arithmetic() {
  volatile float subnormal = 1e-40f, one = 1, tiny = 1e-10f;
  return subnormal * one != 0 && one + tiny == one;
}

TEST(Threads, RangesCoverEachIterationOnce) {
  using Visits = std::vector<std::atomic<int>>;
  const cpu::RangeTask visit = [](void* visits, int /*thread*/, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++static_cast<Visits*>(visits)->at(i);
  };
  for (const int count : {1, 5, 1000}) {
    for (const int threads : {1, 3, 70}) {
      for (const int turns : {0, 2, 32}) {
        Visits visits(count);
        cpu::run_ranges(count, threads, turns, visit, &visits);
        EXPECT_EQ(std::count(visits.begin(), visits.end(), 1), count)
            << threads << " threads, " << turns;
      }
    }
  }
}

TEST(Threads, EachThreadOfTheTeamRunsOnce) {
  EXPECT_EQ(run_team(1), (Team{1}));
  const Team team = run_team(3);
  EXPECT_GE(team[0], 1);
  for (int thread = 0; thread < 4; ++thread)
    EXPECT_EQ(team[thread], thread < team[0] ? team[0] : 0);
}

TEST(Threads, TheCountIsChecked) {
  const int before = get_num_threads();
  set_num_threads(3);
  for (const int64_t count : {int64_t{0}, int64_t{-1}, int64_t{1} << 32}) {
    sandbox::expect_error(ErrorKind::Value, std::to_string(count), [&] { set_num_threads(count); });
  }
  EXPECT_EQ(get_num_threads(), 3);
  set_num_threads(before);
}

TEST(Limits, AreTheTightestOfAGroupAndItsAncestors) {
  const sandbox::Folder root;
  const auto write = [&](const std::string& name, const char* line) {
    const std::filesystem::path path = root.path + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << line << '\n';
  };
  const auto expect = [&](const char* membership, Limits expected) {
    const Limits found = read_limits(membership, root.path);
    EXPECT_EQ(found.cores, expected.cores) << membership;
    EXPECT_EQ(found.memory_bytes, expected.memory_bytes) << membership;
  };
  write("/a/cpu.max", "250000 100000");
  write("/a/memory.max", "max");
  write("/a/b/cpu.max", "max 100000");
  write("/a/b/memory.max", "4096");
  expect("0::/a/b\n", {3, 4096});
  expect("0::/a\n", {.cores = 3});
  expect("0::/other\n", {});
  expect("", {});
  // Version 1, in a container, which has its own group at the top.
  write("/cpu,cpuacct/cpu.cfs_quota_us", "50000");
  write("/cpu,cpuacct/cpu.cfs_period_us", "100000");
  write("/memory/memory.limit_in_bytes", "8192");
  expect("5:pids:/a\n4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n", {1, 8192});
  write("/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  expect("2:cpu,cpuacct:/\n", {});
}

TEST(Threads, AForkedChildRunsOnOne) {
  run_team(2);
  sandbox::in_child([] {
    EXPECT_EQ(get_num_threads(), 1);
    EXPECT_EQ(run_team(2), (Team{1}));
  });
}

TEST(Threads, TasksGetTheDefaultFloatEnvironmentAndCallersKeepTheirs) {
  run_team(2);  // new threads would inherit the changes below
  std::fenv_t saved;
  std::fegetenv(&saved);
  for (void (*disturb)() : {sandbox::flush_subnormals, +[] { std::fesetround(FE_UPWARD); }}) {
    disturb();
    for (const int threads : {1, 2}) {
      run_on_threads(
          threads, [](void*, int, int) { EXPECT_TRUE(has_default_arithmetic()); }, nullptr);
      EXPECT_FALSE(has_default_arithmetic());
    }
    std::fesetenv(&saved);
  }
}

}  // namespace
}  // namespace tegula::cpu
