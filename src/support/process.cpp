#include "support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <set>

#include "support/files.h"
#include "support/lasting.h"
#include "support/text.h"

namespace tegula {
namespace {

bool is_executable(const std::string& path) {
  struct stat status;
  return stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         access(path.c_str(), X_OK) == 0;
}

std::vector<std::string> environment_with(const std::vector<std::string>& settings) {
  std::vector<std::string> all = settings;
  for (char** inherited = environ; inherited != nullptr && *inherited != nullptr; ++inherited) {
    const std::string_view name(*inherited, std::strcspn(*inherited, "="));
    const auto overrides = [&](const std::string& setting) {
      return setting.starts_with(text(name, '='));
    };
    if (std::none_of(settings.begin(), settings.end(), overrides)) all.emplace_back(*inherited);
  }
  return all;
}

std::vector<char*> null_terminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// Returns 0 or an `errno` value.
int spawn(pid_t& child, char* const* arguments, char* const* environment, int output) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

  // The child must hear Ctrl-C even if this thread blocks it, and be able to wait for its own.
  sigset_t blocked, defaulted;
  sigemptyset(&blocked);
  sigemptyset(&defaulted);
  sigaddset(&defaulted, SIGCHLD);
  sigaddset(&defaulted, SIGPIPE);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setsigdefault(&attributes, &defaulted);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const int error =
      posix_spawn(&child, arguments[0], &actions, &attributes, arguments, environment);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

bool (*interrupt_test)() = nullptr;

struct Running {
  std::set<pid_t> children;

  bool is_needed() const { return !children.empty(); }
};

void interrupt_running() {
  const Lasting<Running> running;
  for (const pid_t child : running->children) {
    // One that was just reaped, or that belongs to the process that forked this one, is no child.
    siginfo_t info{};
    if (waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) == 0) kill(child, SIGINT);
  }
}

void wait_for(pid_t child, ProcessResult& result) {
  Lasting<Running>()->children.insert(child);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    if (result.signal != 0 || interrupt_test == nullptr || gettid() != getpid() ||
        !interrupt_test())
      continue;
    result.signal = SIGINT;
    interrupt_running();
  }
  if (WIFSIGNALED(status) && result.signal == 0) result.signal = WTERMSIG(status);
  if (WIFEXITED(status)) result.exit_code = WEXITSTATUS(status);
  Lasting<Running>()->children.erase(child);
}

}  // namespace

void on_interrupt(bool (*should_stop)()) { interrupt_test = should_stop; }

std::string to_string(const ProcessResult& result) {
  if (result.start_error != 0)
    return text("could not be started (", std::strerror(result.start_error), ")");
  if (result.signal != 0)
    return text("was killed by signal ", result.signal, " (", strsignal(result.signal), ")");
  return text("exited with status ", result.exit_code);
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return is_executable(name) ? name : "";
  std::string folders = environment_variable("PATH");
  if (folders.empty()) folders = "/usr/bin:/bin";
  for (size_t begin = 0, end = 0; begin < folders.size(); begin = end + 1) {
    end = std::min(folders.find(':', begin), folders.size());
    const std::string path = text(folders.substr(begin, end - begin), '/', name);
    if (end > begin && is_executable(path)) return path;
  }
  return "";
}

ProcessResult run_process(const std::vector<std::string>& arguments,
                          const std::vector<std::string>& settings) {
  const std::vector<std::string> environment = environment_with(settings);
  ProcessResult result;
  // Not a pipe: another thread's fork, or a compiler's daemon, could hold one open for ever.
  const int output = memfd_create("tegula-output", MFD_CLOEXEC);
  if (output < 0) {
    result.start_error = errno;
    return result;
  }
  pid_t child = 0;
  result.start_error =
      spawn(child, null_terminated(arguments).data(), null_terminated(environment).data(), output);
  if (result.start_error == 0) {
    wait_for(child, result);
    result.output = read_file(output).value_or("");
  }
  close(output);
  return result;
}

}  // namespace tegula
