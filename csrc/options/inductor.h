#pragma once

#include <string_view>

namespace gk {

// Throws BadInput, saying what to write instead, if `key` is a well-known option of Inductor.
// People bring those along when they change the backend, and the nearest spelling would mislead.
void refuseInductorOption(std::string_view key);

}  // namespace gk
