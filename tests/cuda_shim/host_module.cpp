#include "host_module.h"

#include <dlfcn.h>

#include <filesystem>
#include <map>

#include "support/files.h"
#include "support/process.h"
#include "support/sha256.h"
#include "support/text.h"
#include "wrapped_cubin.h"

namespace tegula::shim {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

const char* const kFlags[] = {
    "-std=c++17", "-O1",    "-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv",
    "-fPIC",      "-shared"};

std::string mock_path() {
  Dl_info origin{};
  dladdr(reinterpret_cast<void*>(&load_on_host), &origin);
  return real_path(origin.dli_fname);
}

/// Returns the error, if any. Test processes may race here, so the library appears by a rename.
std::string compile(const Files& files, const std::string& library) {
  std::string work = library + ".XXXXXX";
  std::error_code ignored;
  fs::create_directories(fs::path(library).parent_path(), ignored);
  if (mkdtemp(work.data()) == nullptr) return text("cannot create ", work);
  for (const auto& [name, contents] : files) {
    if (!append_to_file(text(work, '/', name), contents)) return text("cannot write in ", work);
  }
  std::vector<std::string> command = {find_program("g++")};
  command.insert(command.end(), std::begin(kFlags), std::end(kFlags));
  command.insert(command.end(), {"-include", TEGULA_SIMT_HEADER, text(work, '/', kKernelFile),
                                 mock_path(), "-o", work + "/kernel.so"});
  const ProcessResult result = run_process(command);
  if (result.succeeded()) fs::rename(work + "/kernel.so", library, ignored);
  fs::remove_all(work, ignored);
  return result.succeeded() ? "" : text("g++ ", result, ":\n", result.output);
}

}  // namespace

HostModule load_on_host(const char* image) {
  const char* cursor = image + cubin_size(image);
  if (std::strcmp(cursor, kMark) != 0) return {.error = "the cubin is not the NVRTC wrapper's"};
  const auto next = [&] { return std::string(cursor += std::strlen(cursor) + 1); };
  HostModule module{.architecture = std::stoi(next())};
  Files files;
  std::string contents = join(kFlags) + read_file(TEGULA_SIMT_HEADER).value_or("");
  for (std::string name = next(); !name.empty(); name = next())
    contents += name + (files[name] = next());

  const std::string library =
      fs::path(mock_path()).parent_path() / "kernels" / (sha256(contents) + ".so");
  if (!fs::exists(library)) module.error = compile(files, library);
  if (!module.error.empty()) return module;
  module.library = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module.library == nullptr) module.error = dlerror();
  return module;
}

}  // namespace tegula::shim
