#include "codegen/cuda/pieces.h"

#include <algorithm>

#include "support/text.h"

namespace gk::cuda {
namespace {

using Scope = Routine::Scope;

void insertAxis(Geometry& geometry, int axis, int64_t extent, bool kept) {
  geometry.extents.insert(geometry.extents.begin() + axis, extent);
  for (Index& index : geometry.indices) index.strides.insert(index.strides.begin() + axis, 0);
  if (kept) ++geometry.keptRank;
}

// Takes the axes from `first` up to `end` away.
void eraseAxes(Geometry& geometry, int first, int end) {
  const auto erase = [&](auto& numbers) {
    numbers.erase(numbers.begin() + first, numbers.begin() + end);
  };
  erase(geometry.extents);
  for (Index& index : geometry.indices) erase(index.strides);
}

// Makes index `number` count the points of the first `rank` axes.
void countPoints(Geometry& geometry, int number, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    geometry.indices[number].strides[axis] = geometry.volume(axis + 1, rank);
  }
}

Geometry withExtraIndices(Geometry geometry) {
  const Index zero{0, std::vector<int64_t>(geometry.rank())};
  geometry.indices.insert(geometry.indices.begin(), kExtraIndices, zero);
  countPoints(geometry, kRowNumber, geometry.keptRank);
  countPoints(geometry, kElementNumber, geometry.rank());
  return geometry;
}

// Neighbouring teams should touch neighbouring memory: the next part, or the next rows.
int partAxisOf(const Geometry& geometry, const Tiling& tiling) {
  const bool acrossRows = tiling.interleave > 1 || tiling.height > 1;
  return geometry.keptRank - (acrossRows ? 1 : 0);
}

Geometry eachPart(Geometry geometry, const Choice& choice, bool atomic) {
  const int axis = partAxisOf(geometry, choice.tiling);
  insertAxis(geometry, axis, choice.parts, true);
  auto& indices = geometry.indices;
  indices[kFirstChunk].strides[axis] = choice.chunksPerPart;
  countPoints(geometry, kPartial, geometry.keptRank);
  if (atomic) indices[kPartial] = indices[kRowNumber];
  indices[kPreviousPartial] = {-indices[kPartial].strides[axis], indices[kPartial].strides};
  indices[kPreviousPart].offset = -1;
  indices[kPreviousPart].strides[axis] = 1;
  return geometry;
}

Geometry acrossParts(const Geometry& whole, const Choice& choice, bool atomic) {
  const int axis = partAxisOf(whole, choice.tiling);
  Geometry geometry = eachPart(whole, choice, atomic);
  const int64_t stride = geometry.indices[kPartial].strides[axis];
  eraseAxes(geometry, geometry.keptRank, geometry.rank());
  eraseAxes(geometry, axis, axis + 1);
  --geometry.keptRank;
  if (!atomic) {
    insertAxis(geometry, geometry.rank(), choice.parts, false);
    geometry.indices[kPartial].strides.back() = stride;
  }
  std::ranges::fill(geometry.indices[kFirstChunk].strides, 0);
  return geometry;
}

Geometry acrossTeams(Geometry geometry, int64_t teams) {
  const int64_t length = geometry.rowLength();
  eraseAxes(geometry, 0, geometry.keptRank);
  geometry.keptRank = geometry.rank();
  insertAxis(geometry, geometry.rank(), teams, false);
  geometry.indices[kElementNumber].strides.back() = length;
  return geometry;
}

std::string describe(const Routine& routine, const Choice& choice) {
  const Tiling& tiling = choice.tiling;
  const bool outer = tiling.interleave > 1 || tiling.height > 1;
  std::string kind = tiling.holding == Holding::Registers      ? "rows in registers"
                     : tiling.holding == Holding::SharedMemory ? "rows in shared memory"
                                                               : "looped rows";
  if (outer) kind = "interleaved " + kind;
  if (routine.scope == Scope::Pointwise) {
    kind = outer ? "transpose" : "pointwise";
  } else if (choice.parts > 1) {
    kind += str(" in ", choice.parts, " parts");
  }
  return str(kind, tiling.peeled ? ", peeled" : "",
             std::ranges::any_of(routine.body, isOnlineSum) ? ", online" : "",
             routine.has(Instr::Kind::Scatter) ? ", scattered" : "",
             routine.has(Instr::Kind::StoreSum) ? ", column sums" : "", ": ", tiling.threads,
             " threads, ", tiling.lanes, " to a row, ", tiling.batch, " tiles of ", tiling.height,
             "x", tiling.width);
}

class NestPlanner {
 public:
  NestPlanner(const Routines& routines, const TilingContext& context, bool generic)
      : routines_(routines), context_(context), generic_(generic) {}

