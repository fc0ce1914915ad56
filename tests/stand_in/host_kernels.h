#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

namespace gk::stand_in {

// Replaces an op's arguments, all on the host, with its results.
using HostKernel = std::function<void(c10::Stack&)>;

// What does the work of the op's CUDA kernel on these arguments. For most, it is the CPU kernel.
HostKernel hostKernelFor(const c10::OperatorHandle& op, const c10::Stack& arguments);

// Whether CUDA's kernel returns that result on the host, unless it is being captured.
bool returnsOnHost(const c10::OperatorHandle& op, size_t result);

}  // namespace gk::stand_in
