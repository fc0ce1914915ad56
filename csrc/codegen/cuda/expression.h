#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/cuda/routine.h"

// Scalar code, in the terms of kernels/cuda.
namespace gk::cuda {

std::string typeOf(DType dtype);
std::string literalOf(Scalar value, DType dtype);

// A pointwise instruction applied to `operands`, which are names or calls.
std::string expressionOf(const Instr& instr, std::span<const std::string> operands, bool coarse);
// What a reduction, scan or scatter makes of `a` and `b`.
std::string combinationOf(const Instr& instr, const std::string& a, const std::string& b);
// The same as a lambda.
std::string combinerOf(const Instr& instr);

// By instruction, whether the functions of gk::coarse may stand in. They may where the result is
// only ever seen rounded to half precision, and where eager's bits already depend on its library.
std::vector<bool> coarseInstructions(const Routine& routine, bool fastMath);

}  // namespace gk::cuda
