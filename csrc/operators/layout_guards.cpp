#include "operators/layout_guards.h"

#include <algorithm>

#include "support/error.h"

namespace gk {
namespace {

int signOf(int64_t value) { return value < 0 ? -1 : static_cast<int>(value > 0); }

bool isDecided(const Size& a, const Size& b) {
  return a == b || provablyAtMost(a + 1, b) || provablyAtMost(b + 1, a);
}

}  // namespace

LayoutGuards::LayoutGuards(const Graph& expanded, const Sizes& extents) {
  for (size_t i = 0; i < extents.size(); ++i) {
    if (const auto symbol = extents[i].asSymbol())
      symbols_.emplace_back(i, program_.slotOf(*symbol));
  }
  std::vector<std::pair<Sizes, Sizes>> seen;
  for (const Node* node : expanded.nodes()) {
    if (!node->type.isTensor() || !node->type.layout) continue;
    std::pair layout(node->shape(), node->type.layout->strides);
    if (std::ranges::find(seen, layout) != seen.end()) continue;
    guardLayout(layout.first, layout.second);
    seen.push_back(std::move(layout));
  }
}

void LayoutGuards::guardLayout(const Sizes& shape, const Sizes& strides) {
  for (size_t a = 0; a < shape.size(); ++a) {
    // The stride of a dimension of size 1 says nothing.
    guardOrder(shape[a], 1);
    for (size_t b = 0; b < shape.size(); ++b) {
      if (a == b || shape[a] == 1 || shape[b] == 1 || strides[a] == 0 || strides[b] == 0) continue;
      // Whether the two can be merged decides whether a reshape copies.
      guardEquality(strides[a], strides[b] * shape[b]);
      if (a > b) continue;
      guardOrder(strides[a], strides[b]);
      if (strides[a].hint() == strides[b].hint()) guardOrder(shape[a], shape[b]);
    }
  }
}

void LayoutGuards::guardOrder(const Size& a, const Size& b) {
  if (!isDecided(a, b)) guardSign(a - b);
}

void LayoutGuards::guardEquality(const Size& a, const Size& b) {
  if (!isDecided(a, b)) guardSign(max(a - b, b - a));
}

void LayoutGuards::guardSign(const Size& difference) {
  const HostProgram::Slot slot = program_.compile(difference);
  if (std::ranges::count(guards_, slot, &Guard::difference) > 0) return;
  guards_.push_back({slot, signOf(difference.hint())});
}

bool LayoutGuards::hold(std::span<const int64_t> extents) const {
  if (guards_.empty()) return true;
  std::vector<int64_t> slots = program_.initialSlots();
  for (const auto& [position, slot] : symbols_) slots[slot] = extents[position];
  try {
    program_.run(slots);
  } catch (const BadInput&) {
    return false;
  }
  return std::ranges::all_of(
      guards_, [&](const Guard& guard) { return signOf(slots[guard.difference]) == guard.sign; });
}

}  // namespace gk
