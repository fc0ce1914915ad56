#include "codegen/cuda/value_emitter.h"

#include <algorithm>
#include <set>

#include "codegen/cuda/expression.h"

namespace gk::cuda {
namespace {

using Kind = Instr::Kind;
using Vector = Access::Vector;
using Factor = Schedule::Factor;
using Number = Argument::Kind;

int packRows(const TileShape& shape) { return shape.vector == Vector::Rows ? 1 : shape.height; }
int packElements(const TileShape& shape) {
  return shape.vector == Vector::Elements ? 1 : shape.width;
}

std::string loops(int rows, int elements) {
  return text(rows > 1 ? text("GK_EACH(r, ", rows, ") ") : "",
              elements > 1 ? text("GK_EACH(i, ", elements, ") ") : "");
}

}  // namespace

int TileShape::vectorLength() const {
  return height * width / (packRows(*this) * packElements(*this));
}
std::string TileShape::packs() const {
  return text("[", packRows(*this), "][", packElements(*this), "]");
}
std::string TileShape::eachPack() const { return loops(packRows(*this), packElements(*this)); }
std::string TileShape::eachValue() const { return loops(height, width); }

std::string TileShape::pack() const {
  return text(packRows(*this) > 1 ? "[r]" : "[0]", packElements(*this) > 1 ? "[i]" : "[0]");
}

std::string TileShape::valueAs(const TileShape& varying) const {
  const char* r = varying.height > 1 ? "[r]" : "[0]";
  const char* i = varying.width > 1 ? "[i]" : "[0]";
  if (vector == Vector::Rows) return text("[0]", i, r);
  return vector == Vector::Elements ? text(r, "[0]", i) : text(r, i, "[0]");
}

std::string TileShape::packType(DType dtype) const {
  return text("gk::Pack<", typeOf(dtype), ", ", vectorLength(), ">");
}

ValueEmitter::ValueEmitter(const Routine& routine, const Schedule& schedule, bool fastMath)
    : arguments(routine, schedule.wide),
      routine_(routine),
      body_(routine.body),
      schedule_(schedule),
      coarse_(coarseInstructions(routine, fastMath)),
      names_(body_.size()) {}

TileShape ValueEmitter::wholeTile() const {
  return {schedule_.tiling.height, width_, width_ > 1 ? Vector::Elements : Vector::Rows};
}

TileShape ValueEmitter::shapeOf(ValueId id) const {
  const Access& access = schedule_.accesses[id];
  return {access.acrossRows ? schedule_.tiling.height : 1, access.acrossElements ? width_ : 1,
          access.vector};
}

bool ValueEmitter::varies(ValueId id) const {
  const TileShape shape = shapeOf(id);
  return shape.height * shape.width > 1;
}

bool ValueEmitter::isTileLoad(ValueId id) const {
  const Instr& instr = body_[id];
  return instr.kind == Kind::Load && !routine_.operands[instr.buffer].hostScalar &&
         std::ranges::none_of(instr.operands, [&](ValueId operand) {
           return operand != kNoValue && varies(operand);
         });
}

bool ValueEmitter::isTileStore(ValueId id) const {
  const Instr& instr = body_[id];
  return instr.kind == Kind::Store || (instr.op == Op::Scatter && !varies(instr.offset()));
}

std::string ValueEmitter::term(int index, int axis, const std::string& coordinate) {
  const Factor stride = schedule_.indices[index].strides[axis];
  if (stride == Factor::Zero) return "";
  if (stride == Factor::One) return text(" + ", coordinate);
  return text(" + ", coordinate, " * ", arguments.use({Number::Stride, axis, index}));
}

void ValueEmitter::splitPosition(const std::string& position, int firstAxis, int endAxis) {
  std::string rest = position;
  for (int axis = endAxis - 1; axis > firstAxis; --axis) {
    out.line("const Index q", axis, " = gk::divide<Index>(", rest, ", ",
             arguments.use({Number::Multiplier, axis}), ", ", arguments.use({Number::Shift, axis}),
             ");");
    out.line("const Index x", axis, " = ", rest, " - q", axis, " * ",
             arguments.use({Number::Extent, axis}), ";");
    rest = text("q", axis);
  }
  if (endAxis > firstAxis) out.line("const Index x", firstAxis, " = ", rest, ";");
}

void ValueEmitter::locateRow(const std::string& position) {
  splitPosition(position, 0, schedule_.keptRank);
  std::set<int> used{kFirstChunk};
  if (schedule_.tiling.peeled) used.insert(kPhase);
  for (const Instr& instr : body_) {
    if (instr.index >= 0) used.insert(instr.index);
  }
  for (int index : used) out.line("const Index row", index, " = ", rowIndexOf(index), ";");
}

std::string ValueEmitter::rowIndexOf(int index) {
  const bool shifted = schedule_.indices[index].offset != Factor::Zero;
  std::string sum = shifted ? arguments.use({.kind = Number::Offset, .index = index}) : "0";
  for (int axis = 0; axis < schedule_.keptRank; ++axis) sum += term(index, axis, text("x", axis));
  return sum;
}

std::vector<ValueId> ValueEmitter::streamingLoads() const {
  std::vector<ValueId> loads;
  for (ValueId id = 0; id < std::ssize(body_); ++id) {
    if (!body_[id].isPlainLoad() || !body_[id].perElement) continue;
    const std::vector<Factor>& strides = schedule_.indices[body_[id].index].strides;
    if (schedule_.accesses[id].vector == Vector::Elements &&
        std::ranges::count(strides, Factor::Zero) == 0) {
      loads.push_back(id);
    }
  }
  return loads;
}

void ValueEmitter::locateRowAhead(const std::string& position, std::span<const ValueId> loads) {
  for (ValueId id : loads) out.line("Index ahead", id, ";");
  out.block("", [&] {
    splitPosition(position, 0, schedule_.keptRank);
    for (ValueId id : loads)
      out.line("ahead", id, " = ", rowIndexOf(body_[id].index), " - row", body_[id].index, ";");
  });
}

void ValueEmitter::prefetch(ValueId load) {
  out.line(Arguments::operand(body_[load].buffer), ".prefetch(at", body_[load].index, " + ahead",
           load, ");");
}

void ValueEmitter::locateChunk(const std::string& position, std::span<const ValueId> ids) {
  std::set<int> used;
  for (ValueId id : ids) {
    if (body_[id].index >= 0) used.insert(body_[id].index);
  }
  if (!used.empty()) splitPosition(position, schedule_.keptRank, schedule_.rank);
  for (int index : used) {
    std::string sum = text("row", index);
    for (int axis = schedule_.keptRank; axis < schedule_.rank; ++axis)
      sum += term(index, axis, text("x", axis));
    out.line("const Index at", index, " = ", sum, ";");
  }
}

std::string ValueEmitter::indexOf(ValueId id, bool acrossRows, bool acrossElements) {
  const Instr& instr = body_[id];
  std::string sum = text(instr.perElement ? "at" : "row", instr.index);
  if (acrossRows) sum += term(instr.index, schedule_.keptRank - 1, "r");
  if (acrossElements) sum += term(instr.index, schedule_.rank - 1, "i");
  if (instr.offset() != kNoValue) sum += text(" + ", names_[instr.offset()]);
  return sum;
}

std::string ValueEmitter::packIndexOf(ValueId id) {
  const TileShape shape = shapeOf(id);
  return indexOf(id, packRows(shape) > 1, packElements(shape) > 1);
}

std::string ValueEmitter::conditionOf(const Instr& load, const std::string& live) const {
  if (load.operands[1] == kNoValue) return live;
  return text(live, live.empty() ? "" : " && ", names_[load.operands[1]]);
}

std::string ValueEmitter::expression(ValueId id, const std::string& live) {
  const Instr& instr = body_[id];
  const TileShape shape = shapeOf(id);
  const auto index = [&] { return indexOf(id, shape.height > 1, shape.width > 1); };
  if (instr.kind == Kind::Constant) return literalOf(instr.value, instr.dtype);
  if (instr.kind == Kind::Index) return index();
  if (instr.kind == Kind::BelowZero) return index() + " < 0";
  if (instr.kind == Kind::Load) {
    const std::string load = text(Arguments::operand(instr.buffer), ".load(", index(), ")");
    const std::string condition = conditionOf(instr, live);
    return condition.empty() ? load
                             : text(condition, " ? ", load, " : ", typeOf(instr.dtype), "{}");
  }
  if (instr.op == Op::Uniform && width_ > 1 && schedule_.accesses[instr.operands[1]].countsPairs)
    return drawFromPair(instr);
  std::vector<std::string> operands;
  for (ValueId operand : instr.operands) {
    if (operand != kNoValue) operands.push_back(names_[operand]);
  }
  if (instr.op == Op::Check && !live.empty()) operands[1] += text(" || !", live);
  return expressionOf(instr, operands, coarse_[id]);
}

// Spelt so that the compiler sees which draws share a hash.
std::string ValueEmitter::drawFromPair(const Instr& draw) {
  const ValueId counter = draw.operands[1];
  return text("gk::uniformOfPair(", names_[draw.operands[0]], ", gk::I64((",
              indexOf(counter, shapeOf(counter).height > 1, false), ") >> 1) + i / 2, i % 2)");
}

void ValueEmitter::define(ValueId id, const std::string& live) {
  out.line("const ", typeOf(body_[id].dtype), " v", id, " = ", expression(id, live), ";");
  names_[id] = text("v", id);
}

void ValueEmitter::declareTile(ValueId id, const std::string& name) {
  const TileShape shape = shapeOf(id);
  out.line(shape.packType(body_[id].dtype), " ", name, shape.packs(), ";");
}

void ValueEmitter::loadTile(ValueId id, const std::string& name, const std::string& live) {
  const Instr& instr = body_[id];
  const TileShape shape = shapeOf(id);
  std::string load = text(Arguments::operand(instr.buffer), ".loadPack<", shape.vectorLength(),
                          ">(", packIndexOf(id), ")");
  const std::string condition = conditionOf(instr, live);
  if (!condition.empty())
    load = text(condition, " ? ", load, " : ", shape.packType(instr.dtype), "{}");
  out.line(shape.eachPack(), name, shape.pack(), " = ", load, ";");
  names_[id] = name + shape.value();
}

void ValueEmitter::declareGathered(ValueId id, const TileShape& shape, const std::string& name) {
  out.line(typeOf(body_[id].dtype), " ", name, shape.packs(), "[", shape.vectorLength(), "];");
}

void ValueEmitter::gather(ValueId id, const TileShape& shape, const std::string& name) {
  out.line(name, shape.value(), " = ", names_[id], ";");
}

void ValueEmitter::storeTile(ValueId store, const std::string& gathered) {
  const Instr& instr = body_[store];
  const TileShape shape = shapeOf(store);
  const Operand& operand = routine_.operands[instr.buffer];
  const std::string value =
      operand.atomic ? gathered + shape.value()
                     : text("gk::pack<", typeOf(operand.dtype), ">(", gathered, shape.pack(), ")");
  out.line(shape.eachPack(), Arguments::operand(instr.buffer),
           operand.atomic ? ".addAtomically(" : ".storePack(", packIndexOf(store), ", ", value,
           ");");
}

void ValueEmitter::scatter(ValueId id) {
  const Instr& instr = body_[id];
  const TileShape tile = wholeTile();
  const std::string operands =
      text(indexOf(id, tile.height > 1, tile.width > 1), ", ", names_[instr.operands[0]]);
  const std::string call = instr.op == Op::Scatter ? text("store(", operands)
                           : instr.op == Op::ScatterSum
                               ? text("addAtomically(", operands)
                               : text("combineAtomically(", operands, ", ", combinerOf(instr));
  out.line(Arguments::operand(instr.buffer), ".", call, ");");
}

}  // namespace gk::cuda
