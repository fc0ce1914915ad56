#include "codegen/cuda/sweep_emitter.h"

#include <algorithm>

#include "codegen/cuda/expression.h"
#include "ir/fold.h"

namespace gk::cuda {

using Kind = Instr::Kind;

int scratchBytes(const Tiling& tiling) {
  constexpr int kWidestValue = 8;
  if (tiling.lanes * tiling.interleave <= kWarp) return 0;
  return tiling.threads / kWarp * tiling.interleave * tiling.height * kWidestValue;
}

SweepEmitter::SweepEmitter(const Routine& routine, const Schedule& schedule, ValueEmitter& values)
    : body_(routine.body), schedule_(schedule), values_(values), out_(values.out) {}

void SweepEmitter::emit(const SweepPlan& sweep, std::vector<ValueId> prefetched) {
  sweep_ = &sweep;
  prefetched_ = std::move(prefetched);
  for (const Stretch& stretch : stretches()) {
    stretch_ = stretch;
    values_.setWidth(stretch.width);
    declareHolders();
    out_.block("", [&] {
      for (ValueId id : sweep.computed) {
        const Instr& instr = body_[id];
        if (instr.kind != Kind::Scan) continue;
        out_.line(typeOf(instr.dtype), " carry", id, " = ",
                  literalOf(identityOf(instr.op, instr.dtype), instr.dtype), ";");
      }
      if (stretch.loopEnd.empty()) return emitBatch();
      out_.block(text("GK_NO_UNROLL for (Index first = 0; first < ", stretch.loopEnd,
                      "; first += ", stretch.batch, " * lanes)"),
                 [&] { emitBatch(); });
    });
  }
}

std::vector<SweepEmitter::Stretch> SweepEmitter::stretches() {
  const Tiling& tiling = schedule_.tiling;
  const std::string chunks =
      tiling.looped ? values_.arguments.use({Argument::Kind::ChunksPerPart}) : "";
  std::vector<Stretch> all{
      {false, tiling.width, tiling.batch, tiling.holding == Holding::SharedMemory, chunks}};
  if (!tiling.peeled) return all;
  const int edgeBatch =
      schedule_.generic ? 1 : static_cast<int>(divideUp(2 * tiling.width - 2, tiling.lanes));
  all.push_back({true, 1, edgeBatch, false, schedule_.generic ? "edges" : ""});
  return all;
}

std::string SweepEmitter::holderOf(ValueId id) const {
  return text(stretch_.edge ? "heldEdge" : "held", id);
}

void SweepEmitter::declareHolders() {
  const TileShape tile = values_.wholeTile();
  for (ValueId id : sweep_->saved) {
    const DType dtype = body_[id].dtype;
    if (!stretch_.inSharedMemory) {
      out_.line(tile.packType(dtype), " ", holderOf(id), "[", stretch_.batch, "]", tile.packs(),
                ";");
      continue;
    }
    out_.line("const gk::Buffer<", typeOf(dtype), ", false> ", holderOf(id),
              "{gk::hardware::sharedMemory() + ", scratchBytes(schedule_.tiling), " + (",
              stretch_.loopEnd, " + 15) / 16 * ", 16 * sharedBytesPerChunk_, "};");
    sharedBytesPerChunk_ += stretch_.width * byteWidth(dtype);
  }
}

void SweepEmitter::emitBatch() {
  ready_.assign(body_.size(), true);
  for (ValueId id : sweep_->computed) ready_[id] = false;
  if (stretch_.batch > 1) emitEarlyLoads();
  forEachChunk([&] {
    for (ValueId id : sweep_->computed) {
      if (body_[id].kind == Kind::Scan) emitScan(id);
    }
    out_.block(guard(), [&] { emitSinks(); });
  });
}

template <typename Body>
void SweepEmitter::forEachChunk(Body body) {
  // A generic kernel walks each chunk one element at a time.
  const bool stepwise = schedule_.generic && !stretch_.edge;
  out_.block(stepwise ? "GK_NO_UNROLL for (Index u = 0; u < width; ++u)"
                      : text("GK_EACH(u, ", stretch_.batch, ")"),
             [&] {
               out_.line("const Index chunk = ", stretch_.edge ? "" : "begin + ",
                         stretch_.loopEnd.empty() ? "" : "first + ", stepwise ? "" : "u * lanes + ",
                         "lane;");
               body();
             });
}

std::string SweepEmitter::guard() const {
  return stretch_.edge ? "if (chunk < edges)" : "if (chunk < end)";
}

void SweepEmitter::locate(const std::vector<ValueId>& ids) {
  if (stretch_.edge) {
    out_.line("const Index element = chunk < head ? chunk : chunk + chunks * width;");
  } else {
    out_.line("const Index element = ", schedule_.tiling.peeled ? "head + " : "", "chunk * width",
              schedule_.generic ? " + u;" : ";");
  }
  values_.locateChunk("element", ids);
  restore();
}

// The roots that are not ready and all that they wait for, in order.
std::vector<ValueId> SweepEmitter::slice(std::vector<ValueId> roots) const {
  std::vector<bool> needed(body_.size());
  while (!roots.empty()) {
    const ValueId id = roots.back();
    roots.pop_back();
    if (id == kNoValue || ready_[id] || needed[id]) continue;
    needed[id] = true;
    roots.insert(roots.end(), body_[id].operands.begin(), body_[id].operands.end());
  }
  std::vector<ValueId> ids;
  std::ranges::copy_if(sweep_->computed, std::back_inserter(ids),
                       [&](ValueId id) { return needed[id]; });
  return ids;
}

// Starts the loads of the whole batch before anything waits for one.
void SweepEmitter::emitEarlyLoads() {
  std::vector<ValueId> loads;
  for (ValueId id : sweep_->computed) {
    if (!values_.isTileLoad(id) || schedule_.cached[id]) continue;
    const auto isScan = [&](ValueId other) { return body_[other].kind == Kind::Scan; };
    if (std::ranges::none_of(slice({id}), isScan)) loads.push_back(id);
  }
  if (loads.empty()) return;
  for (ValueId id : loads) values_.declareTile(id, text("early", id, "[", stretch_.batch, "]"));
  const std::vector<ValueId> ids = slice(loads);
  forEachChunk([&] {
    out_.block(guard(), [&] {
      locate(ids);
      for (ValueId id : ids) {
        if (std::ranges::count(loads, id) != 0) {
          values_.loadTile(id, text("early", id, "[u]"));
        } else {
          values_.define(id);
        }
      }
    });
  });
  for (ValueId id : loads) ready_[id] = true;
}

// Threads past the end of the row take part too. A scan's tile is one element.
void SweepEmitter::emitScan(ValueId id) {
  const Instr& instr = body_[id];
  const std::string type = typeOf(instr.dtype), name = text("scan", id);
  out_.line(type, " ", name, " = ", literalOf(identityOf(instr.op, instr.dtype), instr.dtype), ";");
  out_.block(guard(), [&] {
    const std::vector<ValueId> ids = slice({instr.operands[0]});
    locate(ids);
    emitUniform(ids);
    out_.line(name, " = ", values_.nameOf(instr.operands[0]), ";");
  });
  out_.line(name, " = team.scan(", name, ", carry", id, ", ", combinerOf(instr), ");");
  values_.rename(id, name);
  ready_[id] = true;
}

void SweepEmitter::restore() {
  const TileShape tile = values_.wholeTile();
  for (ValueId id : sweep_->restored) {
    if (stretch_.inSharedMemory) {
      out_.line("const auto restored", id, " = ", holderOf(id), ".loadPack<", tile.width,
                ">(chunk * width);");
      values_.rename(id, text("restored", id, values_.varies(id) ? "[i]" : "[0]"));
    } else {
      values_.rename(id, holderOf(id) + "[u]" + tile.valueAs(values_.shapeOf(id)));
    }
  }
}

void SweepEmitter::emitUniform(const std::vector<ValueId>& ids) {
  for (ValueId id : ids) {
    if (!values_.varies(id)) {
      values_.define(id);
    } else if (values_.isTileLoad(id)) {
      values_.declareTile(id, text("tile", id));
      values_.loadTile(id, text("tile", id));
    }
  }
}

void SweepEmitter::emitVarying(const std::vector<ValueId>& ids) {
  for (ValueId id : ids) {
    if (values_.varies(id) && !values_.isTileLoad(id)) values_.define(id);
  }
}

// Leaving the rounding of a half to the packing converts two values at once.
SweepEmitter::Gathered SweepEmitter::gatheredFor(ValueId id, const TileShape& shape,
                                                 std::string name) const {
  const Instr& instr = body_[id];
  const bool rounds = !ready_[id] && instr.kind == Kind::Compute && instr.op == Op::Cast &&
                      isHalf(instr.dtype) && body_[instr.operands[0]].dtype == DType::F32;
  return {rounds ? instr.operands[0] : id, shape, std::move(name)};
}

// Computes the arithmetic on halves among `ids` two at a time, ahead of the loop over single
// values.
void SweepEmitter::emitPacked(const std::vector<ValueId>& ids) {
  const TileShape tile = values_.wholeTile();
  if (tile.height > 1 || tile.width == 1) return;
  std::vector<bool> isPacked(body_.size());
  const auto define = [&](ValueId id, const std::string& pack) {
    out_.line("const auto packed", id, " = ", pack, ";");
    isPacked[id] = true;
    if (!values_.varies(id)) return;
    values_.rename(id, text("packed", id, "[i]"));
    ready_[id] = true;
  };
  const auto packOf = [&](ValueId id) {
    if (!isPacked[id]) {
      const Gathered value = gatheredFor(id, tile, text("packing", id));
      values_.declareGathered(value.source, tile, value.name);
      out_.block(text("GK_EACH(i, ", tile.width, ")"), [&] {
        emitVarying(slice({id}));
        values_.gather(value.source, tile, value.name);
      });
      define(id, text("gk::pack<", typeOf(body_[id].dtype), ">(", value.name, tile.pack(), ")"));
    }
    return text("packed", id);
  };
  for (ValueId id : ids) {
    const Instr& instr = body_[id];
    if (!computesInHalves(instr) || !values_.varies(id)) continue;
    const std::array operands{packOf(instr.operands[0]), packOf(instr.operands[1])};
    define(id, expressionOf(instr, operands, false));
  }
}

void SweepEmitter::emitSinks() {
  std::vector<ValueId> roots = sweep_->saved;
  for (ValueId sink : sweep_->sinks)
    roots.insert(roots.end(), {body_[sink].operands[0], body_[sink].offset()});
  std::vector<ValueId> ids = slice(roots), located = ids;
  located.insert(located.end(), sweep_->sinks.begin(), sweep_->sinks.end());
  located.insert(located.end(), prefetched_.begin(), prefetched_.end());
  locate(located);
  emitUniform(ids);
  for (ValueId load : stretch_.edge ? std::vector<ValueId>() : prefetched_) values_.prefetch(load);
  emitPacked(ids);
  ids = slice(roots);

  std::vector<Gathered> saves, stores;
  for (ValueId id : sweep_->saved)
    saves.push_back(gatheredFor(id, values_.wholeTile(), text("saving", id)));
  for (ValueId sink : sweep_->sinks) {
    if (!values_.isTileStore(sink)) continue;
    stores.push_back(
        gatheredFor(body_[sink].operands[0], values_.shapeOf(sink), text("storing", sink)));
  }
  std::vector<Gathered> gathered = saves;
  gathered.insert(gathered.end(), stores.begin(), stores.end());
  for (const Gathered& value : gathered)
    values_.declareGathered(value.source, value.shape, value.name);
  // An online sum needs the peak of the elements before.
  std::vector<ValueId> sinks = sweep_->sinks;
  std::stable_partition(sinks.begin(), sinks.end(),
                        [&](ValueId sink) { return isOnlineSum(body_[sink]); });
  const auto emitElement = [&] {
    emitVarying(ids);
    for (ValueId sink : sinks) accumulate(sink);
    for (const Gathered& value : gathered) values_.gather(value.source, value.shape, value.name);
  };
  std::string loops = values_.wholeTile().eachValue();
  if (loops.empty()) {
    emitElement();
  } else {
    loops.pop_back();
    out_.block(loops, emitElement);
  }

  for (size_t i = 0; i < saves.size(); ++i) save(sweep_->saved[i], saves[i]);
  for (ValueId sink : sweep_->sinks) {
    if (values_.isTileStore(sink)) values_.storeTile(sink, text("storing", sink));
  }
}

void SweepEmitter::accumulate(ValueId sink) {
  const Instr& instr = body_[sink];
  const std::string& term = values_.nameOf(instr.operands[0]);
  const std::string i = stretch_.width > 1 ? "i" : "0";
  if (isOnlineSum(instr)) {
    const std::string &total = values_.nameOf(sink), gap = text("gap", sink);
    out_.line("const auto ", gap, " = ", term, " - ", values_.nameOf(instr.operands[1]), ";");
    out_.line(total, " = gk::addBelowPeak(", total, ", ", gap,
              values_.isCoarse(sink) ? ", gk::coarse::decay(" : ", gk::decay(", gap, "));");
  } else if (instr.kind == Kind::Scatter && !values_.isTileStore(sink)) {
    values_.scatter(sink);
  } else if (instr.kind == Kind::Reduce) {
    const std::string& total = values_.nameOf(sink);
    out_.line(total, " = ", combinationOf(instr, total, term), ";");
  } else if (instr.kind == Kind::StoreSum && sumsInRegisters(schedule_)) {
    out_.line("sums", sink, "[u][", i, "] = gk::add(sums", sink, "[u][", i, "], ", term, ");");
  } else if (instr.kind == Kind::StoreSum) {
    out_.line(Arguments::operand(instr.buffer), ".accumulate(sumsAt + element + ", i, ", ", term,
              ", firstRow);");
  }
}

void SweepEmitter::save(ValueId id, const Gathered& gathered) {
  const std::string packed =
      text("gk::pack<", typeOf(body_[id].dtype), ">(", gathered.name, gathered.shape.pack(), ")");
  if (stretch_.inSharedMemory) {
    out_.line(holderOf(id), ".storePack(chunk * width, ", packed, ");");
  } else {
    out_.line(gathered.shape.eachPack(), holderOf(id), "[u]", gathered.shape.pack(), " = ", packed,
              ";");
  }
}

}  // namespace gk::cuda
