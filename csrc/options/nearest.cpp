#include "options/nearest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

namespace gk {
namespace {

// Edits that turn `a` into `b`. Swapping two neighbours counts as one.
size_t editDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1), above(row), twoAbove(row);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    twoAbove = std::exchange(above, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], twoAbove[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::string looseForm(std::string_view name) {
  std::string loose;
  for (const unsigned char c : name) {
    if (c != '_') loose += static_cast<char>(std::tolower(c));
  }
  return loose;
}

BadInput unknownName(std::string_view kind, std::string_view name,
                     const std::vector<std::string>& known) {
  const std::string typed = looseForm(name);
  const auto distance = [&](const std::string& candidate) {
    const std::string loose = looseForm(candidate);
    const size_t edits = editDistance(typed, loose);
    // A long fragment, such as "stitch", is nearer to its whole than a short unrelated name is.
    const bool isFragment = typed.size() > 4 && loose.find(typed) != std::string::npos;
    return std::pair(isFragment ? std::min<size_t>(edits, 2) : edits,
                     std::abs(std::ssize(loose) - std::ssize(typed)));
  };
  return BadInput("unknown ", kind, " '", name, "'; did you mean '",
                  *std::ranges::min_element(known, {}, distance), "'?");
}

}  // namespace gk
