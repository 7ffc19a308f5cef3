#include "support/library.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <mutex>
#include <shared_mutex>

#include "support/files.h"
#include "support/text.h"

namespace tegula {
namespace {

/// `fork` waits for this, or a child could inherit one of the loader's locks, taken. Threads share
/// it, since one that is in a plugin's constructor has the loader's main lock and must not wait.
std::shared_mutex loader_use;
[[maybe_unused]] const int fork_watch =
    pthread_atfork([] { loader_use.lock(); }, [] { loader_use.unlock(); },
                   [] { new (&loader_use) std::shared_mutex; });

void* open_library(const std::string& path, int flags) {
  const std::shared_lock lock(loader_use);
  return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
}

void close_library(void* handle) {
  const std::shared_lock lock(loader_use);
  dlclose(handle);
}

}  // namespace

LoadedLibrary load_library(const std::string& name, std::string_view bytes, int flags) {
  constexpr const char* kDescriptors = "/proc/thread-self/fd/";
  const Descriptor file(memfd_create(name.c_str(), MFD_CLOEXEC));
  struct stat status{};
  if (file.get() < 0 || !write_to(file.get(), bytes) || fstat(file.get(), &status) != 0)
    return {nullptr, text("cannot copy it to memory (", std::strerror(errno), ")")};
  const Descriptor folder(open(kDescriptors, O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() < 0)
    return {nullptr, text("cannot open ", kDescriptors, " (", std::strerror(errno), ")")};

  // The path outlives the descriptors, whose numbers are used again. Going through the folder's
  // makes it lead nowhere then, and not to a pipe on which a debugger would hang. The loader takes
  // equal paths for one library, so the slashes spell the inode's number.
  std::string path = text(kDescriptors, folder.get(), '/');
  for (ino_t rest = status.st_ino; rest != 0; rest /= 2) path += rest % 2 == 1 ? "./" : "/";
  void* const handle = open_library(text(path, file.get()), flags);
  if (handle != nullptr) return {{handle, close_library}};
  const std::string_view complaint = dlerror();
  return {nullptr, complaint.starts_with(path) ? text(name, complaint.substr(complaint.find(':')))
                                               : text(complaint)};
}

}  // namespace tegula
