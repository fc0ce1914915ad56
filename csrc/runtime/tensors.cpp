#include "runtime/tensors.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/allclose.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>

namespace gk {
namespace {

using c10::DispatchKey;

c10::DimVector valuesOf(const std::vector<Slot>& sizes, Slots slots) {
  c10::DimVector values(sizes.size());
  std::ranges::transform(sizes, values.begin(), [&](Slot slot) { return slots[slot]; });
  return values;
}

c10::ScalarType scalarTypeOf(const Type& type) {
  return static_cast<c10::ScalarType>(atenCodeOf(type.dtype));
}

c10::Device deviceOf(const Type& type) {
  if (type.device.kind == Device::Kind::Cpu) return c10::kCPU;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(type.device.index)};
}

struct AddressRange {
  const char *begin = nullptr, *end = nullptr;
  Register input = kNoRegister;
  bool written = false;
};

AddressRange rangeOf(const at::Tensor& tensor, Register input) {
  const char* begin = static_cast<const char*>(tensor.const_data_ptr());
  const size_t bytes =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  return {begin, begin + bytes, input};
}

// False if each stride clears all that the smaller ones span.
bool mayOverlapItself(const at::Tensor& tensor) {
  c10::SmallVector<std::pair<int64_t, int64_t>, 8> dims;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) dims.emplace_back(tensor.stride(dim), tensor.size(dim));
  }
  std::ranges::sort(dims);
  int64_t span = 1;
  for (const auto& [stride, size] : dims) {
    if (stride < span) return true;
    span += stride * (size - 1);
  }
  return false;
}

}  // namespace

bool isPlain(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kIndirect{
      DispatchKey::Python,        DispatchKey::Negative,         DispatchKey::ZeroTensor,
      DispatchKey::Functionalize, DispatchKey::FuncTorchBatched, DispatchKey::FuncTorchGradWrapper,
      DispatchKey::Batched};
  const c10::DispatchKeySet keys = tensor.key_set();
  return keys.has(DispatchKey::Dense) && !keys.has_any(kIndirect) && tensor.has_storage() &&
         (tensor.numel() == 0 || tensor.storage().nbytes() > 0);
}

bool hasDType(const at::Tensor& tensor, const Result& result) {
  return result.type->dtype == DType::Other || tensor.scalar_type() == scalarTypeOf(*result.type);
}

bool hasDevice(const at::Tensor& tensor, const Result& result) {
  const Type& type = *result.type;
  return type.device.kind == Device::Kind::Other || tensor.device() == deviceOf(type);
}

bool hasSizes(const at::Tensor& tensor, const Result& result, Slots slots) {
  return std::ranges::equal(tensor.sizes(), result.sizes,
                            [&](int64_t size, Slot slot) { return size == slots[slot]; });
}

bool hasStrides(const at::Tensor& tensor, const Result& result, Slots slots) {
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (sizes[dim] > 1 && strides[dim] != slots[result.strides[dim]]) return tensor.numel() == 0;
  }
  return true;
}

at::Tensor allocate(const Result& result, Slots slots) {
  const c10::DimVector sizes = valuesOf(result.sizes, slots);
  const c10::DimVector strides = valuesOf(result.strides, slots);
  auto allocateWith = [&](c10::Allocator* allocator, DispatchKey key) {
    return at::detail::empty_strided_generic(sizes, strides, allocator, c10::DispatchKeySet(key),
                                             scalarTypeOf(*result.type));
  };
  const c10::Device device = deviceOf(*result.type);
  if (device.is_cpu()) return allocateWith(c10::GetAllocator(c10::kCPU), DispatchKey::CPU);
  at::globalContext().lazyInitDevice(c10::kCUDA);
  const c10::DeviceGuard guard(device);
  // c10::GetAllocator would miss an allocator that the user has plugged in.
  return allocateWith(at::detail::getCUDAHooks().getCUDADeviceAllocator(), DispatchKey::CUDA);
}

at::Tensor takeOver(const at::Tensor& donor, const Result& result, Slots slots) {
  const c10::Storage& storage = donor.storage();
  const c10::DimVector sizes = valuesOf(result.sizes, slots);
  const c10::DimVector strides = valuesOf(result.strides, slots);
  const c10::ScalarType dtype = scalarTypeOf(*result.type);
  // Storage that cannot be resized is borrowed from elsewhere, such as NumPy or a file.
  if (donor.use_count() != 1 || !storage.unique() || !storage.resizable() ||
      donor.storage_offset() != 0 ||
      storage.nbytes() !=
          at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype))) {
    return {};
  }
  if (donor.scalar_type() == dtype && donor.sizes() == sizes && donor.strides() == strides) {
    return donor;
  }
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage), donor.key_set(), c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

at::Tensor viewOf(const at::Tensor& base, const Result& result, Slots slots) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW, c10::Storage(base.storage()), base.key_set(), base.dtype());
  c10::TensorImpl& impl = *view.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(valuesOf(result.sizes, slots), valuesOf(result.strides, slots),
                             base.storage_offset() + slots[result.scalar]);
  // Autograd may save the view, and must then notice writes to the base.
  if (!base.is_inference()) impl.set_version_counter(base.unsafeGetTensorImpl()->version_counter());
  return view;
}

at::Tensor relaidOut(const at::Tensor& tensor, const Result& result, Slots slots) {
  const at::Tensor copy = allocate(result, slots);
  at::Tensor to = copy, from = tensor;
  for (int64_t dim = copy.dim() - 1; dim >= 0; --dim) {
    if (copy.stride(dim) != 0 || copy.size(dim) < 2) continue;
    to = to.select(dim, 0);
    from = from.select(dim, 0);
  }
  to.copy_(from);
  const bool isFaithful = !mayOverlapItself(copy) ||
                          at::allclose(copy, tensor.to(copy.options()), 0, 0, /*equal_nan=*/true);
  return isFaithful ? copy : at::Tensor();
}

std::optional<Overlap> findOverlap(c10::ArrayRef<c10::IValue> inputs,
                                   std::span<const Register> written) {
  std::vector<AddressRange> ranges(inputs.size());
  for (Register i = 0; i < std::ssize(inputs); ++i) {
    if (inputs[i].isTensor() && isPlain(inputs[i].toTensor())) {
      ranges[i] = rangeOf(inputs[i].toTensor(), i);
    }
  }
  for (const Register input : written) ranges[input].written = true;
  std::ranges::sort(ranges, {}, &AddressRange::begin);
  // Of the ranges so far, those that reach the farthest.
  AddressRange farthest, farthestWritten;
  for (const AddressRange& range : ranges) {
    if (range.begin == range.end) continue;
    if (range.begin < farthestWritten.end) return Overlap{farthestWritten.input, range.input};
    if (range.written && range.begin < farthest.end) return Overlap{range.input, farthest.input};
    if (range.end > farthest.end) farthest = range;
    if (range.written) farthestWritten = range;
  }
  return std::nullopt;
}

}  // namespace gk