  NestPlan planPointwise(Geometry geometry) {
    const Traffic traffic(routines_.whole, geometry);
    const Choice choice =
        generic_ ? tileFlat(geometry) : tilePointwise(traffic, geometry, context_);
    plan_.description = describe(routines_.whole, choice);
    add(routines_.whole, eachPart(std::move(geometry), choice, false), choice, traffic);
    return std::move(plan_);
  }

  NestPlan planRows(const Geometry& geometry) {
    TilingContext context = context_;
    context.splitLaunches = std::max(static_cast<int>(routines_.split.size()) - 1, 0);
    const auto tile = [&](const Routine& routine) {
      return tileRows(routine, Traffic(routine, geometry), geometry, context);
    };
    // A row in registers is swept twice for less than an online sum costs.
    const bool online = routines_.online && tile(routines_.whole).tiling.looped;
    const Routine& whole = online ? *routines_.online : routines_.whole;
    const Choice choice = tile(whole);
    plan_.description = describe(whole, choice);
    plan_.rows = geometry.rows();
    plan_.partials = plan_.rows * (routines_.atomic ? 1 : choice.parts);
    int64_t teams = plan_.rows;
    if (choice.parts == 1) {
      add(whole, geometry, choice, Traffic(whole, geometry));
      teams = std::min(teams, choice.blocks * choice.tiling.teamsPerBlock());
    } else {
      for (const Routine& routine : routines_.split) addSplit(routine, geometry, choice);
    }
    plan_.teamSums = teams * geometry.rowLength();
    if (routines_.acrossTeams && plan_.teamSums > 0) {
      addUnsplit(*routines_.acrossTeams, acrossTeams(geometry, teams));
    }
    return std::move(plan_);
  }

 private:
  void addSplit(const Routine& routine, const Geometry& whole, const Choice& choice) {
    if (routine.scope == Scope::EachPart) {
      add(routine, eachPart(whole, choice, routines_.atomic), choice, Traffic(routine, whole));
    } else {
      addUnsplit(routine, acrossParts(whole, choice, routines_.atomic));
    }
  }

  void addUnsplit(const Routine& routine, const Geometry& geometry) {
    const Traffic traffic(routine, geometry);
    add(routine, geometry, tileRows(routine, traffic, geometry, context_), traffic);
  }

  void add(const Routine& routine, Geometry geometry, const Choice& choice,
           const Traffic& traffic) {
    if (choice.phase >= 0) {
      geometry.indices[kPhase] = geometry.indices[choice.phase];
      geometry.indices[kPhase].strides.back() = 0;
    }
    Piece piece{&routine,      std::move(geometry),  choice.tiling, choice.chunksPerPart,
                choice.blocks, choice.residentTeams, traffic.cached};
    // With one chunk to a thread there are registers enough to start every load at once.
    if (!piece.tiling.looped && piece.tiling.batch == 1)
      piece.cached.assign(piece.cached.size(), false);
    if (generic_) generalize(piece);
    plan_.pieces.push_back(std::move(piece));
  }

  static void generalize(Piece& piece) {
    Geometry& geometry = piece.geometry;
    while (geometry.keptRank < piece.routine->keptRank) insertAxis(geometry, 0, 1, true);
    while (geometry.rank() - geometry.keptRank < piece.routine->reducedRank) {
      insertAxis(geometry, geometry.keptRank, 1, false);
    }
    piece.tiling.height = 1;
  }

  const Routines& routines_;
  const TilingContext& context_;
  bool generic_;
  NestPlan plan_;
};

}  // namespace

int64_t NestPlan::lengthOf(const Operand& operand, const LoopNest& nest) const {
  const Instr::Kind kind = nest.body[operand.id].kind;
  if (kind == Instr::Kind::StoreSum) return teamSums;
  return kind == Instr::Kind::Reduce && operand.kind == Operand::Kind::Totals ? rows : partials;
}

NestPlan planNest(const Routines& routines, Geometry geometry, TilingContext context,
                  bool generic) {
  const bool pointwise = routines.whole.scope == Scope::Pointwise;
  if (pointwise) geometry.keptRank = geometry.rank();
  if (geometry.rows() == 0) return {.description = "empty"};
  NestPlanner planner(routines, context, generic);
  geometry = withExtraIndices(std::move(geometry));
  return pointwise ? planner.planPointwise(std::move(geometry)) : planner.planRows(geometry);
}

}  // namespace gk::cuda
