#include "loops/fragment.h"

#include <algorithm>
#include <unordered_set>

#include "loops/contraction.h"
#include "loops/evaluator.h"

namespace gk {
namespace {

const Node* memoryOf(const Node* result) {
  return overwrites(result) ? destinationOf(result) : result;
}

// The tensor whose elements are stored.
const Node* valuesOf(const Node* result) { return isWrite(result) ? result->input(1) : result; }

bool hasIndices(const Node* result) { return isWrite(result) && result->inputs.size() > 2; }

// The dimensions of a scatter's values along which they may meet.
std::vector<int> meetingDims(const Node* scatter) {
  std::vector<int> dims;
  for (int dim = 0; dim < valuesOf(scatter)->rank(); ++dim) {
    if (std::ranges::count(scatter->dims, dim) == 0) dims.push_back(dim);
  }
  return dims;
}

bool scattersAlone(const LoopNest& nest) {
  using enum Instr::Kind;
  const auto scatters = std::ranges::count(nest.body, Scatter, &Instr::kind);
  return scatters == 0 || (scatters == 1 && !nest.has(Reduce) && !nest.has(Scan) &&
                           !nest.has(StoreSum) && !nest.has(Contract));
}

// The sum that `result` only stores, perhaps rounded and with its dimensions rearranged.
const Node* sumStoredBy(const Fragment& fragment, const Node* result) {
  int casts = 0;
  for (const Node* node = result; !fragment.isInMemory(node); node = node->input(0)) {
    if (!isFloat(node->dtype()) || node->type.numel() != result->type.numel()) break;
    if (node->op == Op::Sum) return needsRows(node) ? node : nullptr;
    const bool keepsValues =
        node->op == Op::Copy || node->op == Op::Reshape ||
        (node->op == Op::View &&
         std::ranges::all_of(node->steps, [](const Size& step) { return step == 0 || step == 1; }));
    if (!keepsValues && (node->op != Op::Cast || ++casts > 1)) break;
  }
  return nullptr;
}

bool reducesInnermost(const Node* reduction) {
  const Type& operand = reduction->input(0)->type;
  return std::ranges::any_of(reduction->dims, [&](int dim) {
    return operand.shape[dim] != 1 &&
           (operand.layout ? operand.layout->strides[dim] == 1 : dim == operand.rank() - 1);
  });
}

template <typename Visit>
void forEachMember(const Fragment& fragment, Visit visit) {
  std::vector<const Node*> pending = fragment.results;
  std::unordered_set<const Node*> seen(pending.begin(), pending.end());
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    visit(node);
    for (const Node* operand : node->inputs) {
      if (!fragment.isInMemory(operand) && seen.insert(operand).second) pending.push_back(operand);
    }
  }
}

// The sizes that its first contraction sums over.
Sizes termsOf(const Fragment& fragment) {
  const Node* first = nullptr;
  forEachMember(fragment, [&](const Node* node) {
    if (node->op == Op::Contract && (!first || node->id < first->id)) first = node;
  });
  if (!first) return {};
  const Sizes& shape = first->input(0)->shape();
  return {shape.begin() + first->rank(), shape.end()};
}

// The reduction or scan that defines the rows. A sum that is only stored can run across another's
// rows, so it is the last choice.
const Node* findAnchor(const Fragment& fragment) {
  std::vector<const Node*> sums;
  for (const Node* result : fragment.results) sums.push_back(sumStoredBy(fragment, result));
  const auto preference = [&](const Node* node) {
    return std::tuple(std::ranges::count(sums, node) == 0, reducesInnermost(node), -node->id);
  };
  const Node* anchor = nullptr;
  forEachMember(fragment, [&](const Node* node) {
    if (needsRows(node) && (!anchor || preference(node) > preference(anchor))) anchor = node;
  });
  return anchor;
}

// One try at a nest over a given space.
class Attempt {
 public:
  Attempt(const Fragment& fragment, Space& space)
      : fragment_(fragment),
        space_(space),
        builder_(space),
        evaluator_(fragment, space, builder_) {}

