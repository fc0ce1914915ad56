#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace gk::cuda {

// A bounded map from text to bytes that processes share through a folder. It never fails: what
// cannot be written is dropped, and what is damaged is missing.
class DiskCache {
 public:
  static constexpr uintmax_t kDefaultLimit = uintmax_t{256} << 20;

  // An empty path keeps nothing.
  explicit DiskCache(std::filesystem::path folder, uintmax_t limit = kDefaultLimit)
      : folder_(std::move(folder)), limit_(limit), writtenSinceTrim_(limit) {}

  // TORCH_GK_CACHE_DIR, or else torch_gk in the user's cache folder.
  static std::filesystem::path defaultFolder();

  std::optional<std::string> find(std::string_view key) const;
  void insert(std::string_view key, std::string_view value);

 private:
  std::filesystem::path pathOf(std::string_view key) const;
  void trim() const;

  std::filesystem::path folder_;
  uintmax_t limit_;
  std::atomic<uintmax_t> writtenSinceTrim_;
};

}  // namespace gk::cuda
