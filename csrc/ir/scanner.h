#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/dtype.h"
#include "support/error.h"

namespace gk {

// The tokens of the text form, read on demand. Space and # comments between them are skipped.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {}

  // The next character, or 0 at the end.
  char peek();
  bool atEnd();
  bool accept(std::string_view punctuation);
  void expect(std::string_view punctuation);
  bool acceptWord(std::string_view expected);

  // Letters, digits, underscores and dots.
  std::string_view word();
  std::string string();
  Scalar number();
  int64_t integer();

  // Comma-separated, up to and including `close`.
  template <typename Parse>
  auto listUntil(std::string_view close, Parse parse) {
    std::vector<decltype(parse())> items;
    while (!accept(close)) {
      if (!items.empty()) expect(",");
      items.push_back(parse());
    }
    return items;
  }

  template <typename... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    throw BadInput(location(), ": ", parts...);
  }

 private:
  std::string_view wordAhead();
  std::string location() const;

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace gk
