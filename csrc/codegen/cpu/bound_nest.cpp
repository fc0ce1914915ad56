#include "codegen/cpu/bound_nest.h"

#include <algorithm>
#include <utility>

namespace gk::cpu {
namespace {

using Place = Stream::Place;

constexpr int64_t kWidest = 8;
constexpr int64_t kLookaheadBytes = 4096;

Routine mergeOf(const Accumulator& accumulator, const Routines& routines) {
  return routines.find({.code = vec::Code::Accumulate,
                        .type = accumulator.type,
                        .combiner = accumulator.combiner,
                        .compensated = accumulator.compensated});
}

class Binder {
 public:
  explicit Binder(BoundNest& nest)
      : nest_(nest),
        schedule_(nest.schedule),
        geometry_(nest.schedule.geometry),
        strides_(geometry_.rank()) {}

  // Dense tiles go from `denseStart` on. Sweeps run one at a time, so they all start there.
  BoundSweep bind(const Sweep& sweep, const Loop& loop, int64_t denseStart) {
    BoundSweep bound{.sweep = &sweep, .loop = &loop, .plane = planeOf(sweep.over)};
    bound.densePitch = roundUp(schedule_.tile[bound.plane.columnAxis], kRowAlignment);
    bound.streams.reserve(sweep.streams.size());
    bound.moves.reserve(sweep.streams.size() * nest_.moving.size());
    int64_t denseAt = denseStart;
    for (const Stream& stream : sweep.streams) {
      int64_t offset = locate(stream, bound.plane);
      offset += lookaheadOf(stream, bound.plane);
      bound.streams.push_back({stream, offset, strides_[bound.plane.rowAxis],
                               strides_[bound.plane.columnAxis], denseAt});
      BoundStream& added = bound.streams.back();
      // A transposed operand's next tile is fetched the way that it lies in memory.
      if (stream.lookahead == Stream::Lookahead::NextTile && added.rowStep == stream.width)
        std::swap(added.rowStep, added.columnStep);
      if (stream.transfer != Stream::Transfer::None)
        denseAt += roundUp(schedule_.tile[bound.plane.rowAxis] * bound.densePitch * stream.width,
                           kCacheLine);
      // Scratch holds the current block only.
      const bool followsBlocks = stream.place == Place::Buffer || stream.place == Place::Index;
      for (const auto& [axis, tiles] : nest_.moving) {
        bound.moves.push_back(followsBlocks || axis >= geometry_.keptRank
                                  ? strides_[axis] * schedule_.tile[axis]
                                  : 0);
      }
    }
    nest_.scratch.bytes = std::max(nest_.scratch.bytes, denseAt);
    for (const Accumulator& accumulator :
         sweep.over == Sweep::Over::Sums ? nest_.code->sweeps.sums : sweep.accumulators) {
      bound.merges.push_back(mergeOf(accumulator, *nest_.routines));
    }
    if (sweep.scatter) bound.scatter = nest_.routines->findScatter(sweep.scatter->access);
    return bound;
  }

 private:
  Plane planeOf(Sweep::Over over) const {
    if (over == Sweep::Over::Elements) return schedule_.elementPlane;
    return over == Sweep::Over::Rows ? schedule_.keptPlane() : schedule_.reducedPlane();
  }

  // Sets strides_ and returns the offset.
  int64_t locate(const Stream& stream, Plane plane) {
    std::ranges::fill(strides_, 0);
    int64_t& rowStride = strides_[geometry_.keptRank - 1];
    switch (stream.place) {
      case Place::Buffer:
      case Place::Index: {
        const Index& index = geometry_.indices[stream.index];
        std::ranges::transform(index.strides, strides_.begin(),
                               [&](int64_t stride) { return stride * stream.width; });
        return index.offset * stream.width;
      }
      case Place::ColumnStride:
        return geometry_.indices[stream.index].strides[plane.columnAxis];
      case Place::Row:
      case Place::Partial:
        rowStride = stream.width;
        return stream.slot * nest_.rowPitch;
      case Place::Kept:
        if (schedule_.pattern.orientation == Orientation::Inner) {
          rowStride = roundUp(geometry_.rowLength(), kRowAlignment) * stream.width;
          packElements(stream.width);
        } else {
          rowStride = stream.width;
          packElements(roundUp(schedule_.blockRows(), kRowAlignment) * stream.width);
        }
        return stream.slot * nest_.keptPitch;
      default:
        packElements(stream.width);
        return stream.slot * nest_.sumPitch;
    }
  }

