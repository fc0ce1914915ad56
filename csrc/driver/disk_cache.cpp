#include "driver/disk_cache.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>
#include <vector>

#include "support/text.h"

namespace gk::cuda {
namespace {

namespace fs = std::filesystem;

// The folder may hold the user's own files too, and only those that end like this are ours.
constexpr std::string_view kExtension = ".gkcache";

size_t hashOf(std::string_view text) { return std::hash<std::string_view>()(text); }

// An entry is this line, the key and the value. With the whole key in it, names may collide.
std::string firstLineOf(std::string_view key, std::string_view value) {
  return str(key.size(), ' ', value.size(), ' ', hashOf(value), '\n');
}

}  // namespace

fs::path DiskCache::defaultFolder() {
  for (const auto& [variable, below] : {std::pair{"TORCH_GK_CACHE_DIR", ""},
                                        {"XDG_CACHE_HOME", "torch_gk"},
                                        {"HOME", ".cache/torch_gk"}}) {
    const char* root = std::getenv(variable);
    if (root != nullptr && *root != '\0') return fs::path(root) / below;
  }
  return {};
}

fs::path DiskCache::pathOf(std::string_view key) const {
  return folder_ / str(std::hex, hashOf(key), kExtension);
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = pathOf(key);
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  const std::string_view entry = contents.view();
  const size_t keyStart = entry.find('\n') + 1;
  if (!entry.substr(keyStart).starts_with(key)) return std::nullopt;
  const std::string_view value = entry.substr(keyStart + key.size());
  if (entry.substr(0, keyStart) != firstLineOf(key, value)) return std::nullopt;
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
  return std::string(value);
}

void DiskCache::insert(std::string_view key, std::string_view value) {
  if (folder_.empty()) return;
  std::error_code error;
  fs::create_directories(folder_, error);
  // Readers see a whole entry or none, because it gets its name only once it is written.
  const fs::path draft =
      folder_ / str("draft", std::random_device()(), '-', hashOf(key), kExtension);
  std::ofstream file(draft, std::ios::binary);
  file << firstLineOf(key, value) << key << value;
  file.close();
  if (file) fs::rename(draft, pathOf(key), error);
  fs::remove(draft, error);

  if ((writtenSinceTrim_ += key.size() + value.size()) < limit_ / 8) return;
  writtenSinceTrim_ = 0;
  trim();
}

// Drops the least recently used entries, leaving room for what is written before the next trim.
void DiskCache::trim() const {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error, vanished;
  for (fs::directory_iterator file(folder_, error); !error && file != fs::end(file);
       file.increment(error)) {
    if (file->path().extension() != kExtension) continue;
    Entry entry{file->last_write_time(vanished), file->file_size(vanished), file->path()};
    if (!vanished) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uintmax_t kept = 0;
  for (const Entry& entry : entries) {
    kept += entry.bytes;
    if (kept > limit_ / 4 * 3) fs::remove(entry.path, error);
  }
}

}  // namespace gk::cuda
