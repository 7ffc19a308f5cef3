#include "cuda/libraries.h"

#include <dlfcn.h>

#include <algorithm>

#include "support/files.h"
#include "support/lasting.h"
#include "support/text.h"

namespace tegula::cuda {
namespace {

struct Packages {
  std::vector<std::string> folders;
};

}  // namespace

void* LibraryFile::open() const { return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | flags); }

std::vector<LibraryFile> library_files(std::string_view name, int newest_major) {
  std::vector<LibraryFile> list;
  const auto add = [&](const std::string& prefix, int flags = 0) {
    for (int major = std::min(newest_major, kNewestMajor); major >= kOldestMajor; --major)
      list.push_back({text(prefix, name, ".so.", major), flags});
  };
  const auto add_toolkit = [&](const std::string& root) {
    if (root.empty()) return;
    add(root + "/lib64/");
    add(root + "/lib/");
  };
  const Lasting<Packages> packages;
  add("", RTLD_NOLOAD);
  for (const std::string& folder : packages->folders) add(folder + "/");
  add_toolkit(environment_variable("CUDA_HOME"));
  add_toolkit(environment_variable("CUDA_PATH"));
  add("");
  add_toolkit("/usr/local/cuda");
  return list;
}

void search_folder(std::string folder) {
  Lasting<Packages>()->folders.push_back(std::move(folder));
}

}  // namespace tegula::cuda
