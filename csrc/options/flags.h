#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "options/options.h"

// Options as people type them. Everything here throws BadInput, naming the nearest valid spelling.
namespace gk {

// A list is comma-separated, and a boolean is true, True, on, 1 or their opposites.
struct Flag {
  std::string key, value;
  bool operator==(const Flag&) const = default;
};

// Splits "--opt_level=2 --strict", the form of TORCH_GK_FLAGS. A bare key means true.
std::vector<Flag> splitFlags(std::string_view text);

// Gives the canonical form of a name as typed.
using NameResolver = std::string (*)(std::string_view);

// Applies `flags` to the defaults. Of two flags with one key the later wins, so the environment's
// go first and the caller's after them.
Options parseOptions(const std::vector<Flag>& flags, NameResolver resolveOp);

// The flags that differ from their defaults, in a fixed order and spelling. Equal options have
// equal text, and parsing it gives them back.
std::string toText(const Options& options);

std::vector<std::string> flagNames();

}  // namespace gk
