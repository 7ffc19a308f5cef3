#include "cpu/toolchain.h"

#include <sys/stat.h>

#include <map>
#include <mutex>

#include "support/fail.h"
#include "support/files.h"
#include "support/fork.h"
#include "support/process.h"

namespace tegula::cpu {
namespace {

constexpr std::string_view advice =
    "Tegula builds its CPU kernels with a C++20 compiler: install g++ or clang++ (for example "
    "`apt install g++` or `dnf install gcc-c++`), or set CXX to one.";

std::mutex mutex;
[[maybe_unused]] const bool fork_safe = hold_across_fork<mutex>();

std::vector<std::string> split_words(std::string_view line) {
  std::vector<std::string> words(1);
  char quote = 0;
  for (const char letter : line) {
    if (quote != 0 ? letter == quote : letter == '"' || letter == '\'') {
      quote = quote != 0 ? '\0' : letter;
    } else if (quote == 0 && (letter == ' ' || letter == '\t')) {
      words.emplace_back();
    } else {
      words.back() += letter;
    }
  }
  std::erase(words, "");
  return words;
}

std::vector<std::string> find_command() {
  const std::string setting = environment_variable("CXX");
  if (std::string whole = find_program(setting); !whole.empty()) return {whole};
  if (std::vector<std::string> words = split_words(setting); !words.empty()) {
    words[0] = find_program(words[0]);
    if (!words[0].empty()) return words;
    fail(ErrorKind::Compile, "CXX is '", setting, "', but there is no such program. ", advice);
  }
  for (const char* name : {"g++", "c++", "clang++"}) {
    if (std::string path = find_program(name); !path.empty()) return {path};
  }
  fail(ErrorKind::Compile, "no C++ compiler was found on PATH. ", advice);
}

/// Any word may be a program, as in "ccache g++".
std::string identify(const std::string& word) {
  const std::string path = word.starts_with('-') ? "" : find_program(word);
  struct stat status;
  if (path.empty() || stat(path.c_str(), &status) != 0) return word;
  return text(word, '\0', real_path(path), '\0', status.st_size, ' ', status.st_mtim.tv_sec, '.',
              status.st_mtim.tv_nsec);
}

std::string version_of(std::vector<std::string> command, const std::string& identity) {
  std::unique_lock lock(mutex);
  static auto& versions = *new std::map<std::string, std::string>;  // outlives threads at exit
  if (const auto known = versions.find(identity); known != versions.end()) return known->second;
  lock.unlock();
  command.emplace_back("--version");
  const ProcessResult result = run_process(command, {"LC_ALL=C"});
  if (!result.succeeded()) {
    fail(ErrorKind::Compile, "`", join(command, " "), "` ", result, ". ", advice, "\n",
         result.output);
  }
  lock.lock();
  return versions[identity] = result.output;
}

}  // namespace

Toolchain find_toolchain() {
  Toolchain toolchain;
  toolchain.command = find_command();
  toolchain.identity = join(toolchain.command, "\n", identify);
  toolchain.version = version_of(toolchain.command, toolchain.identity);
  toolchain.is_clang = toolchain.version.find("clang version") != std::string::npos;
  return toolchain;
}

}  // namespace tegula::cpu
