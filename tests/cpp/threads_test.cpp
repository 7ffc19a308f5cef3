#include "cpu/threads.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>

#include "sandbox.h"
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

void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  uint64_t control;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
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
  for (void (*disturb)() : {flush_subnormals, +[] { std::fesetround(FE_UPWARD); }}) {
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
