#pragma once

#include <functional>

#include "plan/description.h"
#include "plan/plan.h"

namespace gk {

// `complete` adds what only the executor knows about a kernel or a call.
Description describe(const Plan& plan,
                     const std::function<void(const Step&, StepDescription&)>& complete);

// A transcription that runs call by call, each for the same reason.
Description describeUnfused(const Graph& transcription, const std::string& reason);

// The bytes that a kernel step reads and writes, given its nests' geometries. Data that loads
// repeat, as in a broadcast, counts once.
int64_t bytesMovedBy(const Kernel& kernel, const std::vector<Geometry>& geometries);

// The multiplications and additions of its contractions. One in float64 counts as two.
int64_t flopsOf(const Kernel& kernel, const std::vector<Geometry>& geometries);

}  // namespace gk
