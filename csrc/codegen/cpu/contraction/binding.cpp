// How a BoundContraction is made. Running one is in bound_contraction.cpp.
#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "codegen/cpu/contraction/bound_contraction.h"
#include "loops/contraction.h"
#include "support/error.h"

namespace gk::cpu {
namespace {

using Kind = Instr::Kind;

// Row reductions and the contraction after them are scheduled for this many rows, whatever the
// boxes are, so that the thread count changes no bit.
constexpr int64_t kTypicalRows = 64;
// In vector instructions.
constexpr int kDecodingCost = 2;
// Bounds are floats, which hold every position up to here.
constexpr int64_t kLongestBoundedRow = 1 << 24;

bool contains(AxisMask mask, int axis) { return (mask >> axis & 1) != 0; }

}  // namespace

class BoundContraction::Binder {
 public:
  Binder(BoundContraction& bound, const LoopNest& nest, const Geometry& geometry, Target target,
         const Products& products)
      : bound_(bound),
        parts_(*bound.dissection_),
        nest_(nest),
        geometry_(geometry),
        target_(target),
        kernels_(parts_.dtype == DType::F32   ? products.floats
                 : parts_.dtype == DType::F64 ? products.doubles
                                              : products.bytes),
        width_(byteWidth(parts_.dtype)),
        axes_(axesOfValues(nest, geometry)) {
    groupAxes();
  }

  void bind(int threads) {
    bindProduct(threads);
    const Product& product = bound_.product_;
    const Blocking& blocking = product.blocking;
    const auto& [left, right] = blocking.division;
    const Triple box{1, left.largest(), right.largest()};
    bound_.tileStrides_ = blocking.shares ? product.tileStrides(left.extent, right.extent)
                                          : product.tileStrides(box[1], box[2]);
    bound_.tileBytes_ =
        bound_.tileStrides_[0] * width_ * (blocking.shares ? product.shape.batches : 1);
    if (!blocking.shares) bound_.tileStrides_[0] = 0;

    const bool hasRows = nest_.has(Kind::Reduce) || nest_.has(Kind::Scan);
    bound_.epilogue_.emplace(
        parts_.kernel, parts_.epilogue, geometry_,
        WindowedNest::Frame{{batch_, sides_[kLeft], sides_[kRight]},
                            hasRows ? Triple{1, kTypicalRows, right.extent} : box,
                            bound_.tileStrides_,
                            true},
        target_);
    if (parts_.finish) bindFinish(*parts_.finish);
    if (sides_[kRight].size() == 1 && right.extent <= kLongestBoundedRow) bindBounds(box[1]);
    mapScratch();
  }

 private:
  // The load that decides how a factor lies in memory, if it has any.
  const Instr* largestLoadOf(int factor) const {
    const std::vector<bool> isNeeded = findNeeded(nest_, {parts_.factors[factor].value});
    const Instr* largest = nullptr;
    int64_t most = 0;
    for (size_t id = 0; id < isNeeded.size(); ++id) {
      if (!isNeeded[id] || nest_.body[id].kind != Kind::Load) continue;
      int64_t elements = 1;
      for (int axis = 0; axis < geometry_.axisCount(); ++axis)
        elements *= contains(axes_[id], axis) ? std::max<int64_t>(geometry_.extent(axis), 1) : 1;
      if (elements > most) most = elements, largest = &nest_.body[id];
    }
    return largest;
  }

  void groupAxes() {
    std::array<AxisMask, 2> varies{};
    for (const auto& factors : parts_.contractions) {
      for (const Side side : {kLeft, kRight})
        varies[side] |= axes_[parts_.factors[factors[side]].value];
    }
    if (parts_.finish) varies[kRight] |= axes_[parts_.factors[parts_.finish->factor].value];
    for (int axis = 0; axis < geometry_.keptRank; ++axis) {
      const bool isBatch = contains(varies[kLeft], axis) || parts_.finish;
      (!contains(varies[kRight], axis) ? sides_[kLeft]
       : isBatch                       ? batch_
                                       : sides_[kRight])
          .push_back(axis);
    }
    for (const Side side : {kLeft, kRight}) {
      const Instr* load = largestLoadOf(parts_.contractions[0][side]);
      if (!load) continue;
      const std::vector<int64_t>& strides = geometry_.indices[load->index].strides;
      std::ranges::stable_sort(sides_[side], std::greater(),
                               [&](int axis) { return std::abs(strides[axis]); });
    }
    for (int axis = geometry_.keptRank; axis < geometry_.axisCount(); ++axis)
      (axis < geometry_.rank() ? sides_[kRight] : terms_).push_back(axis);
  }

