// Where NVIDIA's libraries may be found.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tegula::cuda {

inline constexpr int kNewestMajor = 13, kOldestMajor = 12;

struct LibraryFile {
  std::string file;
  int flags = 0;

  /// Null if it cannot be loaded.
  void* open() const;
};

/// The files to try for a name such as "libnvrtc", in order: one that is already loaded, those in
/// the folders given to `search_folder`, in CUDA_HOME or CUDA_PATH, on the loader's path, and in
/// /usr/local/cuda.
std::vector<LibraryFile> library_files(std::string_view name, int newest_major = kNewestMajor);

/// Python passes in the folders of NVIDIA's PyPI packages.
void search_folder(std::string folder);

}  // namespace tegula::cuda
