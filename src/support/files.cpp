#include "support/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <cstring>

#include "support/fail.h"

namespace tegula {

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::optional<std::string> read_file(int descriptor) {
  std::string bytes;
  std::array<char, 16384> buffer;
  while (true) {
    const ssize_t count =
        pread(descriptor, buffer.data(), buffer.size(), static_cast<off_t>(bytes.size()));
    if (count == 0) return bytes;
    if (count > 0) bytes.append(buffer.data(), static_cast<size_t>(count));
    if (count < 0 && errno != EINTR) return std::nullopt;
  }
}

std::optional<std::string> read_file(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  std::optional<std::string> bytes = read_file(descriptor);
  close(descriptor);
  return bytes;
}

bool write_to(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return true;
}

bool append_to_file(const std::string& path, std::string_view bytes) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (descriptor < 0) return false;
  const bool is_written = write_to(descriptor, bytes);
  return close(descriptor) == 0 && is_written;
}

void overwrite_file(std::string_view operation, const std::string& path, std::string_view bytes) {
  if (path.find('\0') != std::string::npos)
    fail(ErrorKind::Value, "[", operation, "] the path has a null character");
  const int descriptor = open(path.c_str(), O_WRONLY | O_TRUNC | O_CREAT | O_CLOEXEC, 0666);
  int error = descriptor >= 0 && write_to(descriptor, bytes) ? 0 : errno;
  if (descriptor >= 0 && close(descriptor) != 0 && error == 0) error = errno;
  if (error != 0)
    fail(ErrorKind::File, "[", operation, "] cannot write ", path, ": ", std::strerror(error));
}

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved;
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace tegula
