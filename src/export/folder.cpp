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
#include "export/shared_expressions.h"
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

  /// Gives `action` the descriptor of the open file.
  void with_file(const std::string& name, const std::function<void(int)>& action) const {
    const Descriptor file(
        openat(descriptor_.get(), name.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    struct stat status{};
    if (file.get() < 0 || fstat(file.get(), &status) != 0) fail_to("read", name);
    if (!S_ISREG(status.st_mode)) fail(ErrorKind::File, name, " is not a file");
    action(file.get());
  }

  std::string read(const std::string& name) const {
    std::optional<std::string> bytes;
    with_file(name, [&](int file) {
      bytes = read_file(file);
      if (!bytes) fail_to("read", name);
    });
    return std::move(bytes).value();
  }

  /// The file appears whole or not at all. `fill` writes to the descriptor and gives the file's
  /// name, or nothing if it fails.
  void write(std::string_view what,
             const std::function<std::optional<std::string>(int)>& fill) const {
    const int folder = descriptor_.get();
    const std::string draft = text(".tegula-draft-", getpid(), '-', std::random_device()());
    const Descriptor file(
        openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
    if (file.get() < 0) fail_to("write", what);
    try {
      const std::optional<std::string> name = fill(file.get());
      if (!name || fsync(file.get()) != 0 ||
          renameat(folder, draft.c_str(), folder, name->c_str()) != 0)
        fail_to("write", what);
    } catch (...) {
      remove(draft);
      throw;
    }
    fsync(folder);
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

std::set<std::string> file_names(const manifest::Contents& contents) {
  const codegen::MachineCode& code = contents.machine_code;
  std::set<std::string> names;
  for (size_t file = 0; file < code.files.size(); ++file) names.insert(code.file_name(file));
  for (const manifest::WeightFile& file : contents.weight_files) names.insert(file.name);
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
    return file_names(manifest::read(earlier));
  } catch (const Error&) {
    return {};
  }
}

/// Lists the constants in `contents`, and gives those that are to be stored, each key once.
std::vector<Weight> add_constants(manifest::Contents& contents,
                                  std::span<const ConstantSource> constants) {
  std::vector<Weight> weights;
  std::set<std::string> keys;
  size_t tensor = contents.signature.arrays.size() - constants.size();
  for (const auto& [key, view] : constants) {
    const ir::DimOrder& order = contents.signature.arrays.at(tensor).order;
    manifest::Constant& constant = contents.constants.emplace_back(
        tensor++, std::vector(view.shape.begin(), view.shape.begin() + view.rank));
    contents.argument_kinds += kTensorLetter;
    contents.names.arguments.emplace_back();
    if (key.empty()) continue;
    constant.stored = {0, key};
    if (keys.insert(key).second)
      weights.push_back({key, view.dtype, stored_shape(view, order), view.data, view.device});
  }
  return weights;
}

/// They held for the sizes of the constants, which never change, so no call need check them again.
void drop_guards_on_constants(manifest::Contents& contents) {
  ir::Signature& signature = contents.signature;
  std::set<int> fixed;
  for (const manifest::Constant& constant : contents.constants) {
    const ir::Signature::Array& array = signature.arrays[constant.tensor];
    for (int i = 0; i < std::ssize(array.strides); ++i) fixed.insert(array.first_symbol + i);
  }
  std::erase_if(signature.guards, [&](const ir::Expr& guard) {
    return std::ranges::all_of(symbols_in(guard, signature),
                               [&](int symbol) { return fixed.contains(symbol); });
  });
}

void replace_export(const Folder& folder, manifest::Contents contents,
                    const std::vector<Weight>& weights) {
  const std::set<std::string> earlier = earlier_files(folder);
  std::vector<std::string> added;
  const auto adding = [&](const std::string& name) {
    if (!folder.has(name)) added.push_back(name);
    return std::optional(name);
  };
  const auto write = [&](const std::string& name, std::string_view bytes) {
    folder.write(name,
                 [&](int file) { return write_to(file, bytes) ? adding(name) : std::nullopt; });
  };
  try {
    const codegen::MachineCode& code = contents.machine_code;
    for (size_t file = 0; file < code.files.size(); ++file)
      write(code.file_name(file), code.files[file].bytes);
    if (!weights.empty()) {
      folder.write("the weights", [&](int descriptor) -> std::optional<std::string> {
        std::optional<manifest::WeightFile> file = write_weights(descriptor, weights);
        if (!file) return std::nullopt;
        file->name = text("weights-", file->crc32c, ".safetensors");
        return adding(contents.weight_files.emplace_back(*file).name);
      });
    }
    write(kManifestName, manifest::write(contents));
  } catch (...) {
    for (const std::string& name : added) folder.remove(name);
    throw;
  }
  const std::set<std::string> kept = file_names(contents);
  for (const std::string& name : earlier) {
    if (!kept.contains(name)) folder.remove(name);
  }
}

/// Takes them off the arguments.
std::shared_ptr<Constants> load_constants(const Folder& folder, manifest::Contents& contents) {
  const std::vector<manifest::WeightFile>& files = contents.weight_files;
  for (const manifest::WeightFile& file : files)
    folder.with_file(file.name, [&](int descriptor) { require_length(descriptor, file); });
  if (contents.constants.empty()) return nullptr;
  auto constants = std::make_shared<Constants>(contents);
  for (size_t i = 0; i < files.size(); ++i) {
    folder.with_file(files[i].name, [&](int descriptor) {
      read_weights(descriptor, files[i], constants->weights_in(i));
    });
  }
  const size_t count = contents.argument_kinds.size() - contents.constants.size();
  contents.argument_kinds.resize(count);
  contents.names.arguments.resize(count);
  return constants;
}

}  // namespace

void write_export(const LoadedPlan& plan, const std::string& folder) {
  const Constants::Sources sources =
      plan.constants ? plan.constants->sources() : Constants::Sources();
  write_export(plan, sources.list, folder, "Plan.export");
}

void write_export(const LoadedPlan& plan, std::span<const ConstantSource> constants,
                  const std::string& folder, std::string_view operation) {
  blaming(operation, folder, [&] {
    const Variant& variant = *plan.variant;
    const ir::Traced& traced = variant.traced();
    require_packed(traced.signature);
    manifest::Contents contents{plan.argument_kinds,
                                plan.names,
                                traced.signature,
                                traced.results,
                                variant.executable().script(),
                                variant.machine_code()};
    define_shared_expressions(contents.signature, contents.script);
    const std::vector<Weight> weights = add_constants(contents, constants);
    drop_guards_on_constants(contents);
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail(ErrorKind::File, "cannot create the folder: ", error.message());
    replace_export(Folder(folder, LOCK_EX), std::move(contents), weights);
  });
}

LoadedPlan load_export(const std::string& folder) {
  return blaming("Plan.load", folder, [&] {
    const Folder opened(folder, LOCK_SH);
    manifest::Contents contents = manifest::read(opened.read(kManifestName));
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
    std::shared_ptr<Constants> constants = load_constants(opened, contents);
    ir::Traced traced{{.symbol_count = contents.script.symbol_count},
                      std::move(contents.signature),
                      std::move(contents.results)};
    Executable executable(std::move(contents.script), std::move(kernels));
    return LoadedPlan{
        std::make_shared<Variant>(std::move(traced), std::move(executable), std::move(code)),
        std::move(contents.argument_kinds), std::move(contents.names), std::move(constants)};
  });
}

}  // namespace tegula
