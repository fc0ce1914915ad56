#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

struct Margin {
  int dim;
  Size before, after;
};

// ATen lists the margins in pairs, from the last dimension backwards.
std::vector<Margin> marginsAt(const Site& s, size_t i, int rank) {
  const Sizes widths = s.sizes(i);
  require(widths.size() % 2 == 0 && std::ssize(widths) <= 2L * rank, "its widths do not fit");
  std::vector<Margin> margins;
  for (size_t k = 0; k < widths.size(); k += 2)
    margins.push_back({--rank, widths[k], widths[k + 1]});
  return margins;
}

Value padWith(const Site& s, Value fill) {
  const Value x = s.tensor(0);
  Sizes before(x.rank(), 0), shape = x.shape();
  for (const Margin& margin : marginsAt(s, 1, x.rank())) {
    before[margin.dim] = margin.before;
    shape[margin.dim] = shape[margin.dim] + margin.before + margin.after;
    s.requireAtMost(0, x.size(margin.dim) + min(margin.before, 0) + min(margin.after, 0));
  }
  return x.wrap(s.builder().pad(x.node(), fill.checkedTo(x.dtype()).node(), before, shape));
}

enum class Edge : uint8_t { Reflect, Replicate, Circular };

// What lies in a margin of `width`, before the first element or after the last.
Value marginOf(const Site& s, Value x, int dim, const Size& width, Edge edge, bool isBefore) {
  const Size& size = x.size(dim);
  s.requireAtMost(0, width);
  s.requireAtMost(edge == Edge::Replicate ? 1 : width + int{edge == Edge::Reflect}, size);
  if (edge == Edge::Circular) return slice(x, dim, isBefore ? size - width : 0, width);
  if (edge == Edge::Reflect) return slice(x, dim, isBefore ? width : size - 2, width, -1);
  return broadcast(slice(x, dim, isBefore ? 0 : size - 1, 1), withSize(x.shape(), dim, width));
}

// Every corner, edge and face is a view of `x` itself, so that all are copied in one pass.
Value withMargins(const Site& s, Value x, std::span<const Margin> margins, Edge edge) {
  if (margins.empty()) return x;
  const auto& [dim, before, after] = margins.back();
  Values parts;
  for (const Value& part :
       {marginOf(s, x, dim, before, edge, true), x, marginOf(s, x, dim, after, edge, false)}) {
    parts.push_back(withMargins(s, part, margins.first(margins.size() - 1), edge));
  }
  return concat(parts, dim);
}

Value padEdges(const Site& s, Edge edge) {
  const Value x = s.tensor(0);
  const std::vector<Margin> margins = marginsAt(s, 1, x.rank());
  const auto unpadded = x.rank() - std::ssize(margins);
  require(x.dtype() != DType::Bool && (unpadded == 1 || unpadded == 2), "its operand does not fit");
  return withMargins(s, x, margins, edge);
}

// Adds each margin of the gradient to the elements that it came from.
Value padEdgesBackward(const Site& s, Edge edge) {
  Value grad = s.floats(0);
  for (const auto& [dim, before, after] : marginsAt(s, 2, grad.rank())) {
    s.requireAtMost(0, min(before, after));
    const Size size = s.tensor(1).size(dim);
    const Value head = slice(grad, dim, 0, before), tail = slice(grad, dim, before + size, after);
    const bool reflects = edge == Edge::Reflect;
    grad = slice(grad, dim, before, size);
    if (before != 0) {
      grad = grad + padDim(reflects ? flip(head, dim) : sum(head, {dim}), dim, int{reflects}, size);
    }
    if (after != 0) {
      grad = grad + padDim(reflects ? flip(tail, dim) : sum(tail, {dim}), dim,
                           reflects ? size - 1 - after : size - 1, size);
    }
  }
  return grad.to(s.tensor(0).dtype());
}

Value pad(const Site& s) {
  const std::string& mode = s.text(2);
  if (mode == "constant") return padWith(s, s.value(3, 0));
  require(s.value(3, 0).is(0), "its mode takes no value");
  if (mode == "reflect") return padEdges(s, Edge::Reflect);
  if (mode == "replicate") return padEdges(s, Edge::Replicate);
  require(mode == "circular", "its mode is unknown");
  return padEdges(s, Edge::Circular);
}

}  // namespace

void addPadding(Table& t) {
  t.traits.level = 1;
  t.add("constant_pad_nd", [](const Site& s) { return padWith(s, s.value(2, 0)); });
  t.add("pad", pad);
  for (const Edge edge : {Edge::Reflect, Edge::Replicate}) {
    for (const int rank : {1, 2, 3}) {
      const std::string name =
          str(edge == Edge::Reflect ? "reflection" : "replication", "_pad", rank, "d");
      t.add(name, [edge](const Site& s) { return padEdges(s, edge); });
      t.add(name + "_backward", [edge](const Site& s) { return padEdgesBackward(s, edge); });
    }
  }
}

}  // namespace gk::expanders
