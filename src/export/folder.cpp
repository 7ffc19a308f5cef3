#include "export/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "export/manifest.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/sha256.h"

namespace tegula {
namespace {

constexpr const char* kManifestName = "plan.tegula";

[[noreturn]] void fail_to(std::string_view action, std::string_view what) {
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorKind::File, "cannot ", action, " ", what, ": ", reason);
}

/// An open folder. Its lock makes processes that export and load take turns, on the file systems
/// that have locks.
class Folder {
 public:
  Folder(const std::string& path, int lock)
      : descriptor_(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    if (descriptor_.get() < 0) fail_to("open", "the folder");
    while (flock(descriptor_.get(), lock) != 0 && errno == EINTR) continue;
  }
  /// Closing would not unlock it while a forked child has the descriptor.
  ~Folder() { flock(descriptor_.get(), LOCK_UN); }

  bool has(const std::string& name) const {
    struct stat status{};
    return fstatat(descriptor_.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0;
  }

  std::string read(const std::string& name) const {
    const Descriptor file(
        openat(descriptor_.get(), name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    struct stat status{};
    if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_to("read", name);
    if (!S_ISREG(status.st_mode)) fail(ErrorKind::File, name, " is not a file");
    std::optional<std::string> bytes = read_file(file.get());
    if (!bytes) fail_to("read", name);
    return std::move(*bytes);
  }

  /// The file appears whole or not at all.
  void write(const std::string& name, std::string_view bytes) const {
    const int folder = descriptor_.get();
    const std::string draft = text(".tegula-draft-", getpid(), '-', std::random_device()());
    const Descriptor file(
        openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file.get() < 0) fail_to("write", name);
    if (write_to(file.get(), bytes) && fsync(file.get()) == 0 &&
        renameat(folder, draft.c_str(), folder, name.c_str()) == 0) {
      fsync(folder);
      return;
    }
    const int error = errno;
    remove(draft);
    errno = error;
    fail_to("write", name);
  }

  void remove(const std::string& name) const { unlinkat(descriptor_.get(), name.c_str(), 0); }

 private:
  Descriptor descriptor_;
};

/// Runs `action`, and starts each of its errors with the operation and the folder.
auto blaming(std::string_view operation, const std::string& folder, const auto& action) {
  if (folder.empty() || folder.find('\0') != std::string::npos)
    fail(ErrorKind::Value, "[", operation, "] the folder's path is empty or has a null character");
  try {
    return action();
  } catch (const Error& error) {
    fail(error.kind(), "[", operation, "] '", folder, "': ", error.what());
  }
}

void require_packed(const ir::Signature& signature) {
  const auto is_unpacked = [](const ir::Signature::Array& array) {
    return ir::bit_width(array.dtype) == 4 && !array.strides.empty();
  };
  if (signature.packs_results != false && std::ranges::none_of(signature.arrays, is_unpacked))
    return;
  fail(ErrorKind::Type,
       "the plan takes or gives NumPy's 4-bit arrays, which have a byte for each element, while C "
       "and C++ pack them. Pass and return uint8, with tg.bitcast in the function");
}

std::set<std::string> file_names(const codegen::MachineCode& code) {
  std::set<std::string> names;
  for (size_t file = 0; file < code.files.size(); ++file) names.insert(code.file_name(file));
  return names;
}

/// The files of the export that the folder holds now. One that cannot be read keeps its files.
std::set<std::string> earlier_files(const Folder& folder) {
  if (!folder.has(kManifestName)) return {};
  const std::string earlier = folder.read(kManifestName);
  if (!manifest::starts_as_one(earlier)) {
    fail(ErrorKind::File, "it has a file called ", kManifestName,
         " that is not an export's. Move that away, or choose another folder");
  }
  try {
    return file_names(manifest::read(earlier).machine_code);
  } catch (const Error&) {
    return {};
  }
}

void replace_export(const Folder& folder, const codegen::MachineCode& code,
                    std::string_view manifest) {
  const std::set<std::string> earlier = earlier_files(folder);
  std::vector<std::string> added;
  try {
    for (size_t file = 0; file < code.files.size(); ++file) {
      if (!folder.has(code.file_name(file))) added.push_back(code.file_name(file));
      folder.write(code.file_name(file), code.files[file].bytes);
    }
    folder.write(kManifestName, manifest);
  } catch (const Error&) {
    for (const std::string& name : added) folder.remove(name);
    throw;
  }
  const std::set<std::string> kept = file_names(code);
  for (const std::string& name : earlier) {
    if (!kept.contains(name)) folder.remove(name);
  }
}

}  // namespace

void write_export(const Variant& plan, const ArgumentKinds& argument_kinds, const PlanNames& names,
                  const std::string& folder) {
  blaming("Plan.export", folder, [&] {
    const ir::Traced& traced = plan.traced();
    require_packed(traced.signature);
    const codegen::MachineCode code = plan.machine_code();
    const std::string manifest =
        manifest::write({argument_kinds, names, traced.signature, traced.results,
                         plan.executable().script(), code});
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail(ErrorKind::File, "cannot create the folder: ", error.message());
    replace_export(Folder(folder, LOCK_EX), code, manifest);
  });
}

LoadedPlan load_export(const std::string& folder) {
  return blaming("Plan.load", folder, [&] {
    const Folder opened(folder, LOCK_SH);
    manifest::Contents contents = manifest::read(opened.read(kManifestName));
    if (!contents.weight_files.empty() || !contents.constants.empty()) {
      fail(ErrorKind::File,
           "it has weights or state of its own, which this release of Tegula cannot load. Use a "
           "later release");
    }
    codegen::MachineCode& code = contents.machine_code;
    for (size_t file = 0; file < code.files.size(); ++file) {
      code.files[file].bytes = opened.read(code.file_name(file));
      if (sha256(code.files[file].bytes) != code.files[file].digest) {
        fail(ErrorKind::File, code.file_name(file),
             " is damaged or cut short: the checksum is wrong");
      }
    }
    codegen::Kernels kernels = code.for_gpu ? cuda::load_kernels(code, contents.script.kernels)
                                            : cpu::load_kernels(code, contents.script.kernels);
    ir::Traced traced{{.symbol_count = contents.script.symbol_count},
                      std::move(contents.signature),
                      std::move(contents.results)};
    Executable executable(std::move(contents.script), std::move(kernels));
    return LoadedPlan{
        std::make_shared<Variant>(std::move(traced), std::move(executable), std::move(code)),
        std::move(contents.argument_kinds), std::move(contents.names)};
  });
}

}  // namespace tegula
