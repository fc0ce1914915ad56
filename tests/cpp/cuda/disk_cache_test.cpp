#include "driver/disk_cache.h"

#include <fstream>
#include <thread>

#include "cuda/harness.h"

namespace gk::testing {
namespace {

namespace fs = std::filesystem;
using cuda::DiskCache;

class DiskCaches : public ::testing::Test {
 protected:
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder.path), {}}; }

  TemporaryFolder folder;
  const std::string value = std::string(1000, '\0') + "\nbinary";
};

TEST_F(DiskCaches, KeepBytesUnderTheirKeyInAFolderThatTheyMake) {
  DiskCache(folder.path / "new" / "folder").insert("key", value);
  const DiskCache other(folder.path / "new" / "folder");
  EXPECT_EQ(other.find("key"), value);
  EXPECT_EQ(other.find("ke"), std::nullopt);
}

TEST_F(DiskCaches, TreatDamagedFilesAsMissingAndReplaceThem) {
  DiskCache cache(folder.path);
  cache.insert("key", value);
  const fs::path file = files().at(0);
  std::fstream(file).seekp(500) << 'x';
  EXPECT_EQ(cache.find("key"), std::nullopt);
  for (const uintmax_t bytes : {fs::file_size(file) - 1, uintmax_t{5}, uintmax_t{0}}) {
    cache.insert("key", value);
    ASSERT_EQ(cache.find("key"), value);
    fs::resize_file(file, bytes);
    EXPECT_EQ(cache.find("key"), std::nullopt);
  }
}

TEST_F(DiskCaches, ServeReadersWhileOthersWrite) {
  DiskCache(folder.path).insert("key", value);
  std::vector<std::jthread> processes;
  for (int i = 0; i < 4; ++i) {
    processes.emplace_back([&] {
      DiskCache cache(folder.path);
      for (int round = 0; round < 50; ++round) {
        cache.insert("key", value);
        EXPECT_EQ(cache.find("key"), value);
      }
    });
  }
  processes.clear();
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCaches, CarryOnWhereTheyCannotWrite) {
  DiskCache(folder.path).insert("old", value);
  fs::permissions(folder.path, fs::perms::owner_read | fs::perms::owner_exec);
  DiskCache readOnly(folder.path);
  readOnly.insert("new", value);
  EXPECT_EQ(readOnly.find("old"), value);
  fs::permissions(folder.path, fs::perms::owner_all);

  // Not even root can make a folder inside a file.
  DiskCache blocked(files().at(0) / "below");
  blocked.insert("key", value);
  EXPECT_EQ(blocked.find("key"), std::nullopt);
}

TEST_F(DiskCaches, StayBoundedAndSpareWhatIsInUseOrNotTheirs) {
  constexpr uintmax_t kLimit = 32 * 1024;
  std::ofstream(folder.path / "notes.txt") << "mine";
  DiskCache cache(folder.path, kLimit);
  cache.insert("in use", value);
  for (int i = 0; i < 200; ++i) {
    cache.insert(std::to_string(i), value);
    ASSERT_EQ(cache.find("in use"), value);
    uintmax_t bytes = 0;
    for (const fs::path& file : files()) bytes += fs::file_size(file);
    ASSERT_LE(bytes, kLimit);
  }
  EXPECT_EQ(cache.find("0"), std::nullopt);
  EXPECT_TRUE(fs::exists(folder.path / "notes.txt"));
}

}  // namespace
}  // namespace gk::testing
