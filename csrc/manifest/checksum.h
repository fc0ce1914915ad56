#pragma once

#include <cstdint>
#include <string_view>

namespace gk {

// Finds damage, not forgery. It is part of the stored format, and keeps up with memory, which the
// zip container's own CRC does not. Any change within one aligned word changes it.
int64_t checksumOf(std::string_view bytes);

}  // namespace gk
