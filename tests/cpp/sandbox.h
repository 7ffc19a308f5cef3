// Scoped changes to the environment and the file system, for tests of the runtime.
#pragma once

#include <gtest/gtest.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tegula/error.h"

namespace tegula::sandbox {

/// Sets an environment variable for its lifetime.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  ~Setting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;

 private:
  const char* name_;
  std::optional<std::string> old_;
};

/// A temporary folder, with a name that would break any shell command.
struct Folder {
  Folder() { EXPECT_NE(mkdtemp(path.data()), nullptr); }
  ~Folder() { std::filesystem::remove_all(path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;

  std::string path = testing::TempDir() + "tegula it's \"é\" %s;XXXXXX";
};

inline std::vector<std::string> files_ending(const std::string& folder, const std::string& suffix) {
  std::vector<std::string> paths;
  for (const auto& item : std::filesystem::directory_iterator(folder)) {
    if (item.path().string().ends_with(suffix)) paths.push_back(item.path());
  }
  return paths;
}

inline void flush_subnormals() {
#if defined(__x86_64__)
  __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
  uint64_t control;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
}

template <typename Action>
void expect_error(ErrorKind kind, const std::string& part, const Action& action) {
  try {
    action();
    ADD_FAILURE() << "expected an error that says: " << part;
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind);
    EXPECT_NE(std::string(error.what()).find(part), std::string::npos) << error.what();
  }
}

/// Runs `action` and its expectations in a forked child, which is killed if it hangs.
template <typename Action>
pid_t start_child(const Action& action) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child != 0) return child;
  alarm(120);
  EXPECT_NO_THROW(action());
  std::fflush(nullptr);
  // Unlike `_exit`, this keeps ThreadSanitizer from calling the parent's threads leaked.
  return static_cast<pid_t>(syscall(SYS_exit_group, testing::Test::HasFailure() ? 1 : 0));
}

inline void finish_child(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

template <typename Action>
void in_child(const Action& action) {
  finish_child(start_child(action));
}

}  // namespace tegula::sandbox
