#include "loops/evaluator.h"

#include <algorithm>

#include "ir/fold.h"

namespace gk {
namespace {

bool isEmpty(const Node* node) { return std::ranges::count(node->shape(), Size(0)) > 0; }

// So few that loops over them would cost more than the work.
constexpr int64_t kMostUnrolled = 4;

Size combinedCount(const Node* reduction) {
  Size count = 1;
  for (const int dim : reduction->dims) count = count * reduction->input(0)->shape()[dim];
  return count;
}

}  // namespace

bool needsRows(const Node* node) {
  if (node->kind() != OpKind::Reduce && node->kind() != OpKind::Scan) return false;
  const Size count = combinedCount(node);
  const int64_t mostUnrolled = node->kind() == OpKind::Reduce ? kMostUnrolled : 1;
  return !isEmpty(node->input(0)) && (!count.isConstant() || count.constant() > mostUnrolled);
}

const Evaluator::Point* Evaluator::intern(Point point) {
  const auto found = std::ranges::find(points_, point);
  return found != points_.end() ? &*found : &points_.emplace_back(std::move(point));
}

const Evaluator::Point* Evaluator::pointAt(const Placement& placement) {
  Point point;
  for (const auto& coordinate : placement) point.coordinates.push_back({*coordinate});
  return intern(std::move(point));
}

ValueId Evaluator::evaluate(const Node* node, const Placement& placement) {
  return at(node, pointAt(placement));
}

ValueId Evaluator::reduce(const Node* reduction, const Placement& operand) {
  const ValueId value = builder_.combine(reduction->op, evaluate(reduction->input(0), operand));
  Placement result = operand;
  if (reduction->kind() == OpKind::Reduce) {
    for (const int dim : reduction->dims) result[dim] = space_.constant(0);
  }
  evaluations_[reduction].push_back({pointAt(result), value});
  return value;
}

void Evaluator::scatter(const Node* write, const Placement& placement) {
  const Node *values = write->input(1), *base = destinationOf(write);
  if (!fragment_.isInMemory(base)) failed_ = true;
  const Point* point = pointAt(placement);
  const Layout& layout = *write->input(0)->type.layout;
  Coordinate address{space_.constant(layout.offset - base->type.layout->offset)};
  auto index = write->inputs.begin() + 1;
  for (size_t d = 0; d < write->dims.size(); ++d) {
    const int dim = write->dims[d];
    addScaled(address,
              dim >= 0 ? point->coordinates[dim]
                       : Coordinate{space_.constant(0), broadcastAt(*++index, values, point)},
              layout.strides[d]);
  }
  const ValueId value = at(values, point);
  if (write->inputs.size() == 2)
    return builder_.store(Instr::Kind::Store, base->id, write->dtype(), address.affine, value);
  const ValueId offset = address.dynamic != kNoValue ? address.dynamic : valueOf(Size(0));
  builder_.scatter(write->op, base->id, address.affine, offset, value);
}

// The tensor in memory that `node` is, or is a strided view of.
const Node* Evaluator::memoryBehind(const Node* node) const {
  if (!node->type.layout) return nullptr;
  while (node->kind() == OpKind::View) node = node->input(0);
  return fragment_.isInMemory(node) ? node : nullptr;
}

std::optional<Placement> Evaluator::precedent(const Node* node, bool countsLoads) const {
  const Placement open(node->rank());
  const bool isFree = node->kind() == OpKind::Source || memoryBehind(node);
  if (isFree && !countsLoads) return open;
  const auto found = evaluations_.find(node);
  if (found == evaluations_.end()) {
    return fragment_.isInMemory(node) ? std::optional(open) : std::nullopt;
  }
  Placement placement;
  for (const Coordinate& coordinate : found->second.front().point->coordinates) {
    placement.emplace_back();
    if (coordinate.dynamic == kNoValue) placement.back() = coordinate.affine;
  }
  return placement;
}

// Sharing a computed value matters more than sharing a load, so those go first.
void Evaluator::guide(Placement& placement, const Node* node, Space::AxisSet allowed) {
  for (int dim = 0; dim < node->rank(); ++dim) {
    if (node->shape()[dim] == 1) placement[dim] = space_.constant(0);
  }
  for (const bool countsLoads : {false, true}) {
    if (isSettled(placement)) return;
    Placer placer(space_, [&](const Node* other) { return precedent(other, countsLoads); });
    adopt(placement, placer.locate(node), allowed);
  }
}

ValueId Evaluator::fail(const Node* node) {
  failed_ = true;
  return builder_.constant(int64_t{0}, node->dtype());
}

ValueId Evaluator::at(const Node* node, const Point* point) {
  if (const auto found = evaluations_.find(node); found != evaluations_.end()) {
    const auto same = std::ranges::find(found->second, point, &Evaluation::point);
    if (same != found->second.end()) return same->value;
  }
  if (failed() || ++spent_ > fragment_.budget) return fail(node);
  const ValueId value = compute(node, point);
  evaluations_[node].push_back({point, value});
  return value;
}

ValueId Evaluator::broadcastAt(const Node* operand, const Node* user, const Point* point) {
  if (operand->op == Op::Constant && !fragment_.isInMemory(operand)) return compute(operand, point);
  if (operand->shape() == user->shape()) return at(operand, point);
  Point narrowed{{point->coordinates.end() - operand->rank(), point->coordinates.end()},
                 point->mask};
  for (int dim = 0; dim < operand->rank(); ++dim) {
    if (operand->shape()[dim] == 1) narrowed.coordinates[dim] = {space_.constant(0)};
  }
  return at(operand, intern(std::move(narrowed)));
}

ValueId Evaluator::compute(const Node* node, const Point* point) {
  if (isEmpty(node)) return builder_.constant(int64_t{0}, node->dtype());
  if (const Node* memory = memoryBehind(node)) return load(node, memory, *point);
  if (isWrite(node)) return fail(node);
  switch (node->op) {
    case Op::Constant:
      return builder_.constant(node->value, node->dtype());
    case Op::SizeValue:
      return valueOf(node->starts[0]);
    case Op::Iota:
      return valueOf(point->coordinates[0]);
    case Op::View:
      return view(node, *point);
    case Op::Reshape:
      return reshape(node, *point);
    case Op::Concat:
      return concat(node, *point);
    case Op::Pad:
      return pad(node, *point);
    case Op::Gather:
      return gather(node, point);
    case Op::Contract:
      return contraction(node, *point);
    case Op::Copy:
    case Op::Assign:
      return broadcastAt(node->inputs.back(), node, point);
    default:
      return node->kind() == OpKind::Pointwise ? pointwise(node, point) : reduceOrScan(node, point);
  }
}

ValueId Evaluator::load(const Node* node, const Node* memory, const Point& point) {
  const Layout& layout = *node->type.layout;
  Coordinate address{space_.constant(layout.offset - memory->type.layout->offset)};
  bool needsMask = false;
  for (int dim = 0; dim < node->rank(); ++dim) {
    const Coordinate& coordinate = point.coordinates[dim];
    // A gather's index is 0 here too, but using it keeps its Check alive.
    if (node->shape()[dim] == 1 && coordinate.dynamic == kNoValue) continue;
    addScaled(address, coordinate, layout.strides[dim]);
    needsMask = needsMask ||
                (point.mask != kNoValue &&
                 !(coordinate.dynamic == kNoValue && space_.staysAtOrAbove(coordinate.affine, 0) &&
                   space_.staysBelow(coordinate.affine, node->shape()[dim])));
  }
  return builder_.load(memory->id, node->dtype(), address.affine, address.dynamic,
                       needsMask ? point.mask : kNoValue);
}

ValueId Evaluator::pointwise(const Node* node, const Point* point) {
  std::array<ValueId, 3> x{kNoValue, kNoValue, kNoValue};
  for (size_t i = 0; i < node->inputs.size(); ++i) x[i] = broadcastAt(node->input(i), node, point);
  if (node->op != Op::Check) return builder_.compute(node->op, node->dtype(), x[0], x[1], x[2]);
  if (point->mask != kNoValue) {
    const ValueId isUnused = builder_.compute(Op::Not, DType::Bool, point->mask);
    x[1] = builder_.compute(Op::Or, DType::Bool, x[1], isUnused);
  }
  return builder_.check(x[0], x[1], node->fault);
}

ValueId Evaluator::view(const Node* node, const Point& point) {
  Point source{{}, point.mask};
  for (const Size& start : node->starts) source.coordinates.push_back({space_.constant(start)});
  for (int dim = 0; dim < node->rank(); ++dim) {
    if (node->dims[dim] < 0) continue;
    addScaled(source.coordinates[node->dims[dim]], point.coordinates[dim], node->steps[dim]);
  }
  return at(node->input(0), intern(std::move(source)));
}

ValueId Evaluator::reshape(const Node* node, const Point& point) {
  const Node* operand = node->input(0);
  Point source{std::vector<Coordinate>(operand->rank(), {space_.constant(0)}), point.mask};
  for (const auto& [from, to] : reshapeGroups(operand->shape(), node->shape())) {
    Coordinate position{space_.constant(0)};
    Size stride = 1;
    for (auto dim = to.rbegin(); dim != to.rend(); ++dim) {
      addScaled(position, point.coordinates[*dim], stride);
      stride = stride * node->shape()[*dim];
    }
    Sizes extents;
    for (const int dim : from) extents.push_back(operand->shape()[dim]);
    std::vector<Coordinate> coordinates = unflatten(position, extents);
    for (size_t i = 0; i < from.size(); ++i)
      source.coordinates[from[i]] = std::move(coordinates[i]);
  }
  return at(operand, intern(std::move(source)));
}

ValueId Evaluator::concat(const Node* node, const Point& point) {
  const int dim = node->dims[0];
  const Coordinate& coordinate = point.coordinates[dim];
  ValueId result = kNoValue;
  Size start = 0;
  for (const Node* part : node->inputs) {
    const Size end = start + part->shape()[dim];
    const Condition hasBegun = result == kNoValue ? Condition{true} : isAtLeast(coordinate, start);
    const Condition isWithin =
        end == node->shape()[dim] ? Condition{true} : isBelow(coordinate, end);
    if (start != end && hasBegun.known != false && isWithin.known != false) {
      Point source{point.coordinates, both(point.mask, both(hasBegun.value, isWithin.value))};
      source.coordinates[dim].affine.offset = coordinate.affine.offset - start;
      const ValueId value = at(part, intern(std::move(source)));
      result = hasBegun.known
                   ? value
                   : builder_.compute(Op::Where, node->dtype(), hasBegun.value, value, result);
    }
    start = end;
  }
  return result != kNoValue ? result : builder_.constant(int64_t{0}, node->dtype());
}

ValueId Evaluator::pad(const Node* node, const Point& point) {
  const Node* operand = node->input(0);
  const ValueId fill = at(node->input(1), intern({}));
  if (isEmpty(operand)) return fill;
  Point source = point;
  ValueId isInside = kNoValue;
  for (int dim = 0; dim < node->rank(); ++dim) {
    const Size& start = node->starts[dim];
    if (start == 0 && operand->shape()[dim] == node->shape()[dim]) continue;
    Coordinate& coordinate = source.coordinates[dim];
    coordinate.affine.offset = coordinate.affine.offset - start;
    for (const Condition& edge :
         {isAtLeast(coordinate, 0), isBelow(coordinate, operand->shape()[dim])}) {
      if (edge.known == false) return fill;
      isInside = both(isInside, edge.value);
    }
  }
  source.mask = both(point.mask, isInside);
  const ValueId value = at(operand, intern(std::move(source)));
  return isInside == kNoValue ? value
                              : builder_.compute(Op::Where, node->dtype(), isInside, value, fill);
}

ValueId Evaluator::gather(const Node* node, const Point* point) {
  Point source{{}, point->mask};
  auto index = node->inputs.begin();
  for (const int dim : node->dims) {
    source.coordinates.push_back(
        dim >= 0 ? point->coordinates[dim]
                 : Coordinate{space_.constant(0), broadcastAt(*++index, node, point)});
  }
  return at(node->input(0), intern(std::move(source)));
}

ValueId Evaluator::unrolled(const Node* node, const Point& point) {
  // A sum of negative zeros is positive, as it starts from 0.
  const bool startsFromZero = node->op == Op::Sum && isFloat(node->dtype());
  ValueId total = startsFromZero ? builder_.constant(0.0, node->dtype()) : kNoValue;
  for (int64_t position = 0; position < combinedCount(node).constant(); ++position) {
    Point source = point;
    int64_t rest = position;
    for (auto dim = node->dims.rbegin(); dim != node->dims.rend(); ++dim) {
      const int64_t extent = node->input(0)->shape()[*dim].constant();
      source.coordinates[*dim] = {space_.constant(rest % extent)};
      rest /= extent;
    }
    const ValueId value = at(node->input(0), intern(std::move(source)));
    total = total == kNoValue
                ? value
                : builder_.compute(*defOf(node->op).combiner, node->dtype(), total, value);
  }
  return total;
}

ValueId Evaluator::reduceOrScan(const Node* node, const Point* point) {
  const Node* operand = node->input(0);
  if (isEmpty(operand))
    return builder_.constant(identityOf(node->op, node->dtype()), node->dtype());
  if (!needsRows(node)) return unrolled(node, *point);
  if (point->mask != kNoValue) return fail(node);

  Placement placement(node->rank());
  for (int dim = 0; dim < node->rank(); ++dim) {
    const auto& [affine, dynamic] = point->coordinates[dim];
    if (dynamic != kNoValue) return fail(node);
    if (std::ranges::count(node->dims, dim) == 0) {
      if ((Space::axesOf(affine) & ~space_.kept()) != 0) return fail(node);
      placement[dim] = affine;
    } else if (node->kind() == OpKind::Scan) {
      const bool runsAlongRow = affine == space_.position(space_.reduced());
      if (!runsAlongRow || !space_.covers(affine, node->shape()[dim])) return fail(node);
      placement[dim] = affine;
    }
  }
  guide(placement, operand, space_.reduced());
  if (!settleRest(space_, placement, operand->shape(), space_.reduced() & ~axesOf(placement))) {
    return fail(node);
  }
  return builder_.combine(node->op, evaluate(operand, placement));
}

std::optional<Evaluator::Factor> Evaluator::placeFactor(const Node* factor, const Point& point,
                                                        Space::AxisSet summed) {
  Placement placement(factor->rank());
  for (size_t dim = 0; dim < point.coordinates.size(); ++dim)
    placement[dim] = factor->shape()[dim] == 1 ? space_.constant(0) : point.coordinates[dim].affine;
  const Space::AxisSet axes = axesOf(placement);
  if (!settleRest(space_, placement, factor->shape(), summed)) return std::nullopt;
  return Factor{factor, std::move(placement), axes};
}

// At a point for each element, it sums over the term axes. At a point for each row and term, it
// sums over the row. Anywhere else, it would be computed many times over.
ValueId Evaluator::contraction(const Node* node, const Point& point) {
  if (isEmpty(node->input(0))) return builder_.constant(0.0, node->dtype());
  Space::AxisSet axes = 0;
  for (const auto& [affine, dynamic] : point.coordinates) {
    if (dynamic != kNoValue) return fail(node);
    axes |= Space::axesOf(affine);
  }
  const Space::AxisSet reduced = space_.reduced(), terms = space_.terms();
  const bool sumsRow = reduced != 0 && terms != 0 && axes == (space_.kept() | terms);
  if (point.mask != kNoValue || (!sumsRow && axes != space_.all())) return fail(node);

  auto left = placeFactor(node->input(0), point, sumsRow ? reduced : terms);
  auto right = placeFactor(node->input(1), point, sumsRow ? reduced : terms);
  if (!left || !right) return fail(node);
  const Space::AxisSet onlyRight = sumsRow ? terms : reduced;
  if ((left->axes & onlyRight) != 0 ||
      (factorAxes_ && !sumsRow && left->axes != factorAxes_->first))
    std::swap(left, right);
  if ((left->axes & onlyRight) != 0) return fail(node);

  const ValueId a = evaluate(left->node, left->placement);
  const ValueId b = evaluate(right->node, right->placement);
  const std::pair sides(left->axes, sumsRow ? (right->axes & ~terms) | reduced : right->axes);
  if (factorAxes_.value_or(sides) != sides) return fail(node);
  factorAxes_ = sides;
  return builder_.contract(sumsRow ? Instr::Kind::ContractRow : Instr::Kind::Contract, a, b);
}

void Evaluator::addScaled(Coordinate& sum, const Coordinate& term, const Size& factor) {
  accumulate(sum.affine, term.affine, factor);
  if (term.dynamic == kNoValue || factor == 0) return;
  const ValueId scaled = factor == 1
                             ? term.dynamic
                             : builder_.compute(Op::Mul, DType::I64, term.dynamic, valueOf(factor));
  sum.dynamic =
      sum.dynamic == kNoValue ? scaled : builder_.compute(Op::Add, DType::I64, sum.dynamic, scaled);
}

ValueId Evaluator::valueOf(const Coordinate& coordinate) {
  const auto& [affine, dynamic] = coordinate;
  if (dynamic == kNoValue) return builder_.index(affine);
  if (affine == space_.constant(0)) return dynamic;
  return builder_.compute(Op::Add, DType::I64, dynamic, builder_.index(affine));
}

std::vector<Evaluator::Coordinate> Evaluator::unflatten(const Coordinate& position,
                                                        const Sizes& shape) {
  std::vector<Coordinate> coordinates(shape.size(), position);
  if (shape.size() <= 1) return coordinates;
  if (position.dynamic == kNoValue) {
    if (auto affine = space_.unflatten(position.affine, shape)) {
      for (size_t dim = 0; dim < shape.size(); ++dim)
        coordinates[dim].affine = std::move((*affine)[dim]);
      return coordinates;
    }
  }
  ValueId rest = valueOf(position);
  for (auto dim = std::ssize(shape) - 1; dim > 0; --dim) {
    const ValueId extent = valueOf(shape[dim]);
    const ValueId quotient = builder_.compute(Op::TruncDiv, DType::I64, rest, extent);
    const ValueId whole = builder_.compute(Op::Mul, DType::I64, quotient, extent);
    coordinates[dim] = {space_.constant(0), builder_.compute(Op::Sub, DType::I64, rest, whole)};
    rest = quotient;
  }
  coordinates[0] = {space_.constant(0), rest};
  return coordinates;
}

Evaluator::Condition Evaluator::isBelow(Coordinate coordinate, const Size& bound) {
  if (coordinate.dynamic != kNoValue) {
    return {.value = builder_.compute(Op::Lt, DType::Bool, valueOf(coordinate), valueOf(bound))};
  }
  if (space_.staysBelow(coordinate.affine, bound)) return {true};
  if (space_.staysAtOrAbove(coordinate.affine, bound)) return {false};
  coordinate.affine.offset = coordinate.affine.offset - bound;
  return {.value = builder_.belowZero(coordinate.affine)};
}

Evaluator::Condition Evaluator::isAtLeast(const Coordinate& coordinate, const Size& bound) {
  const Condition below = isBelow(coordinate, bound);
  if (below.known) return {!*below.known};
  return {.value = builder_.compute(Op::Not, DType::Bool, below.value)};
}

// kNoValue stands for true.
ValueId Evaluator::both(ValueId a, ValueId b) {
  if (a == kNoValue || b == kNoValue) return a == kNoValue ? b : a;
  return builder_.compute(Op::And, DType::Bool, a, b);
}

}  // namespace gk
