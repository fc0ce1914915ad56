#include "loops/placement.h"

#include <algorithm>

namespace gk {
namespace {

bool spread(Space& space, const Affine& position, Placement& placement, const Sizes& shape,
            const std::vector<int>& dims) {
  Sizes extents;
  for (const int dim : dims) extents.push_back(shape[dim]);
  if (!space.covers(position, product(extents))) return false;
  auto coordinates = space.unflatten(position, extents);
  if (!coordinates) return false;
  for (size_t i = 0; i < dims.size(); ++i) placement[dims[i]] = std::move((*coordinates)[i]);
  return true;
}

}  // namespace

const Placement& Placer::locate(const Node* node) {
  if (const auto found = located_.find(node); found != located_.end()) return found->second;
  std::optional<Placement> precedent = precedent_(node);
  Placement placement = precedent ? std::move(*precedent) : derive(node);
  for (int dim = 0; dim < node->rank(); ++dim) {
    const Size& extent = node->shape()[dim];
    if (placement[dim] && (extent == 1 || !space_.covers(*placement[dim], extent))) {
      placement[dim].reset();
    }
  }
  return located_.emplace(node, std::move(placement)).first->second;
}

Placement Placer::derive(const Node* node) {
  if (node->op == Op::View) return throughView(node);
  if (node->op == Op::Reshape) return throughReshape(node);
  Placement placement(node->rank());
  if (node->op == Op::Gather) {
    for (size_t i = 1; i < node->inputs.size(); ++i) adopt(placement, locate(node->input(i)));
  } else if (node->op == Op::Contract) {
    for (const Node* factor : node->inputs) {
      const Placement& located = locate(factor);
      adopt(placement, {located.begin(), located.begin() + node->rank()});
    }
  } else if (node->kind() != OpKind::Movement) {
    for (const Node* operand : node->inputs) adopt(placement, locate(operand));
  }
  return placement;
}

Placement Placer::throughView(const Node* view) {
  const Placement& source = locate(view->input(0));
  Placement placement(view->rank());
  for (int dim = 0; dim < view->rank(); ++dim) {
    const int from = view->dims[dim];
    if (from >= 0 && std::ranges::count(view->dims, from) == 1) placement[dim] = source[from];
  }
  return placement;
}

Placement Placer::throughReshape(const Node* reshape) {
  const Sizes& sourceShape = reshape->input(0)->shape();
  const Placement& source = locate(reshape->input(0));
  Placement placement(reshape->rank());
  for (const auto& [from, to] : reshapeGroups(sourceShape, reshape->shape())) {
    if (!std::ranges::all_of(from, [&](int dim) { return source[dim].has_value(); })) continue;
    Affine position = space_.constant(0);
    Size stride = 1;
    for (auto dim = from.rbegin(); dim != from.rend(); ++dim) {
      accumulate(position, *source[*dim], stride);
      stride = stride * sourceShape[*dim];
    }
    spread(space_, position, placement, reshape->shape(), to);
  }
  return placement;
}

Space::AxisSet axesOf(const Placement& placement) {
  Space::AxisSet axes = 0;
  for (const auto& coordinate : placement) axes |= coordinate ? Space::axesOf(*coordinate) : 0;
  return axes;
}

bool isSettled(const Placement& placement) {
  return std::ranges::all_of(placement, &std::optional<Affine>::has_value);
}

void adopt(Placement& placement, const Placement& other, Space::AxisSet allowed) {
  allowed &= ~axesOf(placement);
  auto open = placement.end() - std::ssize(other);
  for (auto offer = other.begin(); offer != other.end(); ++offer, ++open) {
    if (*open || !*offer || (Space::axesOf(**offer) & ~allowed) != 0) continue;
    *open = *offer;
    allowed &= ~Space::axesOf(**offer);
  }
}

bool settleRest(Space& space, Placement& placement, const Sizes& shape, Space::AxisSet axes) {
  std::vector<int> open;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    if (!placement[dim]) open.push_back(dim);
  }
  return spread(space, space.position(axes), placement, shape, open);
}

}  // namespace gk
