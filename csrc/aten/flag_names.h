#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gk {

// The name that flags know a call by: "aten.add_.Tensor" and "aten._foreach_add.List" give "add",
// and "aten.native_layer_norm.default" gives "layer_norm".
std::string flagNameOf(std::string_view target);

// The ATen names, such as conv2d, whose flag name is another word.
std::vector<std::string> flagSynonyms();

}  // namespace gk
