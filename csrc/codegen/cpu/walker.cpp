#include "codegen/cpu/walker.h"

#include <algorithm>
#include <numeric>

namespace gk::cpu {

using Place = Stream::Place;
using Transfer = Stream::Transfer;

namespace {

// Then one dense row serves the whole tile.
bool repeatsRow(const BoundStream& bound) {
  return bound.rowStep == 0 && bound.stream.transfer != Transfer::Staged;
}

}  // namespace

Walker::Walker(const BoundNest& nest, std::span<void* const> buffers, std::byte* scratch)
    : nest_(nest),
      buffers_(buffers),
      scratch_(scratch),
      tileNumbers_(reinterpret_cast<int64_t*>(scratch_ + nest.scratch.tileNumbers)),
      extents_(reinterpret_cast<int64_t*>(scratch_ + nest.scratch.extents)),
      firsts_(reinterpret_cast<int64_t*>(scratch_ + nest.scratch.box)),
      counts_(firsts_ + nest.schedule.geometry.rank()),
      strips_(nest.schedule.strips) {
  std::fill(firsts_, counts_, 0);
  std::ranges::copy(nest.schedule.geometry.extents, counts_);
  std::fill_n(tileNumbers_, nest.moving.size(), 0);
  std::ranges::copy(nest.schedule.tile, extents_);
  relocate(Place::Row, scratch_ + nest.scratch.rows);
  relocate(Place::Kept, scratch_ + nest.scratch.kept);
  // A lone part accumulates straight into the totals.
  relocate(Place::Partial,
           nest.schedule.parts == 1 ? at(Place::Row) : scratch_ + nest.scratch.partials);
}

Walker::~Walker() {
  if (nest_.schedule.pattern.streams) std::atomic_thread_fence(std::memory_order_seq_cst);
}

void Walker::runBlock() {
  const int64_t parts = nest_.schedule.parts;
  for (const BoundSweep& sweep : nest_.sweeps) {
    if (sweep.sweep->over == Sweep::Over::Rows) {
      runTile(sweep);
    } else if (parts == 1) {
      runPart(sweep, 0);
    } else {
      resetTotals(sweep);
      for (int64_t part = 0; part < parts; ++part) {
        runPart(sweep, part);
        mergePart(sweep);
      }
    }
  }
}

void Walker::runBox() {
  const Geometry& geometry = nest_.schedule.geometry;
  auto* shift = reinterpret_cast<int64_t*>(scratch_ + nest_.scratch.shifts);
  shifts_ = shift;
  for (const Index& index : geometry.indices)
    *shift++ = std::inner_product(firsts_, counts_, index.strides.begin(), int64_t{0});
  for (int axis = 0; axis < geometry.rank(); ++axis)
    extents_[axis] = std::min(nest_.schedule.tile[axis], counts_[axis]);
  strips_ = tilesAlong(nest_.movingKept, static_cast<int>(nest_.moving.size()));
  for (int64_t block = 0, blocks = tilesAlong(0, nest_.movingKept); block < blocks; ++block) {
    moveToBlock(block);
    runBlock();
  }
}

void Walker::runTile(const BoundSweep& sweep) {
  vec::Tile tile{extents_[sweep.plane.rowAxis], extents_[sweep.plane.columnAxis],
                 reinterpret_cast<vec::Cursor*>(scratch_ + nest_.scratch.cursors)};
  for (size_t i = 0; i < sweep.streams.size(); ++i) {
    const BoundStream& bound = sweep.streams[i];
    if (bound.stream.transfer == Transfer::None) {
      tile.cursors[i] = {addressOf(sweep, i), bound.rowStep};
      continue;
    }
    tile.cursors[i] = {reinterpret_cast<intptr_t>(scratch_ + bound.denseAt),
                       repeatsRow(bound) ? 0 : sweep.densePitch * bound.stream.width};
    if (bound.stream.transfer == Transfer::In) transfer(sweep, i, tile);
  }
  for (const auto& [sums, firstTap, taps, repeatsWeights] : sweep.sweep->stencils) {
    nest_.products->stencil({tile.cursors + firstTap, taps, repeatsWeights, tile.cursors[sums],
                             tile.rows, tile.columns});
  }
  sweep.loop->run(tile, scratch_ + nest_.scratch.loop);
  for (size_t i = 0; i < sweep.streams.size(); ++i) {
    if (sweep.streams[i].stream.transfer == Transfer::Out) transfer(sweep, i, tile);
  }
  if (sweep.scatter) scatter(sweep, tile);
  if (tile.fault != 0) fault_ = static_cast<Fault>(tile.fault);
}

void Walker::runPart(const BoundSweep& sweep, int64_t part) {
  const Schedule& schedule = nest_.schedule;
  reset(sweep, Place::Partial);
  const bool whole = schedule.parts == 1;
  const int64_t end = whole ? strips_ : strips_ * (part + 1) / schedule.parts;
  for (int64_t strip = whole ? 0 : strips_ * part / schedule.parts; strip < end; ++strip) {
    moveTo(nest_.movingKept, static_cast<int>(nest_.moving.size()), strip);
    runTile(sweep);
  }
}

void Walker::mergePart(const BoundSweep& sweep) {
  for (size_t i = 0; i < sweep.merges.size(); ++i) {
    const int64_t offset = sweep.sweep->accumulators[i].slot * nest_.rowPitch;
    sweep.merges[i]({.inputs = {at(Place::Partial) + offset},
                     .memory = at(Place::Row) + offset,
                     .errors = at(Place::Row) + offset + nest_.rowPitch,
                     .count = nest_.schedule.blockRows()});
  }
}

void Walker::finishSums(int64_t strip) {
  const BoundSweep& sweep = nest_.sumSweep;
  moveTo(nest_.movingKept, static_cast<int>(nest_.moving.size()), strip);
  for (size_t i = 0; i < sweep.streams.size(); ++i) {
    const BoundStream& bound = sweep.streams[i];
    if (bound.stream.place != Place::Sum) continue;
    for (int64_t row = 0; row < extents_[sweep.plane.rowAxis]; ++row) {
      auto* total = reinterpret_cast<std::byte*>(addressOf(sweep, i) + row * bound.rowStep);
      for (int64_t group = 1; group < nest_.schedule.groups; ++group) {
        sweep.merges[bound.stream.slot]({.inputs = {total + group * nest_.sumBytes()},
                                         .memory = total,
                                         .errors = total + nest_.sumPitch,
                                         .count = extents_[sweep.plane.columnAxis]});
      }
    }
  }
  runTile(sweep);
}

int64_t Walker::tilesAlong(int moving) const {
  const auto [axis, tiles] = nest_.moving[moving];
  return shifts_ ? divideUp(counts_[axis], nest_.schedule.tile[axis]) : tiles;
}

int64_t Walker::tilesAlong(int firstMoving, int endMoving) const {
  int64_t tiles = 1;
  for (int i = firstMoving; i < endMoving; ++i) tiles *= tilesAlong(i);
  return tiles;
}

void Walker::moveTo(int firstMoving, int endMoving, int64_t position) {
  const Schedule& schedule = nest_.schedule;
  for (int i = endMoving - 1; i >= firstMoving; --i) {
    const int axis = nest_.moving[i].axis;
    const int64_t tiles = i == firstMoving ? 0 : tilesAlong(i);
    const int64_t rest = i == firstMoving ? 0 : position / tiles;
    tileNumbers_[i] = position - rest * tiles;
    extents_[axis] =
        std::min(schedule.tile[axis], counts_[axis] - tileNumbers_[i] * schedule.tile[axis]);
    position = rest;
  }
}

void Walker::reset(const BoundSweep& sweep, Place place) {
  for (const Accumulator& accumulator : sweep.sweep->accumulators) {
    nest_.routines->fill(at(place) + accumulator.slot * nest_.rowPitch, byteWidth(accumulator.type),
                         identityBits(accumulator.combiner, accumulator.type),
                         roundUp(nest_.schedule.blockRows(), kRowAlignment));
  }
}

intptr_t Walker::addressOf(const BoundSweep& sweep, size_t stream) const {
  const BoundStream& bound = sweep.streams[stream];
  const Place place = bound.stream.place;
  intptr_t address =
      reinterpret_cast<intptr_t>(place == Place::Buffer ? buffers_[bound.stream.slot] : at(place)) +
      bound.offset;
  if (shifts_ && (place == Place::Buffer || place == Place::Index))
    address += shifts_[bound.stream.index] * bound.stream.width;
  const size_t axes = nest_.moving.size();
  for (size_t i = 0; i < axes; ++i) address += sweep.moves[stream * axes + i] * tileNumbers_[i];
  return address;
}

void Walker::transfer(const BoundSweep& sweep, size_t stream, const vec::Tile& tile) const {
  const BoundStream& bound = sweep.streams[stream];
  const int width = bound.stream.width;
  const Strided memory{reinterpret_cast<char*>(addressOf(sweep, stream)), bound.rowStep,
                       bound.columnStep};
  const Strided dense{reinterpret_cast<char*>(scratch_ + bound.denseAt), sweep.densePitch * width,
                      width};
  const bool in = bound.stream.transfer == Transfer::In;
  nest_.routines->copy(in ? dense : memory, in ? memory : dense, width,
                       repeatsRow(bound) ? 1 : tile.rows, tile.columns);
}

void Walker::scatter(const BoundSweep& sweep, const vec::Tile& tile) const {
  const Scatter& staged = *sweep.sweep->scatter;
  const BoundStream& values = sweep.streams[staged.values];
  sweep.scatter(
      {.to = {reinterpret_cast<char*>(addressOf(sweep, staged.values)), values.rowStep,
              values.columnStep},
       .values = scratch_ + values.denseAt,
       .offsets = reinterpret_cast<int64_t*>(scratch_ + sweep.streams[staged.offsets].denseAt),
       .pitch = sweep.densePitch,
       .rows = tile.rows,
       .columns = tile.columns,
       .wholeRows = staged.wholeRows});
}

}  // namespace gk::cpu