  BoundFactor locate(int factor, const Group& outer, const Group& terms) const {
    const FactorGroups groups{batch_, outer, terms};
    if (const auto& formula = parts_.factors[factor].formula) {
      if (const auto encoding = Encoding::of(*formula, nest_, geometry_, groups))
        return {PlacedLoad::of(nest_.body[formula->load], geometry_, groups), *encoding};
    }
    if (parts_.dtype == DType::I32)
      throw InternalError("a factor of bytes does not lie along its terms");
    const Instr* load = largestLoadOf(factor);
    return {load ? PlacedLoad::of(*load, geometry_, groups) : PlacedLoad{.width = width_}};
  }

  // Adds a factor to one side of a product, unless it is there, and returns its number there.
  int addFactor(Product& product, std::vector<std::pair<int, Side>>& added, int factor, Side side,
                const Group& outer, const Group& terms) const {
    const auto position = std::ranges::find(added, std::pair(factor, side)) - added.begin();
    if (position < std::ssize(added)) return static_cast<int>(position);
    added.emplace_back(factor, side);
    const BoundFactor& bound = product.factors.emplace_back(locate(factor, outer, terms));
    ProductShape::Factors& shape = product.shape.sides[side];
    const int width = bound.width * kernels_.termsPerElement;
    const Walk along = bound.isNarrow() ? Walk(product.shape.terms, width) : bound.terms;
    if (shape.count++ == 0)
      shape.outer = bound.outer, shape.terms = along, shape.width = width, shape.isNarrow = true;
    shape.isNarrow &= bound.isNarrow();
    // Packing evens out siblings that lie differently.
    int cost = shape.outer == bound.outer && shape.terms == along ? 0 : 1;
    if (bound.isNarrow()) {
      cost = kDecodingCost;
      product.shape.termUnit = kTermsOfAStep;
    } else if (const std::optional<Excerpt>& producer = parts_.factors[factor].producer) {
      for (const Instr& instr : producer->nest.body)
        cost += costOf(instr, pricesFor(product.routines->lanes));
    }
    shape.cost = std::max(shape.cost, cost);
    return static_cast<int>(position);
  }

  void bindProducer(Product& product, int position, int factor, Side side, const Group& outer,
                    const Group& terms) const {
    const std::optional<Excerpt>& producer = parts_.factors[factor].producer;
    if (!producer || product.factors[position].isNarrow()) return;
    const auto [outerStride, termStride] = product.packedStrides(side);
    const auto [outerExtent, termExtent] = product.packedExtents(side);
    product.factors[position].producer.emplace(
        parts_.kernel, *producer, geometry_,
        WindowedNest::Frame{
            {batch_, outer, terms}, {1, outerExtent, termExtent}, {0, outerStride, termStride}},
        target_);
  }

  // The accesses of `excerpt` that are contiguous along one group and vary along the other.
  int countNeighbours(const Excerpt& excerpt, const Group& along, const Group& across) const {
    return static_cast<int>(std::ranges::count_if(excerpt.indices, [&](int index) {
      const std::vector<int64_t>& strides = geometry_.indices[index].strides;
      return std::ranges::any_of(along, [&](int axis) { return strides[axis] == 1; }) &&
             std::ranges::any_of(across, [&](int axis) { return strides[axis] != 0; });
    }));
  }

  Product startProduct(const Excerpt& reader, const Group& right, const Group& terms) const {
    const Group& left = sides_[kLeft];
    return {.shape = {.batches = volumeOf(geometry_, batch_),
                      .terms = divideUp(volumeOf(geometry_, terms), kernels_.termsPerElement),
                      .sides = {{{.extent = volumeOf(geometry_, left),
                                  .neighbours = countNeighbours(reader, left, right)},
                                 {.extent = volumeOf(geometry_, right),
                                  .neighbours = countNeighbours(reader, right, left)}}},
                      .contractions = 1,
                      .width = width_},
            .storedTerms = volumeOf(geometry_, terms),
            .kernels = &kernels_,
            .routines = &routinesFor(target_.isa)};
  }

  void bindProduct(int threads) {
    Product& product = bound_.product_ = startProduct(parts_.epilogue, sides_[kRight], terms_);
    std::vector<std::pair<int, Side>> added;
    for (const auto& [left, right] : parts_.contractions) {
      product.contractions.push_back(
          {addFactor(product, added, left, kLeft, sides_[kLeft], terms_),
           addFactor(product, added, right, kRight, sides_[kRight], terms_)});
    }
    product.shape.contractions = static_cast<int>(product.contractions.size());
    product.shape.rowLength = geometry_.rowLength();
    product.shape.staysInTask = parts_.finish.has_value();
    product.shape.skipsElements = !parts_.bounds.empty();
    product.blocking = chooseBlocking(product.shape, *product.kernels, threads);
    for (int i = 0; i < std::ssize(added); ++i)
      bindProducer(product, i, added[i].first, added[i].second, sides_[added[i].second], terms_);
  }

