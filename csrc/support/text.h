#pragma once

#include <sstream>
#include <string>
#include <string_view>

namespace gk {

// Streams every argument into one string.
template <typename... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream out;
  // Out of memory, the stream would cut the text short, which may be a key of a cache.
  out.exceptions(std::ios::badbit);
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
}

template <typename Items, typename Show>
std::string join(const Items& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    first = false;
    text += show(item);
  }
  return text;
}

template <typename Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return str(item); });
}

}  // namespace gk
