// Compiled code on disk, for any target, shared by many processes without locks.
//
//   tegula-<key>.bin   an entry: its payload, then its keys and a checksum
//   tegula-<key>.gch   a precompiled header (g++ insists on the suffix)
//   tegula-usage       a running estimate of the entries' size
//   tegula-work/       builds in progress
//
// Nothing else in the folder is ever touched. A key is a `sha256`.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tegula {

/// A private folder for one build, removed with all that it holds.
class WorkFolder {
 public:
  explicit WorkFolder(const std::string& parent);
  ~WorkFolder();
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;

  const std::string& path() const { return path_; }

  /// Creates a file and returns its path.
  std::string write(std::string_view name, std::string_view bytes) const;

 private:
  std::string path_;
};

class DiskCache {
 public:
  /// Opens TEGULA_CACHE_DIR, else $XDG_CACHE_HOME/tegula, else ~/.cache/tegula, and refuses a
  /// folder that others can write. If it is read-only or full, or a default one cannot be created,
  /// new entries go to a temporary folder that lasts as long as the process.
  DiskCache();

  /// The payload of the entry for `key`, if there is an intact one.
  std::optional<std::string> find(const std::string& key) const;

  /// A place to build files that can then be published.
  WorkFolder work_folder() const;

  /// Makes a work folder's `file` the entry for all of `keys`, and returns the first one's path.
  /// The file stays usable where it is. Failure only costs a later rebuild, so it is not an error.
  std::optional<std::string> publish(const std::string& file,
                                     const std::vector<std::string>& keys) const;

  /// The same pair for precompiled headers, which are too large to hash at each use. They are
  /// synced to disk and then sealed, so that any later write shows. Publishing moves the file.
  std::optional<std::string> find_precompiled(const std::string& key) const;
  std::optional<std::string> publish_precompiled(const std::string& file,
                                                 const std::string& key) const;

  /// Removes a precompiled header that the compiler rejected.
  void discard_precompiled(const std::string& key) const;

  /// A short text about any topic, such as the winner of a search.
  std::optional<std::string> recall(std::string_view topic) const;
  void remember(std::string_view topic, std::string_view note) const;

  /// Evicts the least recently used entries if all of them exceed TEGULA_CACHE_LIMIT_MB. Call it
  /// after publishing.
  void trim() const;

  struct Usage {
    std::string folder;
    bool is_writable;
    int64_t limit_bytes;
    int64_t entries = 0;
    int64_t bytes = 0;
  };
  Usage usage() const;
  /// Removes every entry. Running processes keep what they have loaded.
  void clear() const;

 private:
  std::vector<std::string> readable_;
  std::string writable_;
  int64_t limit_bytes_;
};

}  // namespace tegula
