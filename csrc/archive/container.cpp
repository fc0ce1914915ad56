#include "archive/container.h"

#include <c10/core/impl/alloc_cpu.h>
#include <c10/util/ScopeExit.h>
#include <caffe2/serialize/inline_container.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

#include "ir/scanner.h"
#include "ir/text.h"
#include "manifest/checksum.h"

namespace gk {
namespace {

constexpr size_t kRecordAlignment = 64;
constexpr const char* kNotOurs = "it was not written by torch_gk.save";

// LibTorch's own reader of memory does not check its bounds in every release.
class MemoryReader final : public caffe2::serialize::ReadAdapterInterface {
 public:
  explicit MemoryReader(std::string_view bytes) : bytes_(bytes) {}

  size_t size() const override { return bytes_.size(); }
  size_t read(uint64_t position, void* to, size_t count, const char* /*what*/) const override {
    return position > size() ? 0 : bytes_.copy(static_cast<char*>(to), count, position);
  }

 private:
  std::string_view bytes_;
};

class Zip {
 public:
  explicit Zip(std::string_view file)
      : file_(file), reader_(std::make_shared<MemoryReader>(file)) {}

  bool has(const std::string& name) { return reader_.hasRecord(name); }

  std::string_view locate(const std::string& name) {
    if (!has(name)) throw BadInput("it lacks the record ", name);
    const size_t offset = reader_.getRecordOffset(name), size = reader_.getRecordSize(name);
    // Records that overlapped could make a small file cost any amount of work.
    if (offset > file_.size() || size > file_.size() - std::max(offset, located_))
      throw BadInput("the record ", name, " is larger than the file has room for");
    if (offset % kRecordAlignment != 0)
      throw BadInput("the record ", name, " is not aligned, as after being zipped again");
    located_ += size;
    return file_.substr(offset, size);
  }

 private:
  std::string_view file_;
  caffe2::serialize::PyTorchStreamReader reader_;
  size_t located_ = 0;
};

void requireKnownFormat(std::string_view text) {
  Scanner in(text);
  if (!in.accept("gk program")) throw BadInput(kNotOurs);
  const int64_t format = in.integer();
  if (format > kProgramFormat) {
    throw BadInput("it has format ", format, ", and this torch_gk reads formats up to ",
                   kProgramFormat, ". Upgrade torch_gk");
  }
  if (format < 1 || !in.atEnd()) throw BadInput("its format number is damaged");
}

void requireIntact(const std::string& name, std::string_view bytes, int64_t checksum) {
  if (checksumOf(bytes) != checksum)
    throw BadInput("it is damaged: the record ", name, " does not match its checksum");
}

void requireSuccess(bool succeeded) {
  if (!succeeded) throw BadInput(std::generic_category().message(errno));
}

}  // namespace

Container Container::map(const std::filesystem::path& path) {
  // Opening a pipe would otherwise wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  requireSuccess(descriptor >= 0);
  const auto closing = c10::make_scope_exit([&] { close(descriptor); });
  struct stat status = {};
  requireSuccess(fstat(descriptor, &status) == 0);
  if (!S_ISREG(status.st_mode)) throw BadInput("it is not a regular file");
  const size_t size = status.st_size;
  if (size == 0) return copy({});
  void* start =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor, 0);
  requireSuccess(start != MAP_FAILED);
  return {{static_cast<char*>(start), [size](char* mapped) { munmap(mapped, size); }}, size};
}

Container Container::copy(std::span<const std::byte> bytes) {
  if (bytes.empty()) throw BadInput("it is empty");
  std::shared_ptr<char> file(static_cast<char*>(c10::alloc_cpu(bytes.size())), c10::free_cpu);
  std::memcpy(file.get(), bytes.data(), bytes.size());
  return {std::move(file), bytes.size()};
}

Container::Container(std::shared_ptr<char> file, size_t size) : file_(std::move(file)) {
  const std::string_view bytes(file_.get(), size);
  if (!bytes.starts_with("PK")) throw BadInput(kNotOurs);
  try {
    Zip zip(bytes);
    if (!zip.has("format")) throw BadInput(kNotOurs);
    requireKnownFormat(zip.locate("format"));
    for (Scanner in(zip.locate("checksums")); !in.atEnd();) {
      const std::string name = in.string();
      records_[name] = {zip.locate(name), in.integer()};
    }
  } catch (const c10::Error&) {
    throw BadInput("it is truncated or damaged: its zip directory cannot be read");
  }
}

const Container::Record& Container::record(const std::string& name) const {
  const auto found = records_.find(name);
  if (found == records_.end()) throw BadInput("it lacks a checksum of the record ", name);
  return found->second;
}

std::string Container::text(const std::string& name) const {
  const Record& found = record(name);
  if (found.bytes.size() > kMaxTextBytes)
    throw BadInput("the record ", name, " is past the limit of ", kMaxTextBytes, " bytes");
  std::string text(found.bytes);
  requireIntact(name, text, found.checksum);
  return text;
}

c10::Storage Container::storage(const std::string& name) const {
  const std::string_view bytes = record(name).bytes;
  c10::DataPtr data = c10::InefficientStdFunctionContext::makeDataPtr(
      const_cast<char*>(bytes.data()), [file = file_](void*) {}, c10::kCPU);
  return {c10::Storage::use_byte_size_t(), bytes.size(), std::move(data)};
}

void Container::verify() const {
  for (const auto& [name, record] : records_) requireIntact(name, record.bytes, record.checksum);
}

}  // namespace gk
