#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <span>

#include "plan/plan.h"

// Tensors as a plan's results describe them. Making one costs no dispatcher call.
namespace gk {

using Slots = std::span<const int64_t>;

// Whether its values are simply what its memory holds, unlike a subclass's or a lazy negation's.
bool isPlain(const at::Tensor& tensor);

bool hasDType(const at::Tensor& tensor, const Result& result);
bool hasDevice(const at::Tensor& tensor, const Result& result);
bool hasSizes(const at::Tensor& tensor, const Result& result, Slots slots);
// Strides that address nothing, as in a dimension of size 1, may differ.
bool hasStrides(const at::Tensor& tensor, const Result& result, Slots slots);

at::Tensor allocate(const Result& result, Slots slots);
// A result in the donor's memory, if nothing else can see that memory; otherwise undefined.
at::Tensor takeOver(const at::Tensor& donor, const Result& result, Slots slots);
at::Tensor viewOf(const at::Tensor& base, const Result& result, Slots slots);
// A copy with the result's dtype, device and strides. It is undefined if those strides give one
// address to elements that differ.
at::Tensor relaidOut(const at::Tensor& tensor, const Result& result, Slots slots);

// A written input, and another whose range of addresses meets its own.
struct Overlap {
  Register written, other;
};
std::optional<Overlap> findOverlap(c10::ArrayRef<c10::IValue> inputs,
                                   std::span<const Register> written);

}  // namespace gk