  // Without a reduction, the last result is the anchor.
  bool storeResults(const Node* reduction) {
    std::span<const Node* const> rest = fragment_.results;
    if (reduction) {
      evaluator_.reduce(reduction, anchorPlacement(reduction->input(0)));
    } else {
      storeAt(rest.back(), anchorPlacement(valuesOf(rest.back())));
      rest = rest.first(rest.size() - 1);
    }
    return std::ranges::all_of(rest, [&](const Node* result) {
      return !evaluator_.failed() && !hasIndices(result) &&
             (storeAcrossRows(result) || store(result));
    });
  }

  void storePart(const Node* result, const Node* part, const Sizes& starts) {
    Placement placement = anchorPlacement(part);
    const ValueId value = evaluator_.evaluate(part, placement);
    for (int dim = 0; dim < part->rank(); ++dim) placement[dim]->offset = starts[dim];
    write(Instr::Kind::Store, result, placement, value);
  }

  std::optional<LoopNest> finish() const {
    if (evaluator_.failed()) return std::nullopt;
    LoopNest nest = builder_.finish();
    if (!hasSeparableContractions(nest) || !scattersAlone(nest)) return std::nullopt;
    for (const Node* result : fragment_.results) {
      const int destination = memoryOf(result)->id;
      const bool isRead = std::ranges::count(nest.body, destination, &Instr::buffer) > 1;
      if (memoryOf(result) != result && isRead && !canOverwrite(nest, destination, destination))
        return std::nullopt;
    }
    return nest;
  }

 private:
  Placement anchorPlacement(const Node* anchor) const {
    Placement placement;
    for (int dim = 0; dim < anchor->rank(); ++dim)
      placement.push_back(space_.anchorCoordinate(dim));
    return placement;
  }

  // A settled placement that visits every element once as `axes` run.
  std::optional<Placement> place(const Node* node, Space::AxisSet axes) {
    if (node->type.numel() != space_.volume(axes)) return std::nullopt;
    Placement placement(node->rank());
    evaluator_.guide(placement, node, axes);
    if (!settleRest(space_, placement, node->shape(), axes & ~axesOf(placement)))
      return std::nullopt;
    return placement;
  }

  void write(Instr::Kind kind, const Node* result, const Placement& placement, ValueId value) {
    const Node* memory = memoryOf(result);
    Affine address = space_.constant(0);
    for (int dim = 0; dim < result->rank(); ++dim) {
      accumulate(address, *placement[dim], memory->type.layout->strides[dim]);
    }
    builder_.store(kind, memory->id, result->dtype(), address, value);
  }

  void storeAt(const Node* result, const Placement& placement) {
    if (isWrite(result)) return evaluator_.scatter(result, placement);
    write(Instr::Kind::Store, result, placement, evaluator_.evaluate(result, placement));
  }

  // Whether it reads a contraction of what the rows' reductions give, as attention's result does.
  bool followsRowContraction(const Node* result) const {
    if (space_.terms() == 0 || space_.reduced() == 0) return false;
    bool follows = false;
    forEachMember({{result}, fragment_.isInMemory}, [&](const Node* node) {
      follows = follows || (node->op == Op::Contract && findAnchor({{node}, fragment_.isInMemory}));
    });
    return follows;
  }

  bool store(const Node* result) {
    const Node* values = valuesOf(result);
    auto placement = place(values, space_.kept());
    if (!placement)
      placement = place(
          values, followsRowContraction(result) ? space_.kept() | space_.terms() : space_.all());
    if (placement) storeAt(result, *placement);
    return placement.has_value();
  }

