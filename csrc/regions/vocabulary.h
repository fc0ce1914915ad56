#pragma once

#include "ir/call.h"

// The ATen calls that a region is made of. A region is a pure function of its inputs, so it can be
// moved, shared, and run again for its gradients.
namespace gk {

// Whether it is one of ATen's, and has no effect beyond those that its schema and tags declare.
bool isOrdinaryAtenCall(const Call& call);

// Whether it is a dropout that returns its operand.
bool isIdleDropout(const Call& call);

// Whether this release puts it into regions: it has an expander or is a matrix product, and is not
// random. Callers check against the schema that it writes nothing.
bool isRegionCall(const Call& call);

// Whether it writes to an operand although its schema does not say so.
bool hasUndeclaredWrite(const Call& call);

// How many of a call's operands, from the first on, its result can be differentiated by.
size_t differentiableOperands(const Call& call, size_t operands);

}  // namespace gk