  int64_t lookaheadOf(const Stream& stream, Plane plane) const {
    if (stream.lookahead == Stream::Lookahead::NextTile)
      return strides_[plane.columnAxis] * schedule_.tile[plane.columnAxis];
    if (stream.lookahead == Stream::Lookahead::NextBlock && nest_.movingKept > 0) {
      const int axis = nest_.moving[nest_.movingKept - 1].axis;
      return strides_[axis] * schedule_.tile[axis];
    }
    if (stream.lookahead != Stream::Lookahead::Near) return 0;
    // What follows a short row in memory may be nothing that the tile needs.
    const int64_t rowBytes = schedule_.tile[plane.columnAxis] * stream.width;
    const bool inRows = schedule_.tile[plane.rowAxis] > 1 && rowBytes < kLookaheadBytes;
    return inRows ? divideUp(kLookaheadBytes, rowBytes) * strides_[plane.rowAxis] : kLookaheadBytes;
  }

  // Lays a row's elements out in order, `sweep` bytes apart.
  void packElements(int64_t sweep) {
    for (int axis = geometry_.rank() - 1; axis >= geometry_.keptRank; --axis) {
      strides_[axis] = std::exchange(sweep, sweep * geometry_.extents[axis]);
    }
  }

  BoundNest& nest_;
  const Schedule& schedule_;
  const Geometry& geometry_;
  std::vector<int64_t> strides_;
};

int64_t keptPoints(const Schedule& schedule) {
  const int64_t length = schedule.geometry.rowLength();
  if (schedule.pattern.orientation == Orientation::Inner)
    return schedule.blockRows() * roundUp(length, kRowAlignment);
  return roundUp(schedule.blockRows(), kRowAlignment) * length;
}

BoundNest::ScratchMap mapScratch(const BoundNest& nest) {
  int64_t streams = 0;
  int64_t loopBytes = 0;
  for (const Sweep& sweep : nest.code->sweeps.list)
    streams = std::max(streams, std::ssize(sweep.streams));
  for (const auto& loop : nest.code->loops) loopBytes = std::max(loopBytes, loop->scratchBytes());
  ScratchCursor cursor;
  return {.tileNumbers = cursor.take(std::ssize(nest.moving) * kWidest),
          .extents = cursor.take(nest.schedule.geometry.rank() * kWidest),
          .box = cursor.take(2 * nest.schedule.geometry.rank() * kWidest),
          .shifts = cursor.take(std::ssize(nest.schedule.geometry.indices) * kWidest),
          .cursors = cursor.take(streams * int64_t{sizeof(vec::Cursor)}),
          .rows = cursor.take(nest.rowBytes()),
          .partials = cursor.take(nest.partialBytes()),
          .kept = cursor.take(nest.code->sweeps.keptSlots * nest.keptPitch),
          .loop = cursor.take(loopBytes),
          .bytes = cursor.end};
}

}  // namespace

BoundNest::BoundNest(Schedule chosen, std::shared_ptr<const NestCode> nestCode, Isa isa)
    : schedule(std::move(chosen)),
      code(std::move(nestCode)),
      routines(&routinesFor(isa)),
      products(&productsFor(isa)),
      rowPitch(roundUp(schedule.blockRows(), kRowAlignment) * kWidest),
      // The extra line keeps the slots in different cache sets.
      keptPitch(keptPoints(schedule) * kWidest + kCacheLine),
      sumPitch(roundUp(schedule.geometry.rowLength(), kRowAlignment) * kWidest) {
  const Geometry& geometry = schedule.geometry;
  for (int axis = 0; axis < geometry.rank(); ++axis) {
    const int64_t tiles = divideUp(geometry.extents[axis], schedule.tile[axis]);
    if (tiles <= 1) continue;
    moving.push_back({axis, tiles});
    if (axis < geometry.keptRank) ++movingKept;
  }
  scratch = mapScratch(*this);
  const int64_t denseStart = scratch.bytes;
  Binder binder(*this);
  for (size_t i = 0; i < code->loops.size(); ++i) {
    const Sweep& sweep = code->sweeps.list[i];
    (sweep.over == Sweep::Over::Sums ? sumSweep : sweeps.emplace_back()) =
        binder.bind(sweep, *code->loops[i], denseStart);
  }
}

}  // namespace gk::cpu
