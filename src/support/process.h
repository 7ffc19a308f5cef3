#pragma once

#include <string>
#include <vector>

namespace tegula {

struct ProcessResult {
  int start_error = 0;  ///< the `errno` value, if the program could not be started
  int exit_code = 0;    ///< also 0 if the host ignores SIGCHLD, which discards the status
  int signal = 0;       ///< the signal that killed it, if any
  std::string output;   ///< standard output and standard error together

  bool succeeded() const { return start_error == 0 && exit_code == 0 && signal == 0; }
};

/// Says how a process ended, as in "exited with status 1".
std::string to_string(const ProcessResult& result);

/// The executable that `name` means, by PATH unless it has a slash; empty if there is none.
std::string find_program(const std::string& name);

/// Runs the executable `arguments[0]` to its end, with no shell. Each of `settings` is a
/// "NAME=value" that overrides the inherited environment.
ProcessResult run_process(const std::vector<std::string>& arguments,
                          const std::vector<std::string>& settings = {});

/// `should_stop` is asked whenever a signal wakes the main thread in `run_process`. If it says yes,
/// all the programs that are running get SIGINT, as they would from a terminal.
void on_interrupt(bool (*should_stop)());

}  // namespace tegula
