#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/error.h"

namespace gk {

// The error for a `kind` of name that is not among `known`. It suggests the nearest one.
BadInput unknownName(std::string_view kind, std::string_view name,
                     const std::vector<std::string>& known);

// In lower case and without underscores, so that "LayerNorm" and "layer_norm" are equal.
std::string looseForm(std::string_view name);

}  // namespace gk
