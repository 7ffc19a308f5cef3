// Calls that are made while the process or a thread is ending. Each caller is set up before
// Tegula's first use, so that it runs after whatever Tegula would have destroyed.
#include <malloc.h>
#include <pthread.h>

#include <iostream>
#include <thread>

#include "../sandbox.h"
#include "tegula/c_api.h"
#include "tegula/tegula.h"

namespace tegula {
namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  std::cerr << what << '\n';
  std::_Exit(1);
}

/// Traces, calculates, loads a kernel and runs it, each for a new function.
void compute() {
  float value = 2.1F;
  const Array x{&value, float32, {}};
  const Function function =
      jit([](const Tensor& x) { return cast(cast(x, float8_e4m3fn), float32) * 3; });
  for (const Tensor& result : {function(x)[0], function.reference(x)[0], floor(x * 3)})
    require(*result.array().data_as<float>() == 6, "a wrong result");
}

void use_tegula() {
  compute();
  const std::string folder = "/no/such/folder" + std::string(100, 'x');
  TegulaExport* exported = nullptr;
  require(tegula_export_load(folder.c_str(), &exported) == TEGULA_ERROR_FILE, "a wrong status");
  require(std::string(tegula_last_error()).find(folder) != std::string::npos, "a wrong message");
  std::cerr << "used ";
}

struct UsesAtItsEnd {
  ~UsesAtItsEnd() { use_tegula(); }  // NOLINT(bugprone-exception-escape)
};

bool uses_last_of_all = false;

/// This file is linked first, so this runs after Tegula has freed its state.
[[gnu::destructor(101)]] void use_last_of_all() {
  if (uses_last_of_all) use_tegula();
}

class Ending : public testing::Test {
 protected:
  Ending() {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    mallopt(M_PERTURB, 0x5a);  // so that freed memory is garbage
  }
};

TEST_F(Ending, OfTheProcess) {
  const auto end = [] {
    static const UsesAtItsEnd in_static;
    thread_local const UsesAtItsEnd in_thread_local;
    std::atexit(use_tegula);
    uses_last_of_all = true;
    use_tegula();
    std::exit(0);
  };
  EXPECT_EXIT(end(), testing::ExitedWithCode(0), "^(used ){5}$");
}

TEST_F(Ending, OfAThread) {
  const auto end = [] {
    std::thread([] {
      thread_local const UsesAtItsEnd in_thread_local;
      use_tegula();
      // Keys are destroyed in order, so this comes after Tegula's.
      pthread_key_t key;
      pthread_key_create(&key, [](void* /*value*/) { use_tegula(); });
      pthread_setspecific(key, "");
    }).join();
    std::exit(0);
  };
  EXPECT_EXIT(end(), testing::ExitedWithCode(0), "^(used ){3}$");
}

TEST_F(Ending, OfTheProcessWhileOtherThreadsWork) {
  const auto end = [] {
    use_tegula();
    for (int i = 0; i < 2; ++i) {
      std::thread([] {
        while (true) compute();
      }).detach();
    }
    use_tegula();
    std::exit(0);
  };
  EXPECT_EXIT(end(), testing::ExitedWithCode(0), "used");
}

}  // namespace
}  // namespace tegula
