#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <map>
#include <vector>

namespace gk {

// Enough of a weight to tell later whether it has changed.
//
// PyTorch's version counter misses fused optimizers, running statistics, and writes through `.data`
// or to inference tensors. So a stamp also hears of optimizers' steps, and on the CPU it keeps some
// of the values: all of a vector, and samples spread over anything larger.
class WeightStamp {
 public:
  // Takes a plain tensor.
  explicit WeightStamp(const at::Tensor& weight);
  WeightStamp(const WeightStamp&) = delete;
  ~WeightStamp();

  // Takes a plain tensor at the same address of the same storage.
  bool matches(const at::Tensor& weight) const;
  // Whether no tensor can match it any more.
  bool isObsolete() const { return isVoid_ || storage_.expired(); }

  // Voids the stamps of all tensors that share its storage.
  static void noteWrite(const at::Tensor& tensor);

 private:
  using ByStorage = std::multimap<const c10::StorageImpl*, WeightStamp*>;
  struct Registry;
  static Registry& all();

  // It keeps no memory alive, yet stops another storage from taking this one's address. A weak
  // reference to the tensor would make torch.utils.swap_tensors refuse it.
  const c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
  const c10::DimVector sizes_, strides_;
  const c10::ScalarType dtype_;
  const int64_t version_;
  // The samples lie end to end. Each is of `sampleBytes_`, and was read at one of `offsets_`.
  std::vector<char> samples_;
  std::vector<size_t> offsets_;
  size_t sampleBytes_ = 0;
  std::atomic<bool> isVoid_ = false;
  ByStorage::iterator position_;
};

}  // namespace gk
