#include "loops/nest_builder.h"

#include <algorithm>
#include <tuple>

#include "support/hash.h"

namespace gk {

using Kind = Instr::Kind;

namespace {

void dropTermAxes(SymbolicGeometry& geometry) {
  geometry.terms.clear();
  for (Affine& index : geometry.indices) index.strides.resize(geometry.rank());
}

}  // namespace

size_t NestBuilder::Hash::operator()(const Instr& instr) const {
  size_t seed = hashCombine(static_cast<size_t>(instr.op), bitsOf(instr.value));
  for (const ValueId operand : instr.operands) seed = hashCombine(seed, operand);
  return hashCombine(hashCombine(seed, instr.buffer), instr.index);
}

bool NestBuilder::Same::operator()(const Instr& a, const Instr& b) const {
  const auto key = [](const Instr& x) {
    return std::tuple(x.kind, x.dtype, x.op, x.operands, x.buffer, x.index, bitsOf(x.value),
                      x.fault);
  };
  return key(a) == key(b);
}

int NestBuilder::intern(const Affine& index) {
  const auto position = std::ranges::find(indices_, index) - indices_.begin();
  if (position == std::ssize(indices_)) indices_.push_back(index);
  return static_cast<int>(position);
}

Instr NestBuilder::scheduled(Instr instr) const {
  instr.perElement =
      instr.index >= 0 && (Space::axesOf(indices_[instr.index]) & space_.reduced()) != 0;
  for (const ValueId operand : instr.operands) {
    if (operand == kNoValue) continue;
    instr.perElement = instr.perElement || values_[operand].perElement;
    instr.depth = std::max(instr.depth, values_[operand].depth);
  }
  if (instr.kind == Kind::Scan) instr.perElement = true;
  if (instr.kind == Kind::Reduce || instr.kind == Kind::ContractRow) {
    instr.perElement = false;
    ++instr.depth;
  }
  return instr;
}

ValueId NestBuilder::add(const Instr& instr) {
  const auto [entry, isNew] = numbering_.try_emplace(instr, static_cast<ValueId>(values_.size()));
  if (isNew) values_.push_back(scheduled(instr));
  return entry->second;
}

ValueId NestBuilder::constant(Scalar value, DType dtype) {
  return add({.kind = Kind::Constant, .dtype = dtype, .value = convert(value, dtype)});
}

ValueId NestBuilder::index(const Affine& index) {
  if (index.offset.isConstant() && Space::axesOf(index) == 0) {
    return constant(index.offset.constant(), DType::I64);
  }
  return add({.kind = Kind::Index, .dtype = DType::I64, .index = intern(index)});
}

ValueId NestBuilder::belowZero(const Affine& index) {
  return add({.kind = Kind::BelowZero, .dtype = DType::Bool, .index = intern(index)});
}

ValueId NestBuilder::load(int buffer, DType dtype, const Affine& index, ValueId offset,
                          ValueId mask) {
  return add({.kind = Kind::Load,
              .dtype = dtype,
              .operands = {offset, mask, kNoValue},
              .buffer = buffer,
              .index = intern(index)});
}

ValueId NestBuilder::compute(Op op, DType dtype, ValueId a, ValueId b, ValueId c) {
  return add({.kind = Kind::Compute, .dtype = dtype, .op = op, .operands = {a, b, c}});
}

ValueId NestBuilder::check(ValueId x, ValueId holds, Fault fault) {
  return add({.kind = Kind::Compute,
              .dtype = values_[x].dtype,
              .op = Op::Check,
              .operands = {x, holds, kNoValue},
              .fault = fault});
}

ValueId NestBuilder::combine(Op op, ValueId x) {
  return add({.kind = kindOf(op) == OpKind::Scan ? Kind::Scan : Kind::Reduce,
              .dtype = values_[x].dtype,
              .op = op,
              .operands = {x, kNoValue, kNoValue}});
}

ValueId NestBuilder::contract(Kind kind, ValueId a, ValueId b) {
  return add({.kind = kind, .dtype = computeType(values_[a].dtype), .operands = {a, b, kNoValue}});
}

void NestBuilder::store(Kind kind, int buffer, DType dtype, const Affine& index, ValueId x) {
  stores_.push_back(scheduled({.kind = kind,
                               .dtype = dtype,
                               .operands = {x, kNoValue, kNoValue},
                               .buffer = buffer,
                               .index = intern(index)}));
}

void NestBuilder::scatter(Op op, int buffer, const Affine& index, ValueId offset, ValueId x) {
  stores_.push_back({.kind = Kind::Scatter,
                     .dtype = values_[x].dtype,
                     .op = op,
                     .operands = {x, offset, kNoValue},
                     .buffer = buffer,
                     .index = intern(index),
                     .perElement = space_.reduced() != 0});
}

LoopNest NestBuilder::finish() const {
  std::vector<bool> isLive(values_.size());
  for (const Instr& store : stores_) {
    isLive[store.operands[0]] = true;
    if (store.offset() != kNoValue) isLive[store.offset()] = true;
  }
  for (auto value = std::ssize(values_) - 1; value >= 0; --value) {
    for (const ValueId operand : values_[value].operands) {
      if (isLive[value] && operand != kNoValue) isLive[operand] = true;
    }
  }

  LoopNest nest;
  std::vector<Affine> indices;
  std::vector<int> newValue(values_.size());
  std::vector<int> newIndex(indices_.size(), -1);
  const auto append = [&](Instr instr) {
    for (ValueId& operand : instr.operands) {
      if (operand != kNoValue) operand = newValue[operand];
    }
    if (instr.index >= 0) {
      if (newIndex[instr.index] < 0) {
        newIndex[instr.index] = static_cast<int>(indices.size());
        indices.push_back(indices_[instr.index]);
      }
      instr.index = newIndex[instr.index];
    }
    nest.body.push_back(instr);
  };
  for (size_t value = 0; value < values_.size(); ++value) {
    newValue[value] = static_cast<int>(nest.body.size());
    if (isLive[value]) append(values_[value]);
  }
  for (const Instr& store : stores_) append(store);
  nest.geometry = space_.geometry(indices);
  if (!nest.has(Kind::Contract)) dropTermAxes(nest.geometry);
  return nest;
}

}  // namespace gk
