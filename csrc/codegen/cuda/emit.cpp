#include "codegen/cuda/emit.h"

#include <algorithm>

#include "codegen/cuda/expression.h"
#include "codegen/cuda/sweep_emitter.h"
#include "ir/fold.h"

namespace gk::cuda {
namespace {

using Kind = Instr::Kind;
using Number = Argument::Kind;

// Writes what a team does once for each row, around the sweeps. A team past the last row is not
// `live`: it touches no memory, and still meets the others at their barriers.
class RoutineEmitter {
 public:
  RoutineEmitter(const Routine& routine, const Schedule& schedule, bool fastMath)
      : routine_(routine),
        body_(routine.body),
        schedule_(schedule),
        tiling_(schedule.tiling),
        sweeps_(planSweeps(routine, schedule.cached, tiling_.holding)),
        values_(routine, schedule, fastMath),
        out_(values_.out),
        sweepEmitter_(routine, schedule, values_) {}

  RoutineCode emit() {
    out_.block("GK_DEVICE void run(const Arguments& p, int block)", [&] {
      emitTeam();
      if (routine_.has(Kind::StoreSum)) return emitRowLoop();
      emitRow("place");
    });
    Writer declarations;
    values_.arguments.declare(declarations);
    const bool shared = tiling_.holding == Holding::SharedMemory;
    return {declarations.code() + out_.code(), values_.arguments, tiling_.threads,
            shared ? tiling_.width * heldBytes(routine_, sweeps_, tiling_.holding) : 0,
            std::ranges::count(body_, Op::Check, &Instr::op) > 0 ||
                std::ranges::count(body_, Instr::Kind::Scan, &Instr::kind) > 0};
  }

 private:
  std::string use(Number number) { return values_.arguments.use({number}); }
  std::string constant(Number number, int value) {
    return schedule_.generic ? use(number) : text(value);
  }

  template <typename Visit>
  void forEach(Kind kind, Visit visit) {
    for (ValueId id = 0; id < std::ssize(body_); ++id) {
      if (body_[id].kind == kind) visit(id, body_[id]);
    }
  }

  void emitTeam() {
    out_.line("const int lanes = ", constant(Number::Lanes, tiling_.lanes),
              ", width = ", constant(Number::Width, tiling_.width), ";");
    out_.line("const int teamsPerBlock = ", constant(Number::Threads, tiling_.threads),
              " / lanes;");
    out_.line("const gk::Team team(lanes, ", constant(Number::Interleave, tiling_.interleave),
              ");");
    out_.line("const int lane = team.lane();");
    out_.line("const Index place = Index(block) * teamsPerBlock + team.slot();");
  }

  // Each team takes many rows, and adds its StoreSums up across them.
  void emitRowLoop() {
    const bool inRegisters = SweepEmitter::sumsInRegisters(schedule_);
    const std::string teams = use(Number::Teams), length = use(Number::RowLength);
    out_.line("const Index sumsAt = place * ", length, ";");
    if (inRegisters) {
      forEach(Kind::StoreSum, [&](ValueId id, const Instr& sum) {
        out_.line(typeOf(sum.dtype), " sums", id, "[", tiling_.batch, "][", tiling_.width,
                  "] = {};");
      });
    }
    out_.block(text("GK_NO_UNROLL for (Index done = 0; done + Index(block) * teamsPerBlock < ",
                    teams, "; done += ", use(Number::TeamsInGrid), ")"),
               [&] {
                 if (!inRegisters) out_.line("const bool firstRow = done == 0;");
                 emitRow("(done + place)");
               });
    if (!inRegisters) return;
    out_.block(text("GK_EACH(u, ", tiling_.batch, ")"), [&] {
      out_.line("const Index element = (u * lanes + lane) * width;");
      out_.line("if (place >= ", teams, " || element >= ", length, ") break;");
      forEach(Kind::StoreSum, [&](ValueId id, const Instr& sum) {
        out_.line(Arguments::operand(sum.buffer), ".storePack(sumsAt + element, gk::pack<",
                  typeOf(sum.dtype), ">(sums", id, "[u]));");
      });
    });
  }

  void emitRow(const std::string& team) {
    out_.line("const bool live = ", team, " < ", use(Number::Teams), ";");
    out_.line("const Index row = live ? ", team,
              tiling_.height > 1 ? text(" * ", tiling_.height) : "", " : 0;");
    values_.locateRow("row");
    emitBounds();
    for (int depth = 0; depth <= routine_.maxDepth(); ++depth) {
      for (ValueId id = 0; id < std::ssize(body_); ++id) {
        const Instr& instr = body_[id];
        if (instr.depth == depth && !instr.perElement && instr.kind != Kind::Reduce &&
            !isStore(instr))
          emitRowValue(id);
      }
      const auto sweep = std::ranges::find(sweeps_, depth, &SweepPlan::depth);
      if (sweep != sweeps_.end()) emitSweep(*sweep, planPrefetches(*sweep, team));
    }
    emitRowStores();
  }

