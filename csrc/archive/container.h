#pragma once

#include <c10/core/Storage.h>

#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

namespace gk {

inline constexpr int kProgramFormat = 1;

// The records of a saved program's zip file. Everything here throws BadInput.
class Container {
 public:
  // Pages are shared with other processes until they are written, and the file never is.
  static Container map(const std::filesystem::path& path);
  static Container copy(std::span<const std::byte> bytes);

  // A copy that has passed its checksum.
  std::string text(const std::string& name) const;
  // The bytes where they lie, and not yet checked. They outlive the container.
  c10::Storage storage(const std::string& name) const;
  // Reads every record, and compares it with its checksum.
  void verify() const;

 private:
  struct Record {
    std::string_view bytes;
    int64_t checksum;
  };

  Container(std::shared_ptr<char> file, size_t size);
  const Record& record(const std::string& name) const;

  std::shared_ptr<char> file_;
  std::map<std::string, Record> records_;
};

}  // namespace gk
