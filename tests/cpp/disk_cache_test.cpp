#include "resources/disk_cache.h"

#include <chrono>
#include <fstream>

#include "sandbox.h"
#include "support/files.h"
#include "support/sha256.h"

namespace tegula {
namespace {

namespace fs = std::filesystem;
using namespace sandbox;

class DiskCacheTest : public testing::Test {
 protected:
  static std::string put(const std::string& name, const std::string& payload = "payload") {
    const DiskCache cache;
    const std::string path =
        cache.publish(cache.work_folder().write("file", payload), {sha256(name)}).value();
    cache.trim();
    return path;
  }
  static bool has(const std::string& name) { return DiskCache().find(sha256(name)).has_value(); }

  Folder root;
  std::string folder = root.path + "/missing/cache";
  Setting chosen{"TEGULA_CACHE_DIR", folder};
  Setting limit{"TEGULA_CACHE_LIMIT_MB", "1"};
};

TEST_F(DiskCacheTest, StoresOneFileUnderManyKeysInAPrivateFolder) {
  const DiskCache cache;
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  cache.publish(cache.work_folder().write("file", "both"), {sha256("a"), sha256("b")});
  EXPECT_EQ(cache.find(sha256("a")), "both");
  EXPECT_EQ(cache.find(sha256("b")), "both");
  EXPECT_FALSE(has("c"));
  EXPECT_TRUE(fs::is_empty(folder + "/tegula-work"));
}

TEST_F(DiskCacheTest, FallsBackToXdgThenHome) {
  const Setting unset("TEGULA_CACHE_DIR", ""), home("HOME", root.path),
      xdg("XDG_CACHE_HOME", root.path + "/xdg");
  EXPECT_NE(put("a").find("/xdg/tegula/"), std::string::npos);
  const Setting no_xdg("XDG_CACHE_HOME", "");
  EXPECT_NE(put("a").find("/.cache/tegula/"), std::string::npos);
}

TEST_F(DiskCacheTest, IgnoresDamagedTruncatedAndMisplacedEntries) {
  const std::string path = put("a"), intact = read_file(path).value();
  for (size_t at = 0; at < intact.size(); ++at) {
    std::string flipped = intact;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, intact.substr(0, at)}) {
      fs::remove(path);
      ASSERT_TRUE(append_to_file(path, damaged));
      EXPECT_FALSE(has("a")) << at;
    }
  }
  fs::rename(put("b"), path);
  EXPECT_FALSE(has("a"));
  put("a");
  EXPECT_TRUE(has("a"));
}

TEST_F(DiskCacheTest, AnyWriteBreaksAPrecompiledHeadersSeal) {
  const DiskCache cache;
  const auto path =
      cache.publish_precompiled(cache.work_folder().write("file", "header"), sha256("a"));
  EXPECT_EQ(cache.find_precompiled(sha256("a")), path.value());
  std::fstream(*path) << 'H';
  EXPECT_FALSE(cache.find_precompiled(sha256("a")));
}

TEST_F(DiskCacheTest, RefusesUnsafeFoldersAndBadSettings) {
  put("a");
  for (const fs::perms others : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(folder, fs::perms::owner_all | others);
    expect_error(ErrorKind::Compile, "chmod go-w", [] { DiskCache(); });
  }
  if (chown(folder.c_str(), geteuid() + 1, getegid()) == 0) {
    expect_error(ErrorKind::Compile, "belongs to another user", [] { DiskCache(); });
  }
  ASSERT_TRUE(append_to_file(root.path + "/file", ""));
  const Setting file("TEGULA_CACHE_DIR", root.path + "/file");
  expect_error(ErrorKind::Compile, "cannot create", [] { DiskCache(); });
  const Setting words("TEGULA_CACHE_LIMIT_MB", "2GB");
  expect_error(ErrorKind::Value, "TEGULA_CACHE_LIMIT_MB", [] { DiskCache(); });
}

TEST_F(DiskCacheTest, BuildsElsewhereIfTheFolderIsReadOnlyOrCannotExist) {
  const Setting temporary("TMPDIR", root.path);
  const std::string entry = put("old");
  fs::permissions(folder, fs::perms::owner_write, fs::perm_options::remove);
  put("new");
  EXPECT_TRUE(has("old") && has("new"));
  EXPECT_EQ(files_ending(folder, ".bin").size(), 1u);
  fs::permissions(folder, fs::perms::owner_all);

  const Setting unset("TEGULA_CACHE_DIR", ""), under_a_file("XDG_CACHE_HOME", entry);
  put("homeless");
  EXPECT_TRUE(has("homeless"));
}

TEST_F(DiskCacheTest, EvictsTheLeastRecentlyUsedAndOnlyItsOwn) {
  const DiskCache cache;
  const std::string large(300000, 'x'), foreign = folder + "/tegula-notes.bin";
  ASSERT_TRUE(append_to_file(foreign, large + large));
  cache.publish_precompiled(cache.work_folder().write("file", large), sha256("header"));
  put("a", large);
  put("b", large);
  EXPECT_TRUE(has("a"));
  put("c", large);
  EXPECT_FALSE(cache.find_precompiled(sha256("header")));
  EXPECT_FALSE(has("b"));
  EXPECT_TRUE(has("a") && has("c") && fs::exists(foreign));
}

TEST_F(DiskCacheTest, SweepsAbandonedWork) {
  const DiskCache cache;
  const WorkFolder abandoned = cache.work_folder(), live = cache.work_folder();
  abandoned.write("half", "built");
  fs::last_write_time(abandoned.path(), fs::file_time_type::clock::now() - std::chrono::hours(2));
  put("a");
  EXPECT_FALSE(fs::exists(abandoned.path()));
  EXPECT_TRUE(fs::exists(live.path()));
}

}  // namespace
}  // namespace tegula
