#pragma once

#include <string>
#include <vector>

#include "loops/cost.h"
#include "loops/kernel.h"

// How one call walks a loop nest.
//
// The axes are cut into tiles. A tile of the kept axes is a *block* of rows and a tile of the
// reduced axes is a *strip*. Threads share out the blocks, and each block goes through all the
// nest's sweeps while it is in cache. Where blocks are few, the threads share *parts* instead: runs
// of strips with partial results of their own.
//
// Strips, parts and groups follow from the sizes alone, so no bit depends on the thread count.
namespace gk::cpu {

enum class Orientation : uint8_t {
  Pointwise,  // no reduced axes
  Inner,      // lanes along the last reduced axis
  Outer,      // lanes along the last kept axis
};

// How an index moves along an axis.
enum class Stride : uint8_t { Zero, Unit, Other };

// All of a schedule that generated code depends on.
struct Pattern {
  std::string key() const;

  Orientation orientation = Orientation::Pointwise;
  // By instruction. A pointwise nest borrows the outer orientation to hoist what its rows share.
  std::vector<bool> perElement;
  // By index: along the last kept axis, and along the last reduced one.
  std::vector<Stride> keptStrides, reducedStrides;
  // Every index that is used as a value fits an i32.
  bool narrowIndices = false;
  // A block is small enough to keep costly values from one sweep for the next.
  bool keepsValues = false;
  // The operands exceed the last cache, so fetching the lines that results overwrite is wasted.
  bool streams = false;
  // Some operand lies along the rows of a tile, not its columns.
  bool transposes = false;
};

// The two axes that a loop's tiles span.
struct Plane {
  int rowAxis, columnAxis;
};

struct Schedule {
  // The last two axes of either group.
  Plane keptPlane() const { return {geometry.keptRank - 2, geometry.keptRank - 1}; }
  Plane reducedPlane() const { return {geometry.rank() - 2, geometry.rank() - 1}; }
  int64_t blockRows() const { return tile[geometry.keptRank - 1]; }
  std::string describe() const;

  Pattern pattern;
  // Reordered, and padded to two axes or more in either group.
  Geometry geometry;
  // The extent of a tile along each axis.
  std::vector<int64_t> tile;
  // Of the sweeps over elements.
  Plane elementPlane{};
  int64_t blocks = 0;
  int64_t strips = 0;
  int64_t parts = 1;
  // Runs of blocks that one task takes. With a StoreSum, each has partial sums of its own.
  int64_t groups = 0;
  bool split = false;
  // An estimate for the whole nest, on one core.
  int64_t cycles = 0;
};

// In vector instructions.
inline constexpr int kAccessCost = 2;
constexpr Prices pricesFor(int lanes) { return {.access = kAccessCost, .serialLanes = lanes}; }

// Less work than this is done sooner than another thread wakes.
inline constexpr int64_t kCyclesPerThread = 24'000;

// Whether every index that is used as a value fits an i32.
bool hasNarrowIndices(const LoopNest& nest, const Geometry& geometry);

Schedule chooseSchedule(const Kernel& kernel, const LoopNest& nest, Geometry geometry, int lanes,
                        int threads);

}  // namespace gk::cpu
