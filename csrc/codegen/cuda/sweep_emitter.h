#pragma once

#include <string>
#include <vector>

#include "codegen/cuda/value_emitter.h"

namespace gk::cuda {

// Writes the loops over a thread's elements.
//
// They take `lane`, `begin`, `end` and, in a peeled row, `head` and `edges` from the code around
// them, and feed its accumulators: `v<n>` for a reduction and `sums<n>` for a StoreSum.
class SweepEmitter {
 public:
  SweepEmitter(const Routine& routine, const Schedule& schedule, ValueEmitter& values);

  // Declares what holds `sweep`'s saved values, and writes its loops. They prefetch the loads in
  // `prefetched`, for which ValueEmitter::locateRowAhead() has been called.
  void emit(const SweepPlan& sweep, std::vector<ValueId> prefetched);

  // Whether a thread keeps its share of a StoreSum in registers from row to row.
  static bool sumsInRegisters(const Schedule& schedule) { return !schedule.tiling.looped; }

 private:
  // The chunks of a row, or the single elements at the edges of a peeled one.
  struct Stretch {
    bool edge;
    int width;
    int batch;
    bool inSharedMemory;
    // If not empty, batches repeat up to this many chunks.
    std::string loopEnd;
  };

  // A value on its way into a pack.
  struct Gathered {
    ValueId source;
    TileShape shape;
    std::string name;
  };

  std::vector<Stretch> stretches();
  std::string holderOf(ValueId id) const;
  void declareHolders();
  void emitBatch();
  template <typename Body>
  void forEachChunk(Body body);
  std::string guard() const;
  void locate(const std::vector<ValueId>& ids);

  std::vector<ValueId> slice(std::vector<ValueId> roots) const;
  void emitEarlyLoads();
  void emitScan(ValueId id);
  void emitPacked(const std::vector<ValueId>& ids);
  void emitSinks();
  void restore();
  void emitUniform(const std::vector<ValueId>& ids);
  void emitVarying(const std::vector<ValueId>& ids);
  Gathered gatheredFor(ValueId id, const TileShape& shape, std::string name) const;
  void accumulate(ValueId sink);
  void save(ValueId id, const Gathered& gathered);

  const std::vector<Instr>& body_;
  const Schedule& schedule_;
  ValueEmitter& values_;
  Writer& out_;
  // The bytes of shared memory that each chunk has taken so far.
  int sharedBytesPerChunk_ = 0;

  const SweepPlan* sweep_ = nullptr;
  std::vector<ValueId> prefetched_;
  Stretch stretch_;
  // The values that the current chunk need not compute.
  std::vector<bool> ready_;
};

// Shared memory starts with this much for the teams' reductions.
int scratchBytes(const Tiling& tiling);

}  // namespace gk::cuda
