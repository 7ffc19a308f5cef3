#include "cpu/toolchain.h"

#include <sys/stat.h>

#include <map>

#include "support/fail.h"
#include "support/files.h"
#include "support/lasting.h"
#include "support/process.h"

namespace tegula::cpu {
namespace {

constexpr std::string_view advice =
    "Tegula builds its CPU kernels with a C++20 compiler: install g++ or clang++ (for example "
    "`apt install g++` or `dnf install gcc-c++`), or set CXX to one.";

struct Versions {
  std::map<std::string, std::string> by_identity;
};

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
  if (const Lasting<Versions> known; known->by_identity.contains(identity))
    return known->by_identity[identity];
  command.emplace_back("--version");
  const ProcessResult result = run_process(command, {"LC_ALL=C"});
  if (!result.succeeded()) {
    fail(ErrorKind::Compile, "`", join(command, " "), "` ", result, ". ", advice, "\n",
         result.output);
  }
  return Lasting<Versions>()->by_identity[identity] = result.output;
}

}  // namespace

std::vector<std::string> Toolchain::exact_command() const {
  std::vector<std::string> words = command;
  // Only another level cancels -Ofast.
  words.insert(words.end(), {"-O2", "-ffp-contract=off", "-fno-fast-math"});
  if (!is_clang)
    words.insert(words.end(), {"-fno-unsafe-math-optimizations", "-fno-single-precision-constant"});
#if defined(__x86_64__)
  words.emplace_back("-mfpmath=sse");
#endif
  return words;
}

Toolchain find_toolchain() {
  Toolchain toolchain;
  toolchain.command = find_command();
  toolchain.identity = join(toolchain.command, "\n", identify);
  toolchain.version = version_of(toolchain.command, toolchain.identity);
  toolchain.is_clang = toolchain.version.find("clang version") != std::string::npos;
  return toolchain;
}

}  // namespace tegula::cpu
