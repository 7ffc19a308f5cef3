#include "cpu/threads.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <deque>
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

/// A job that counts its visits, and notes whether the one before had ended at each of them.
struct Visits {
  Visits(int count, const Visits* before) : counts(count), before(before) {}

  int64_t visited_once() const { return std::count(counts.begin(), counts.end(), 1); }
  bool is_whole() const { return visited_once() == std::ssize(counts); }

  static bool visit(void* self, int /*thread*/, int64_t begin, int64_t end) {
    Visits& visits = *static_cast<Visits*>(self);
    if (visits.before != nullptr && !visits.before->is_whole()) visits.was_early = true;
    for (int64_t i = begin; i < end; ++i) ++visits.counts.at(i);
    return visits.fails_at < begin || visits.fails_at >= end;
  }

  std::vector<std::atomic<int>> counts;
  const Visits* before;
  std::atomic<bool> was_early = false;
  int64_t fails_at = -1;
};

/// Every way of sharing, one after another.
struct Jobs {
  Jobs() {
    for (const int count : {1, 5, 1000}) {
      for (const int turns : {0, 2, 32}) {
        for (const int threads : {1, 1, 3, 70}) {
          visits.emplace_back(count, visits.empty() ? nullptr : &visits.back());
          jobs.push_back({{count, threads, turns}, Visits::visit, &visits.back()});
        }
      }
    }
  }

  std::deque<Visits> visits;
  std::vector<cpu::RangeJob> jobs;
};

TEST(Threads, JobsCoverEachIterationOnceAndInTurn) {
  const Jobs together, apart;
  EXPECT_EQ(cpu::run_in_order(together.jobs), together.jobs.size());
  for (const cpu::RangeJob& job : apart.jobs) EXPECT_EQ(cpu::run_in_order({&job, 1}), 1);
  for (const Jobs* all : {&together, &apart}) {
    for (const Visits& visits : all->visits) EXPECT_TRUE(visits.is_whole() && !visits.was_early);
  }
}

TEST(Threads, NoJobStartsAfterOneThatFailed) {
  for (const size_t failing : {24, 30, 34}) {
    Jobs all;
    all.visits[failing].fails_at = 999;
    EXPECT_EQ(cpu::run_in_order(all.jobs), failing);
    for (size_t i = failing + 1; i < all.jobs.size(); ++i)
      EXPECT_EQ(all.visits[i].visited_once(), 0);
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
