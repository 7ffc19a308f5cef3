#include "runtime/native_library.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <future>

#include "cpu/toolchain.h"
#include "resources/disk_cache.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/library.h"
#include "support/process.h"
#include "support/sha256.h"

namespace tegula {
namespace {

using Words = std::vector<std::string>;

/// Only saves work, so a file system that cannot lock is no error.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    flock(descriptor_, LOCK_EX);
  }
  ~FolderLock() {
    flock(descriptor_, LOCK_UN);  // a forked child would otherwise keep it
    close(descriptor_);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

 private:
  int descriptor_;
};

class Build {
 public:
  explicit Build(const NativeLibrary& library) : library_(library) {
    const std::string common =
        text(toolchain_.identity, toolchain_.version, join(toolchain_.exact_command()),
             join(library.compile_flags, "\n"));
    for (const NativeLibrary::Unit& unit : library.units)
      object_keys_.push_back(sha256(text("object\n", common, '\n', unit.fingerprint)));
    key_ = sha256(text("library\n", join(object_keys_, ""), join(library.link_flags, "\n")));
  }

  void* load(const std::function<void()>& announce) const {
    if (void* cached = open_cached()) return cached;
    announce();
    const WorkFolder folder = cache_.work_folder();
    const FolderLock lock(folder.path().substr(0, folder.path().rfind('/')));
    if (void* cached = open_cached()) return cached;
    const std::string file = link(folder);
    const LoadedLibrary built = open(read_file(file).value_or(""));
    if (!built.handle)
      fail(ErrorKind::Compile, "cannot load ", library_.title, ": ", built.complaint);
    cache_.publish(file, {key_});
    cache_.trim();
    return built.handle.get();
  }

 private:
  LoadedLibrary open(std::string_view bytes) const {
    return load_library("tegula-" + key_, bytes, RTLD_NODELETE);
  }

  void* open_cached() const {
    const std::optional<std::string> bytes = cache_.find(key_);
    return bytes ? open(*bytes).handle.get() : nullptr;
  }

  void run(const WorkFolder& folder, const std::vector<Words>& parts) const {
    Words command = toolchain_.exact_command();
    for (const Words& part : parts) command.insert(command.end(), part.begin(), part.end());
    const ProcessResult result = run_process(command, {"TMPDIR=" + folder.path()});
    if (result.succeeded()) return;
    constexpr size_t kMostShownBytes = 6000;
    fail(ErrorKind::Compile, "cannot build ", library_.title, ": `", join(command, " "), "` ",
         result, ".\n", result.output.substr(0, kMostShownBytes));
  }

  std::string object(const WorkFolder& folder, size_t unit) const {
    const std::string name = text(unit, ".o");
    if (const std::optional<std::string> bytes = cache_.find(object_keys_[unit]))
      return folder.write(name, *bytes);
    Words inputs;
    for (const std::string& path : library_.include_folders) inputs.push_back("-I" + path);
    for (const std::string& file : library_.units[unit].files) {
      if (&file != &library_.units[unit].files.back()) inputs.emplace_back("-include");
      inputs.push_back(file);
    }
    const std::string output = text(folder.path(), '/', name);
    run(folder, {library_.compile_flags, inputs, {"-fPIC", "-c", "-o", output}});
    cache_.publish(output, {object_keys_[unit]});
    return output;
  }

  std::string link(const WorkFolder& folder) const {
    std::vector<std::future<std::string>> jobs;
    for (size_t unit = 0; unit < library_.units.size(); ++unit)
      jobs.push_back(std::async(std::launch::async, [&, unit] { return object(folder, unit); }));
    Words objects;
    for (std::future<std::string>& job : jobs) objects.push_back(job.get());
    const std::string output = folder.path() + "/library.so";
    run(folder, {{"-shared", "-o", output}, objects, library_.link_flags});
    return output;
  }

  const NativeLibrary& library_;
  const cpu::Toolchain toolchain_ = cpu::find_toolchain();
  const DiskCache cache_;
  Words object_keys_;
  std::string key_;
};

}  // namespace

void* load_native_library(const NativeLibrary& library, const std::function<void()>& announce) {
  return Build(library).load(announce);
}

}  // namespace tegula
