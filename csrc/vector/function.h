#pragma once

namespace gk::vec {

class Value;

// Appends the vector instructions of one pointwise op to the program that holds its operands.
using Function = Value (*)(const Value* operands);

}  // namespace gk::vec