  // A sum over the rows themselves, such as a norm's weight gradient.
  bool storeAcrossRows(const Node* result) {
    const Node* sum = sumStoredBy(fragment_, result);
    if (!sum || !provablyAtMost(1, space_.volume(space_.kept()))) return false;
    if (sum->type.numel() != space_.volume(space_.reduced())) return false;
    const auto operand = place(sum->input(0), space_.all());
    if (!operand) return false;
    Placement columns = *operand;
    for (const int dim : sum->dims) columns[dim].reset();
    if (axesOf(columns) != space_.reduced()) return false;

    Placer placer(space_, [&](const Node* node) {
      return node == sum ? std::optional(columns) : std::nullopt;
    });
    Placement placement = placer.locate(result);
    if (axesOf(placement) != space_.reduced() ||
        !settleRest(space_, placement, result->shape(), 0)) {
      return false;
    }
    write(Instr::Kind::StoreSum, result, placement, evaluator_.evaluate(sum->input(0), *operand));
    return true;
  }

  const Fragment& fragment_;
  Space& space_;
  NestBuilder builder_;
  Evaluator evaluator_;
};

// Tries again after each split that `fill` turns out to need.
template <typename Fill>
std::optional<LoopNest> buildNest(const Fragment& fragment, Space space, Fill fill) {
  for (;; space.split()) {
    Attempt attempt(fragment, space);
    const bool fits = fill(attempt);
    if (!space.wantsSplit()) return fits ? attempt.finish() : std::nullopt;
  }
}

const Node* loneConcat(const Fragment& fragment) {
  const Node* node = fragment.results[0];
  while (node->op == Op::Copy && !fragment.isInMemory(node->input(0))) node = node->input(0);
  return fragment.results.size() == 1 && node->op == Op::Concat ? node : nullptr;
}

// Adds the nests that store `part` at `starts`: one, unless it is a concatenation itself.
bool lowerParts(const Fragment& fragment, const Node* part, Sizes starts,
                std::vector<LoopNest>& nests) {
  if (part->op == Op::Concat && !fragment.isInMemory(part)) {
    const int dim = part->dims[0];
    for (const Node* inner : part->inputs) {
      if (inner->shape()[dim] != 0 && !lowerParts(fragment, inner, starts, nests)) return false;
      starts[dim] = starts[dim] + inner->shape()[dim];
    }
    return true;
  }
  const Sizes terms = fragment.isInMemory(part) ? Sizes{} : termsOf({{part}, fragment.isInMemory});
  auto nest = buildNest(fragment, Space(part->shape(), {}, terms), [&](Attempt& attempt) {
    attempt.storePart(fragment.results[0], part, starts);
    return true;
  });
  if (nest) nests.push_back(std::move(*nest));
  return nest.has_value();
}

}  // namespace

std::optional<std::vector<LoopNest>> lowerFragment(const Fragment& whole) {
  Fragment fragment = whole;
  std::erase_if(fragment.results,
                [](const Node* result) { return valuesOf(result)->type.numel() == 0; });
  if (fragment.results.empty()) return std::vector<LoopNest>{};
  if (const Node* concat = loneConcat(fragment)) {
    std::vector<LoopNest> nests;
    if (!lowerParts(fragment, concat, Sizes(concat->rank()), nests)) return std::nullopt;
    return nests;
  }
  std::ranges::stable_sort(fragment.results, {}, hasIndices);
  const Node* last = fragment.results.back();

  const Node* reduction = findAnchor(fragment);
  if (reduction && hasIndices(last)) return std::nullopt;
  const Sizes terms = termsOf(fragment);
  Space space = reduction ? Space(reduction->input(0)->shape(), reduction->dims, terms)
                          : Space(valuesOf(last)->shape(),
                                  isWrite(last) ? meetingDims(last) : std::vector<int>{}, terms);
  auto nest = buildNest(fragment, std::move(space),
                        [&](Attempt& attempt) { return attempt.storeResults(reduction); });
  if (!nest) return std::nullopt;
  return std::vector{std::move(*nest)};
}

}  // namespace gk
