#pragma once

#include <string>
#include <vector>

#include "codegen/cuda/tiling.h"

namespace gk::cuda {

// A routine at one call's sizes. The parts of a row are one more kept axis of its geometry.
struct Piece {
  int64_t teams() const { return geometry.rows() / tiling.height; }
  int64_t blocks() const {
    return sharingBlocks > 0 ? sharingBlocks : divideUp(teams(), tiling.teamsPerBlock());
  }

  const Routine* routine;
  Geometry geometry;
  Tiling tiling;
  int64_t chunksPerPart;
  // If not zero, this many blocks share all the rows.
  int64_t sharingBlocks;
  // See Choice.
  int64_t residentTeams;
  // By instruction: a load that is cheap to repeat.
  std::vector<bool> cached;
};

// The launches of one nest, in order.
struct NestPlan {
  // The elements of workspace that `operand` needs.
  int64_t lengthOf(const Operand& operand, const LoopNest& nest) const;

  std::vector<Piece> pieces;
  int64_t rows = 0;
  int64_t partials = 0;
  int64_t teamSums = 0;
  // For reports.
  std::string description;
};

// A `generic` plan combines values in the same order as the ordinary one, with geometries of the
// routines' full ranks and one row to a team.
NestPlan planNest(const Routines& routines, Geometry geometry, TilingContext context, bool generic);

}  // namespace gk::cuda
