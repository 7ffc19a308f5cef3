#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tegula {

/// Closes a file when it ends, unless the number is negative.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return number_; }

 private:
  int number_;
};

/// Everything from the start of an open file, or nothing after a read error.
std::optional<std::string> read_file(int descriptor);
std::optional<std::string> read_file(const std::string& path);

/// Writes all the bytes to an open file. On failure `errno` says why.
[[nodiscard]] bool write_to(int descriptor, std::string_view bytes);

/// Appends to a file, creating it for this user only. On failure `errno` says why.
[[nodiscard]] bool append_to_file(const std::string& path, std::string_view bytes);

/// Writes a file that the user named. Throws ErrorKind::File, in the name of `operation`.
void overwrite_file(std::string_view operation, const std::string& path, std::string_view bytes);

/// The absolute path without symbolic links, or `path` itself if it does not exist.
std::string real_path(const std::string& path);

/// An environment variable's value; empty if it is unset.
std::string environment_variable(const char* name);

}  // namespace tegula
