#include "runtime/weight_stamp.h"

#include <ATen/EmptyTensor.h>

#include <cmath>
#include <cstring>
#include <numbers>

#include "support/fork_safe_mutex.h"

namespace gk {
namespace {

// Each sample costs a call one cache miss, where using a weight costs it one for every line.
constexpr size_t kSamples = 32, kLineBytes = 64;
// Far more than any layer's bias or statistics.
constexpr size_t kLongestWholeVector = size_t{64} << 10;

int64_t versionOf(const at::Tensor& tensor) {
  const c10::VariableVersion& counter = tensor.unsafeGetTensorImpl()->version_counter();
  return counter.enabled() ? counter.current_version() : 0;
}

// Steps of the golden ratio spread evenly, and keep time with no length of row.
std::vector<size_t> spreadOffsets(size_t bytes) {
  const size_t lines = bytes / kLineBytes;
  std::vector<size_t> offsets;
  for (size_t i = 0; i < kSamples; ++i) {
    const double fraction = std::fmod(static_cast<double>(i) * std::numbers::phi, 1);
    offsets.push_back(static_cast<size_t>(fraction * static_cast<double>(lines)) * kLineBytes);
  }
  return offsets;
}

}  // namespace

struct WeightStamp::Registry {
  ForkSafeMutex mutex;
  ByStorage stamps;
};

// Never destroyed, since programs may outlive static objects.
WeightStamp::Registry& WeightStamp::all() {
  static Registry& registry = *new Registry;
  return registry;
}

WeightStamp::WeightStamp(const at::Tensor& weight)
    : storage_(weight.storage().getWeakStorageImpl()),
      sizes_(weight.sizes()),
      strides_(weight.strides()),
      dtype_(weight.scalar_type()),
      version_(versionOf(weight)) {
  if (weight.is_cpu() && weight.numel() > 0) {
    const size_t bytes = at::detail::computeStorageNbytes(sizes_, strides_, weight.itemsize());
    const bool keepsAll = bytes <= (weight.dim() > 1 ? kSamples * kLineBytes : kLongestWholeVector);
    offsets_ = keepsAll ? std::vector<size_t>{0} : spreadOffsets(bytes);
    sampleBytes_ = keepsAll ? bytes : kLineBytes;
    const auto* values = static_cast<const char*>(weight.const_data_ptr());
    for (const size_t offset : offsets_)
      samples_.insert(samples_.end(), values + offset, values + offset + sampleBytes_);
  }
  const std::lock_guard lock(all().mutex);
  position_ = all().stamps.emplace(weight.storage().unsafeGetStorageImpl(), this);
}

WeightStamp::~WeightStamp() {
  const std::lock_guard lock(all().mutex);
  all().stamps.erase(position_);
}

bool WeightStamp::matches(const at::Tensor& weight) const {
  if (isVoid_ || versionOf(weight) != version_ || weight.scalar_type() != dtype_ ||
      weight.sizes() != sizes_ || weight.strides() != strides_) {
    return false;
  }
  const auto* values = static_cast<const char*>(weight.const_data_ptr());
  // So that the misses overlap.
  for (size_t i = 0; i < offsets_.size(); ++i) {
    __builtin_prefetch(values + offsets_[i]);
    __builtin_prefetch(&samples_[i * sampleBytes_]);
  }
  for (size_t i = 0; i < offsets_.size(); ++i) {
    if (std::memcmp(values + offsets_[i], &samples_[i * sampleBytes_], sampleBytes_) != 0)
      return false;
  }
  return true;
}

void WeightStamp::noteWrite(const at::Tensor& tensor) {
  if (!tensor.has_storage()) return;
  const std::lock_guard lock(all().mutex);
  const auto [first, end] = all().stamps.equal_range(tensor.storage().unsafeGetStorageImpl());
  for (auto stamp = first; stamp != end; ++stamp) stamp->second->isVoid_ = true;
}

}  // namespace gk
