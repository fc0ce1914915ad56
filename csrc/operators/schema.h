#pragma once

#include <ATen/core/ivalue.h>

#include <optional>

#include "ir/graph.h"
#include "runtime/bound_call.h"

// Where a transcription's calls meet the dispatcher's schemas.
namespace gk {

// Nothing for a value that the text form cannot hold, such as a tensor or a complex number.
std::optional<Argument> literalOf(const c10::IValue& value);

// Appends the defaults of arguments that a later PyTorch has added. Throws BadInput if the
// arguments do not fit the schema.
void completeArguments(const c10::FunctionSchema& schema, Call& call);

// Adds what the saved format leaves out: which calls return aliases, and the defaults of arguments
// that a later PyTorch has appended. Throws BadInput if a call has an effect or does not fit its
// schema.
void completeCalls(Graph& region);

// Throws c10::ValueError if an operand of a completed call is not what the schema asks for.
void checkOperands(const Call& call, BoundCall::Operands operands);

// The same calls, making their tensors on the meta device.
Graph onMetaDevice(const Graph& region);

// Whether the sizes of the result may depend on the values in the operands, which are typed.
bool hasDataDependentSizes(const Node& call);

}  // namespace gk
