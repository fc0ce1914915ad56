#pragma once

#include "ir/call.h"

namespace c10 {
struct FunctionSchema;
}

namespace gk {

// Sets the call's `effect` and `aliases` from its operator's schema and tags, and from the table in
// aten/facts.h. Every front end goes through this.
void deriveEffects(const c10::FunctionSchema& schema, Call& call);

}  // namespace gk
