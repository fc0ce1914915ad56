#pragma once

#include <compare>

#include "codegen/cuda/device.h"
#include "codegen/cuda/sweeps.h"
#include "codegen/cuda/traffic.h"

// How threads cover a nest.
//
// A row is cut into chunks of `width` elements, and into parts of whole chunks. A team of `lanes`
// threads takes one part of `height` neighbouring rows, and deals its chunks out in turn. Every
// schedule is a case of this: a pointwise kernel is one row in many parts, an outer reduction has
// tall interleaved teams, and a transpose turns height-by-width tiles around in registers.
namespace gk::cuda {

struct Tiling {
  int teamsPerBlock() const { return threads / lanes; }
  auto operator<=>(const Tiling&) const = default;

  int threads = 128;
  int lanes = 1;
  // The distance between the threads of a team. Those in between take neighbouring rows.
  int interleave = 1;
  int height = 1;
  int width = 1;
  // The chunks that a thread loads at once. Unless `looped`, they are all that it has.
  int batch = 1;
  bool looped = false;
  // Chunks start at aligned addresses, and the elements before and after them are taken singly.
  bool peeled = false;
  Holding holding = Holding::Registers;
};

// A tiling, and what it comes to at one call's sizes.
struct Choice {
  Tiling tiling;
  int64_t parts = 1;
  int64_t chunksPerPart = 0;
  // The index that a peeled row aligns.
  int phase = -1;
  // If not zero, this many blocks share all the rows.
  int64_t blocks = 0;
  // With rows in shared memory, how many the GPU works on at once.
  int64_t residentTeams = 0;
};

// Departures from the heuristics, in powers of two, for max-autotune to try.
struct Tuning {
  int batch = 0;
  int threads = 0;
  int parts = 0;
};

struct TilingContext {
  DeviceInfo device;
  Tuning tuning;
  // The smallest block. Nests share a launch if their blocks are of one size.
  int threads = 128;
  // The launches that cutting rows into parts would add; zero if it cannot be done.
  int splitLaunches = 0;
  // The elements of all the kernel's nests.
  int64_t elements = 0;
};

// `geometry` has only kept axes, and is rearranged into rows and elements.
Choice tilePointwise(const Traffic& traffic, Geometry& geometry, const TilingContext& context);
// The same with no regard for speed.
Choice tileFlat(Geometry& geometry);

Choice tileRows(const Routine& routine, const Traffic& traffic, const Geometry& geometry,
                const TilingContext& context);

}  // namespace gk::cuda
