#pragma once

#include <span>

#include "ir/dtype.h"
#include "loops/kernel.h"
#include "vector/builder.h"

// Tensor elements as vector values. A value lives in the type that its dtype computes in.
namespace gk::cpu {

vec::Type typeOf(DType dtype);
vec::Storage storageOf(DType dtype);

vec::Value constant(vec::Builder& builder, Scalar value, DType dtype);
// From what a load of storageOf(dtype) gives, and to what a store takes.
vec::Value decode(vec::Value stored, DType dtype);
vec::Value encode(vec::Value value, DType dtype);
// Rounds or wraps as ATen's cast does.
vec::Value cast(vec::Value value, DType to);

// What a reduction, scan or scatter combines with; Add for any other op.
vec::Code combinerOf(Op op);

// The result of a Compute instruction.
vec::Value compute(const Instr& instr, std::span<const vec::Value> operands);

}  // namespace gk::cpu
