#pragma once

#include <string>
#include <string_view>

namespace gk {

// The flag name of an op as people type it: tanh, aten.tanh, aten::tanh,
// torch.ops.aten.tanh.default, ReduceSum or mylib::op. Throws BadInput if there is no such op.
std::string resolveOpName(std::string_view typed);

}  // namespace gk
