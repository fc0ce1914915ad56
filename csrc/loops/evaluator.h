#pragma once

#include <deque>
#include <unordered_map>
#include <vector>

#include "loops/fragment.h"
#include "loops/nest_builder.h"
#include "loops/placement.h"

namespace gk {

// Turns "this tensor at these coordinates" into instructions, by pulling the coordinates back
// through each op to its operands. Index maps thus cost no instructions unless they branch, divide
// or depend on data.
class Evaluator {
 public:
  Evaluator(const Fragment& fragment, Space& space, NestBuilder& builder)
      : fragment_(fragment), space_(space), builder_(builder) {}

  // `placement` must be settled. Any value returned after a failure is meaningless.
  ValueId evaluate(const Node* node, const Placement& placement);
  // The same for a reduction, whose operand goes at `operand`.
  ValueId reduce(const Node* reduction, const Placement& operand);
  // Adds the store of a Scatter node, whose values go at `placement`.
  void scatter(const Node* write, const Placement& placement);
  // A reduction or contraction does not fit, the budget is spent, or the space must split first.
  bool failed() const { return failed_ || space_.wantsSplit(); }

  // Settles what it can of `placement` on `allowed` axes, following what has been evaluated.
  void guide(Placement& placement, const Node* node, Space::AxisSet allowed);

 private:
  struct Coordinate {
    Affine affine;
    // An i64 to add.
    ValueId dynamic = kNoValue;
    bool operator==(const Coordinate&) const = default;
  };
  struct Point {
    std::vector<Coordinate> coordinates;
    // Where it fails, the coordinates may be out of range and the value goes unused.
    ValueId mask = kNoValue;
    bool operator==(const Point&) const = default;
  };
  struct Evaluation {
    const Point* point;
    ValueId value;
  };
  // A condition that may be known at compile time.
  struct Condition {
    std::optional<bool> known;
    ValueId value = kNoValue;
  };

  // An operand of a contraction, with the axes of the result that it varies along.
  struct Factor {
    const Node* node;
    Placement placement;
    Space::AxisSet axes;
  };

  const Point* intern(Point point);
  const Point* pointAt(const Placement& placement);
  std::optional<Placement> precedent(const Node* node, bool countsLoads) const;
  const Node* memoryBehind(const Node* node) const;
  ValueId fail(const Node* node);

  ValueId at(const Node* node, const Point* point);
  ValueId broadcastAt(const Node* operand, const Node* user, const Point* point);
  ValueId compute(const Node* node, const Point* point);
  ValueId load(const Node* node, const Node* memory, const Point& point);
  ValueId pointwise(const Node* node, const Point* point);
  ValueId view(const Node* node, const Point& point);
  ValueId reshape(const Node* node, const Point& point);
  ValueId concat(const Node* node, const Point& point);
  ValueId pad(const Node* node, const Point& point);
  ValueId gather(const Node* node, const Point* point);
  ValueId unrolled(const Node* node, const Point& point);
  ValueId reduceOrScan(const Node* node, const Point* point);
  ValueId contraction(const Node* node, const Point& point);
  std::optional<Factor> placeFactor(const Node* factor, const Point& point, Space::AxisSet summed);

  void addScaled(Coordinate& sum, const Coordinate& term, const Size& factor);
  ValueId valueOf(const Coordinate& coordinate);
  ValueId valueOf(const Size& size) { return builder_.index(space_.constant(size)); }
  std::vector<Coordinate> unflatten(const Coordinate& position, const Sizes& shape);
  Condition isBelow(Coordinate coordinate, const Size& bound);
  Condition isAtLeast(const Coordinate& coordinate, const Size& bound);
  ValueId both(ValueId a, ValueId b);

  const Fragment& fragment_;
  Space& space_;
  NestBuilder& builder_;
  std::deque<Point> points_;
  std::unordered_map<const Node*, std::vector<Evaluation>> evaluations_;
  // The axes of either factor, which all of a nest's contractions must share.
  std::optional<std::pair<Space::AxisSet, Space::AxisSet>> factorAxes_;
  size_t spent_ = 0;
  bool failed_ = false;
};

}  // namespace gk
