#pragma once

#include <unordered_map>
#include <vector>

#include "loops/kernel.h"
#include "loops/space.h"

namespace gk {

// Appends instructions to a loop nest. Equal ones are shared, and each learns its depth and whether
// it runs per element.
class NestBuilder {
 public:
  explicit NestBuilder(const Space& space) : space_(space) {}

  ValueId constant(Scalar value, DType dtype);
  ValueId index(const Affine& index);
  ValueId belowZero(const Affine& index);
  ValueId load(int buffer, DType dtype, const Affine& index, ValueId offset, ValueId mask);
  ValueId compute(Op op, DType dtype, ValueId a, ValueId b = kNoValue, ValueId c = kNoValue);
  ValueId check(ValueId x, ValueId holds, Fault fault);
  // A Reduce or a Scan, as `op` says.
  ValueId combine(Op op, ValueId x);
  // A Contract or a ContractRow.
  ValueId contract(Instr::Kind kind, ValueId a, ValueId b);
  void store(Instr::Kind kind, int buffer, DType dtype, const Affine& index, ValueId x);

  void scatter(Op op, int buffer, const Affine& index, ValueId offset, ValueId x);

  // Without whatever no store needs.
  LoopNest finish() const;

 private:
  struct Hash {
    size_t operator()(const Instr& instr) const;
  };
  struct Same {
    bool operator()(const Instr& a, const Instr& b) const;
  };

  int intern(const Affine& index);
  Instr scheduled(Instr instr) const;
  ValueId add(const Instr& instr);

  const Space& space_;
  std::vector<Instr> values_, stores_;
  std::vector<Affine> indices_;
  std::unordered_map<Instr, ValueId, Hash, Same> numbering_;
};

}  // namespace gk