  // The team's chunks are those from `begin` up to `end`.
  void emitBounds() {
    const std::string length = use(Number::RowLength);
    if (tiling_.peeled) out_.line("const Index head = -row", int{kPhase}, " & (width - 1);");
    out_.line("const Index chunks = gk::wrapping(", length, tiling_.peeled ? " - head" : "",
              ") / width;");
    out_.line("const Index begin = row", int{kFirstChunk}, ";");
    out_.line("const Index end = live ? gk::minimum(chunks, begin + ", use(Number::ChunksPerPart),
              ") : 0;");
    if (tiling_.peeled)
      out_.line("const Index edges = live && begin == 0 ? ", length, " - chunks * width : 0;");
  }

  void emitRowValue(ValueId id) {
    if (!values_.varies(id)) return values_.define(id, "live");
    const std::string name = text("v", id);
    if (values_.isTileLoad(id)) {
      values_.declareTile(id, name);
      return values_.loadTile(id, name, "live");
    }
    out_.line(typeOf(body_[id].dtype), " ", name, "[", tiling_.height, "];");
    out_.line("GK_EACH(r, ", tiling_.height, ") ", name, "[r] = ", values_.expression(id, "live"),
              ";");
    values_.rename(id, name + "[r]");
  }

  // Few blocks of these schedules fit a multiprocessor, and each loads in only its first sweep. So
  // it asks L2 for the row that comes next: its own, or that of the block which will succeed it.
  std::vector<ValueId> planPrefetches(const SweepPlan& sweep, const std::string& team) {
    const bool takesManyRows = routine_.has(Kind::StoreSum);
    const bool prefetches = tiling_.holding == Holding::SharedMemory
                                ? &sweep == &sweeps_.back()
                                : takesManyRows && !tiling_.looped && &sweep == &sweeps_.front();
    std::vector<ValueId> loads = prefetches ? values_.streamingLoads() : std::vector<ValueId>();
    if (loads.empty()) return loads;
    const std::string next =
        text(team, " + ", use(takesManyRows ? Number::TeamsInGrid : Number::ResidentTeams));
    out_.line("const Index rowAhead = ", next, " < ", use(Number::Teams), " ? ", next, " : row;");
    values_.locateRowAhead("rowAhead", loads);
    return loads;
  }

  void emitSweep(const SweepPlan& sweep, std::vector<ValueId> prefetched) {
    std::vector<ValueId> reductions;
    std::ranges::copy_if(sweep.sinks, std::back_inserter(reductions),
                         [&](ValueId id) { return body_[id].kind == Kind::Reduce; });
    for (ValueId id : reductions) {
      const Instr& instr = body_[id];
      out_.line(typeOf(instr.dtype), " v", id, "[", tiling_.height, "];");
      out_.line("GK_EACH(r, ", tiling_.height, ") v", id,
                "[r] = ", literalOf(identityOf(instr.op, instr.dtype), instr.dtype), ";");
      values_.rename(id, text("v", id, tiling_.height > 1 ? "[r]" : "[0]"));
    }
    sweepEmitter_.emit(sweep, std::move(prefetched));
    const std::string eachRow = text("GK_EACH(r, ", tiling_.height, ") ");
    for (ValueId id : reductions) {
      if (!isOnlineSum(body_[id])) continue;
      out_.line(typeOf(body_[id].dtype), " ownPeak", id, "[", tiling_.height, "];");
      out_.line(eachRow, "ownPeak", id, "[r] = v", body_[id].operands[1], "[r];");
    }
    for (ValueId id : reductions) {
      if (isOnlineSum(body_[id])) {
        out_.line(eachRow, "v", id, "[r] *= gk::decay(ownPeak", id, "[r] - v",
                  body_[id].operands[1], "[r]);");
      }
      out_.line("team.reduce(v", id, ", ", combinerOf(body_[id]), ");");
    }
  }

  void emitRowStores() {
    std::vector<ValueId> stores;
    forEach(Kind::Store, [&](ValueId id, const Instr& store) {
      if (!store.perElement) stores.push_back(id);
    });
    if (stores.empty()) return;
    // The other lanes may still have to read what this overwrites.
    if (loadsOverwrittenRows(routine_)) out_.line("gk::hardware::syncBlock();");
    out_.block("if (live && lane == 0)", [&] {
      for (ValueId id : stores) {
        const TileShape shape = values_.shapeOf(id);
        const ValueId value = body_[id].operands[0];
        const std::string name = text("storing", id);
        values_.declareGathered(value, shape, name);
        out_.line(shape.eachValue(), name, shape.value(), " = ", values_.nameOf(value), ";");
        values_.storeTile(id, name);
      }
    });
  }

  const Routine& routine_;
  const std::vector<Instr>& body_;
  const Schedule& schedule_;
  const Tiling& tiling_;
  std::vector<SweepPlan> sweeps_;
  ValueEmitter values_;
  Writer& out_;
  SweepEmitter sweepEmitter_;
};

}  // namespace

int RoutineCode::sharedBytes(const Piece& piece) const {
  if (piece.routine->scope == Routine::Scope::Pointwise) return 0;
  return scratchBytes(piece.tiling) +
         static_cast<int>(roundUp(piece.chunksPerPart, kAccessBytes) * sharedBytesPerChunk);
}

RoutineCode emitRoutine(const Routine& routine, const Schedule& schedule, bool fastMath) {
  return RoutineEmitter(routine, schedule, fastMath).emit();
}

}  // namespace gk::cuda