  // Its left factor is the first tile, its right side the term axes, and its terms the row.
  void bindFinish(const Dissection::Finish& finish) {
    Product product = startProduct(finish.excerpt, terms_, sides_[kRight]);
    ProductShape& shape = product.shape;
    const auto walksOf = [&](const Triple& strides) {
      return std::pair(Walk(shape.sides[kLeft].extent, strides[1] * width_),
                       Walk(shape.terms, strides[2] * width_));
    };
    const auto [outer, terms] = walksOf(bound_.tileStrides_);
    product.factors.push_back({{parts_.firstTile, 0, width_, {1, 0}, outer, terms}});

    ProductShape::Factors& weights = shape.sides[kLeft];
    weights.extent = std::min(weights.extent, kTypicalRows);
    std::tie(weights.outer, weights.terms) =
        walksOf(bound_.product_.tileStrides(weights.extent, shape.terms));
    weights.count = 1;
    weights.width = width_;
    shape.batches = 1;
    shape.staysInTask = true;
    std::vector<std::pair<int, Side>> added{{-1, kLeft}};
    product.contractions = {
        {0, addFactor(product, added, finish.factor, kRight, terms_, sides_[kRight])}};
    product.blocking = chooseBlocking(shape, *product.kernels, 1);
    bindProducer(product, 1, finish.factor, kRight, terms_, sides_[kRight]);

    const auto& [left, right] = product.blocking.division;
    const Triple strides = product.tileStrides(left.largest(), right.largest());
    WindowedNest nest(parts_.kernel, finish.excerpt, geometry_,
                      {{batch_, sides_[kLeft], terms_},
                       {1, left.largest(), right.largest()},
                       {0, strides[1], strides[2]}},
                      target_);
    bound_.finish_.emplace(Finish{std::move(product), strides, std::move(nest)});
  }

  void bindBounds(int64_t rows) {
    for (const Excerpt& excerpt : parts_.bounds) {
      bound_.bounds_.emplace_back(
          parts_.kernel, excerpt, geometry_,
          WindowedNest::Frame{{batch_, sides_[kLeft], {}}, {1, rows, 1}, {0, 1, 0}}, target_);
    }
    // Whole panels, and whole groups of a reduction, so that leaving keys out changes no bit.
    // A narrow format is entered at the start of a step.
    const int64_t group =
        std::lcm(vec::kFoldVectors * bound_.product_.routines->lanes, kTermsOfAStep);
    bound_.boundsUnit_ =
        bound_.blocking().laneSide == kRight ? std::lcm(group, bound_.blocking().panel) : group;
  }

  void mapScratch() {
    int64_t lanes = 0, rows = 0, walker = bound_.epilogue_->scratchBytes(), finalTile = 0;
    int64_t terms = 0, outer = 0;
    const auto makeRoomFor = [&](const Product& product) {
      lanes = std::max(lanes, product.packedBytes(product.blocking.laneSide));
      rows = std::max(rows, product.packedBytes(product.blocking.rowSide()));
      terms = std::max(terms, product.packedExtents(kLeft)[1]);
      outer = std::max({outer, product.packedExtents(kLeft)[0], product.packedExtents(kRight)[0]});
      for (const BoundFactor& factor : product.factors)
        walker = std::max(walker, factor.producer ? factor.producer->scratchBytes() : 0);
    };
    makeRoomFor(bound_.product_);
    if (const std::optional<Finish>& finish = bound_.finish_) {
      makeRoomFor(finish->product);
      walker = std::max(walker, finish->nest.scratchBytes());
      finalTile = finish->tileStrides[0] * width_;
    }
    for (const WindowedNest& nest : bound_.bounds_) walker = std::max(walker, nest.scratchBytes());
    const int64_t contractions = bound_.product_.shape.contractions;
    // First come the addresses of the buffers, then those of the tiles' first results.
    ScratchCursor cursor;
    cursor.take((std::ssize(parts_.kernel.buffers) + contractions) * int64_t{sizeof(void*)});
    bound_.scratch_ = {
        .tiles = cursor.take(bound_.blocking().shares ? 0 : contractions * bound_.tileBytes_),
        .finalTile = cursor.take(finalTile),
        .lanes = cursor.take(lanes),
        .rows = cursor.take(rows),
        .termOffsets = cursor.take(terms * int64_t{sizeof(int64_t)}),
        .outerOffsets = cursor.take(outer * int64_t{sizeof(int64_t)}),
        .walker = cursor.take(walker),
        .bytes = cursor.end};
  }

  BoundContraction& bound_;
  const Dissection& parts_;
  const LoopNest& nest_;
  const Geometry& geometry_;
  Target target_;
  const MicroKernels& kernels_;
  int width_;
  std::vector<AxisMask> axes_;
  Group batch_, terms_;
  // The reduced axes come last on the right.
  std::array<Group, 2> sides_;
};

BoundContraction::BoundContraction(std::shared_ptr<const Dissection> dissection,
                                   const LoopNest& nest, const Geometry& geometry, Target target,
                                   const Products& products, int threads)
    : dissection_(std::move(dissection)) {
  Binder(*this, nest, geometry, target, products).bind(threads);
}

}  // namespace gk::cpu
