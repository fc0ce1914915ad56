#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/cuda/arguments.h"

namespace gk::cuda {

// A thread's values of one instruction, as a C array [rows][elements][vector]. Generated loops
// count a tile's rows in `r` and its elements in `i`.
struct TileShape {
  int vectorLength() const;
  // The first two dimensions.
  std::string packs() const;
  // Loops over the packs, and the subscript of the current one.
  std::string eachPack() const;
  std::string pack() const;
  // Loops over all values, and the subscript of the current one.
  std::string eachValue() const;
  std::string value() const { return valueAs(*this); }
  // The same for a value that repeats along the directions that `varying` lacks.
  std::string valueAs(const TileShape& varying) const;
  std::string packType(DType dtype) const;

  int height = 1;
  int width = 1;
  Access::Vector vector = Access::Vector::None;
};

// Writes the code of single instructions, and remembers what each value is called.
//
// Index n is `row<n>` at the first of the team's rows, and `at<n>` at the start of the chunk.
class ValueEmitter {
 public:
  ValueEmitter(const Routine& routine, const Schedule& schedule, bool fastMath);

  // The elements of the chunks that follow.
  void setWidth(int width) { width_ = width; }
  TileShape wholeTile() const;
  TileShape shapeOf(ValueId id) const;
  bool varies(ValueId id) const;
  // A load whose offset and condition are the same throughout the tile.
  bool isTileLoad(ValueId id) const;
  // A store, or a scatter that overwrites at one offset throughout the tile.
  bool isTileStore(ValueId id) const;
  bool isCoarse(ValueId id) const { return coarse_[id]; }

  const std::string& nameOf(ValueId id) const { return names_[id]; }
  void rename(ValueId id, std::string name) { names_[id] = std::move(name); }

  // Each splits `position` into coordinates, and defines the indices that `ids` use.
  void locateRow(const std::string& position);
  void locateChunk(const std::string& position, std::span<const ValueId> ids);

  // The loads that stream through a row, and through other memory in the next.
  std::vector<ValueId> streamingLoads() const;
  // Defines `ahead<n>` for each of `loads`: how much further on it is in the row at `position`.
  void locateRowAhead(const std::string& position, std::span<const ValueId> loads);
  // Prefetches the current chunk of that row.
  void prefetch(ValueId load);

  // The value at the current `r` and `i`. Loads and checks happen only where `live` holds.
  std::string expression(ValueId id, const std::string& live = "");
  void define(ValueId id, const std::string& live = "");
  void declareTile(ValueId id, const std::string& name);
  void loadTile(ValueId id, const std::string& name, const std::string& live = "");

  // A value is collected in a plain array, then packed.
  void declareGathered(ValueId id, const TileShape& shape, const std::string& name);
  void gather(ValueId id, const TileShape& shape, const std::string& name);
  void storeTile(ValueId store, const std::string& gathered);
  // Writes the value at the current `r` and `i`.
  void scatter(ValueId id);

  Writer out;
  Arguments arguments;

 private:
  std::string term(int index, int axis, const std::string& coordinate);
  void splitPosition(const std::string& position, int firstAxis, int endAxis);
  std::string rowIndexOf(int index);
  std::string drawFromPair(const Instr& draw);
  std::string indexOf(ValueId id, bool acrossRows, bool acrossElements);
  std::string packIndexOf(ValueId id);
  std::string conditionOf(const Instr& load, const std::string& live) const;

  const Routine& routine_;
  const std::vector<Instr>& body_;
  const Schedule& schedule_;
  std::vector<bool> coarse_;
  std::vector<std::string> names_;
  int width_ = 1;
};

}  // namespace gk::cuda
