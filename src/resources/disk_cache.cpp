#include "resources/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <set>

#include "support/fail.h"
#include "support/files.h"
#include "support/lasting.h"
#include "support/sha256.h"

namespace tegula {
namespace {

constexpr size_t digest_length = 64;
constexpr std::string_view entry_prefix = "tegula-", work_prefix = "tegula-work-";
constexpr std::string_view entry_suffix = ".bin", precompiled_suffix = ".gch";
constexpr std::string_view advice = "set TEGULA_CACHE_DIR to a folder of your own.";
constexpr time_t abandoned_after_seconds = 3600;  // far longer than any compile
constexpr uint64_t least_free_bytes = 64 << 20;

// The usage file is one byte long for each page of entries, so that appending is an atomic add.
// It may drift, and each scan puts it right.
constexpr int64_t page_bytes = 4096;

std::string entry_path(const std::string& folder, const std::string& key, std::string_view suffix) {
  return text(folder, '/', entry_prefix, key, suffix);
}

bool is_entry_name(std::string_view name) {
  const size_t key_end = entry_prefix.size() + digest_length;
  return name.starts_with(entry_prefix) &&
         name.find_first_not_of("0123456789abcdef", entry_prefix.size()) == key_end &&
         (name.substr(key_end) == entry_suffix || name.substr(key_end) == precompiled_suffix);
}

bool is_work_name(std::string_view name) {
  return name.starts_with(work_prefix) && name.size() == work_prefix.size() + 6;
}

bool is_private(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool is_private_file(const std::string& path, struct stat& status) {
  return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && is_private(status);
}

bool is_private_folder(const std::string& path, struct stat& status) {
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && is_private(status);
}

std::vector<std::string> list_folder(const std::string& folder,
                                     bool (*wanted)(std::string_view name)) {
  std::vector<std::string> paths;
  if (DIR* stream = opendir(folder.c_str())) {
    while (const dirent* item = readdir(stream)) {
      if (wanted(item->d_name)) paths.push_back(text(folder, '/', item->d_name));
    }
    closedir(stream);
  }
  return paths;
}

bool create_folders(const std::string& path) {
  if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST) return true;
  const size_t slash = path.rfind('/');
  return errno == ENOENT && slash != std::string::npos && create_folders(path.substr(0, slash)) &&
         (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST);
}

void remove_folder(const std::string& path) {
  const auto remove_one = [](const char* item, const struct stat*, int, FTW*) {
    std::remove(item);
    return 0;
  };
  nftw(path.c_str(), remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

/// Also sweeps away the work folders that killed processes left in `parent`.
std::string create_work_folder(const std::string& parent) {
  for (const std::string& path : list_folder(parent, is_work_name)) {
    struct stat status;
    if (is_private_folder(path, status) &&
        std::time(nullptr) - status.st_mtime > abandoned_after_seconds)
      remove_folder(path);
  }
  std::string path = text(parent, '/', work_prefix, "XXXXXX");
  if (!create_folders(parent) || mkdtemp(path.data()) == nullptr) {
    fail(ErrorKind::Compile, "cannot create a folder to build kernels in ", parent, " (",
         std::strerror(errno), "); ", advice);
  }
  return path;
}

/// Stands in for a cache that cannot be written, so that the prelude is still precompiled once.
struct TemporaryCache {
  std::string path;
  pid_t creator = 0;

  ~TemporaryCache() {
    if (creator == getpid()) remove_folder(path);
  }
};

std::string temporary_cache_folder() {
  const Lasting<TemporaryCache> folder;
  // Touching it keeps other processes from sweeping it while it is in use.
  struct stat status;
  if (!is_private_folder(folder->path, status) ||
      utimensat(AT_FDCWD, folder->path.c_str(), nullptr, 0) != 0) {
    const std::string parent = environment_variable("TMPDIR");
    folder->path = real_path(create_work_folder(parent.empty() ? "/tmp" : parent));
    folder->creator = getpid();
  }
  return folder->path;
}

std::string default_folder() {
  const std::string base = environment_variable("XDG_CACHE_HOME");
  if (base.starts_with('/')) return base + "/tegula";
  const std::string home = environment_variable("HOME");
  return home.empty() ? "" : home + "/.cache/tegula";
}

/// The configured folder, or nothing if it is a default one that cannot be created.
std::optional<std::string> open_folder() {
  const std::string chosen = environment_variable("TEGULA_CACHE_DIR");
  const std::string wanted = chosen.empty() ? default_folder() : chosen;
  struct stat status;
  if (!create_folders(wanted) || stat((wanted + '/').c_str(), &status) != 0) {
    if (chosen.empty()) return std::nullopt;
    fail(ErrorKind::Compile, "cannot create the kernel cache ", wanted, " (", std::strerror(errno),
         "); ", advice);
  }
  if (status.st_uid != geteuid()) {
    fail(ErrorKind::Compile, "the kernel cache ", wanted,
         " belongs to another user, who could plant code in it; ", advice);
  }
  if (!is_private(status)) {
    fail(ErrorKind::Compile, "the kernel cache ", wanted,
         " can be written by other users, who could plant code in it. Run `chmod go-w` on it, or ",
         advice);
  }
  return real_path(wanted);
}

bool has_room_to_write(const std::string& folder) {
  struct stat status;
  if (stat(folder.c_str(), &status) != 0 || (status.st_mode & S_IWUSR) == 0) return false;
  if (access(folder.c_str(), W_OK | X_OK) != 0) return false;
  struct statvfs disk;
  return statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0 ||
         uint64_t{disk.f_bavail} * disk.f_frsize >= least_free_bytes;
}

int64_t read_limit_bytes() {
  std::string setting = environment_variable("TEGULA_CACHE_LIMIT_MB");
  if (setting.empty()) setting = "2048";
  uint32_t megabytes = 0;
  const char* end = setting.data() + setting.size();
  const auto parsed = std::from_chars(setting.data(), end, megabytes);
  if (parsed.ec != std::errc() || parsed.ptr != end) {
    fail(ErrorKind::Value, "TEGULA_CACHE_LIMIT_MB must be a whole number of megabytes, but it is '",
         setting, "'.");
  }
  return int64_t{megabytes} << 20;
}

/// Access times order the eviction. They are set by hand, since most mounts hardly update them.
void mark_used(const std::string& path, timespec modified = {0, UTIME_OMIT}) {
  timespec times[2] = {{}, modified};
  clock_gettime(CLOCK_REALTIME, &times[0]);
  utimensat(AT_FDCWD, path.c_str(), times, 0);
}

/// The modification time of an intact precompiled header: a moment between 1987 and 2004 derived
/// from its key and size. Any write moves the time to the present, which breaks the seal.
time_t seal(const std::string& key, off_t bytes) {
  return (1 << 29) + 2 * std::stol(sha256(text(key, bytes)).substr(0, 7), nullptr, 16);
}

std::string usage_path(const std::string& folder) { return folder + "/tegula-usage"; }

int64_t page_count(int64_t bytes) { return (bytes + page_bytes - 1) / page_bytes; }

/// Without a usage file there is nothing to add to, and the next `trim` scans.
void add_usage(const std::string& folder, int64_t bytes) {
  const std::string path = usage_path(folder);
  if (access(path.c_str(), F_OK) != 0) return;
  if (!append_to_file(path, std::string(page_count(bytes), '\0'))) unlink(path.c_str());
}

/// An entry is: payload, keys, the key count in 8 hex digits, and the checksum of all of those.
constexpr size_t count_length = 8;

std::string trailer_for(const std::string& payload, const std::vector<std::string>& keys) {
  char count[count_length + 1];
  std::snprintf(count, sizeof count, "%08x", static_cast<unsigned>(keys.size()));
  const std::string trailer = join(keys, "") + count;
  return trailer + sha256(payload + trailer);
}

std::optional<size_t> checked_payload_size(std::string_view entry, const std::string& key) {
  if (entry.size() < count_length + digest_length) return std::nullopt;
  const size_t checksum_at = entry.size() - digest_length, count_at = checksum_at - count_length;
  if (sha256(entry.substr(0, checksum_at)) != entry.substr(checksum_at)) return std::nullopt;
  size_t count = 0;
  std::from_chars(entry.data() + count_at, entry.data() + checksum_at, count, 16);
  if (count > count_at / digest_length) return std::nullopt;
  const size_t keys_at = count_at - count * digest_length;
  for (size_t at = keys_at; at < count_at; at += digest_length) {
    if (entry.substr(at, digest_length) == key) return keys_at;
  }
  return std::nullopt;
}

}  // namespace

WorkFolder::WorkFolder(const std::string& parent) : path_(create_work_folder(parent)) {}

WorkFolder::~WorkFolder() { remove_folder(path_); }

std::string WorkFolder::write(std::string_view name, std::string_view bytes) const {
  std::string file = text(path_, '/', name);
  if (!append_to_file(file, bytes)) {
    fail(ErrorKind::Compile, "cannot write ", file, " (", std::strerror(errno),
         "). Free some space, or ", advice);
  }
  return file;
}

DiskCache::DiskCache() : limit_bytes_(read_limit_bytes()) {
  if (const std::optional<std::string> folder = open_folder()) readable_.push_back(*folder);
  if (readable_.empty() || !has_room_to_write(readable_[0]))
    readable_.push_back(temporary_cache_folder());
  writable_ = readable_.back();
}

std::optional<std::string> DiskCache::find(const std::string& key) const {
  for (const std::string& folder : readable_) {
    const std::string path = entry_path(folder, key, entry_suffix);
    struct stat status;
    if (!is_private_file(path, status)) continue;
    const std::string entry = read_file(path).value_or("");
    if (const std::optional<size_t> size = checked_payload_size(entry, key)) {
      mark_used(path);
      return entry.substr(0, *size);
    }
  }
  return std::nullopt;
}

WorkFolder DiskCache::work_folder() const { return WorkFolder(writable_ + "/tegula-work"); }

std::optional<std::string> DiskCache::publish(const std::string& file,
                                              const std::vector<std::string>& keys) const {
  const std::optional<std::string> payload = read_file(file);
  if (!payload || keys.empty()) return std::nullopt;
  const std::string trailer = trailer_for(*payload, keys);
  if (!append_to_file(file, trailer) || chmod(file.c_str(), 0600) != 0) return std::nullopt;
  const auto bytes = static_cast<int64_t>(payload->size() + trailer.size());
  add_usage(writable_, bytes);
  for (const std::string& key : keys) {
    const std::string staged = text(file, '.', key),
                      path = entry_path(writable_, key, entry_suffix);
    if (link(file.c_str(), staged.c_str()) != 0) {  // some file systems have no hard links
      if (!append_to_file(staged, *payload + trailer)) return std::nullopt;
      add_usage(writable_, bytes);
    }
    mark_used(staged);
    if (rename(staged.c_str(), path.c_str()) != 0) return std::nullopt;
  }
  return entry_path(writable_, keys[0], entry_suffix);
}

std::optional<std::string> DiskCache::find_precompiled(const std::string& key) const {
  // The writable folder goes first, since it holds the replacement for a rejected one.
  for (const std::string& folder : {writable_, readable_[0]}) {
    const std::string path = entry_path(folder, key, precompiled_suffix);
    struct stat status;
    if (!is_private_file(path, status) || status.st_mtime != seal(key, status.st_size)) continue;
    mark_used(path);
    return path;
  }
  return std::nullopt;
}

std::optional<std::string> DiskCache::publish_precompiled(const std::string& file,
                                                          const std::string& key) const {
  const int descriptor = open(file.c_str(), O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  struct stat status;
  const bool synced = fchmod(descriptor, 0600) == 0 && fdatasync(descriptor) == 0 &&
                      fstat(descriptor, &status) == 0;
  if (close(descriptor) != 0 || !synced) return std::nullopt;
  mark_used(file, {seal(key, status.st_size), 0});
  const std::string path = entry_path(writable_, key, precompiled_suffix);
  if (rename(file.c_str(), path.c_str()) != 0) return std::nullopt;
  add_usage(writable_, status.st_size);
  return path;
}

void DiskCache::discard_precompiled(const std::string& key) const {
  unlink(entry_path(writable_, key, precompiled_suffix).c_str());
}

DiskCache::Usage DiskCache::usage() const {
  Usage usage{readable_[0], readable_.size() == 1, limit_bytes_};
  std::set<ino_t> files;
  for (const std::string& path : list_folder(usage.folder, is_entry_name)) {
    struct stat status;
    if (lstat(path.c_str(), &status) != 0) continue;
    ++usage.entries;
    if (files.insert(status.st_ino).second) usage.bytes += status.st_size;
  }
  return usage;
}

void DiskCache::clear() const {
  for (const std::string& path : list_folder(readable_[0], is_entry_name)) {
    if (unlink(path.c_str()) != 0 && errno != ENOENT)
      fail(ErrorKind::File, "cannot remove ", path, ": ", std::strerror(errno));
  }
  unlink(usage_path(readable_[0]).c_str());
}

std::optional<std::string> DiskCache::recall(std::string_view topic) const {
  return find(sha256(text("note ", topic)));
}

void DiskCache::remember(std::string_view topic, std::string_view note) const {
  publish(work_folder().write("note", note), {sha256(text("note ", topic))});
}

void DiskCache::trim() const {
  const std::string usage = usage_path(writable_);
  const int64_t limit_pages = limit_bytes_ / page_bytes;
  struct stat status;
  if (stat(usage.c_str(), &status) == 0 && status.st_size <= limit_pages) return;

  // Hard links share their pages and their access time, so they count once and go together.
  struct File {
    int64_t pages = 0;
    std::pair<time_t, long> used_at;
    std::vector<std::string> paths;
  };
  std::map<ino_t, File> files;
  int64_t pages = 0;
  for (const std::string& path : list_folder(writable_, is_entry_name)) {
    if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    File& file = files[status.st_ino];
    if (file.paths.empty()) {
      file.pages = page_count(status.st_size);
      file.used_at = {status.st_atim.tv_sec, status.st_atim.tv_nsec};
      pages += file.pages;
    }
    file.paths.push_back(path);
  }
  std::multimap<std::pair<time_t, long>, const File*> by_use;
  for (const auto& [inode, file] : files) by_use.emplace(file.used_at, &file);

  // Freeing a fifth of the limit keeps the next scan far off.
  const int64_t kept_pages = pages > limit_pages ? limit_pages - limit_pages / 5 : pages;
  for (const auto& [used_at, file] : by_use) {
    if (pages <= kept_pages) break;
    for (const std::string& path : file->paths) unlink(path.c_str());
    pages -= file->pages;
  }
  if (!append_to_file(usage, "") || truncate(usage.c_str(), pages) != 0) unlink(usage.c_str());
}

}  // namespace tegula
