#pragma once

#include <functional>
#include <string>

#include "passes/expand/axes.h"
#include "passes/expand/destinations.h"
#include "support/error.h"

namespace gk::expanders {

// Leaves the call to ATen, which may then raise, unless `holds`.
inline void require(bool holds, const char* reasonOtherwise) {
  if (!holds) throw Unsupported(reasonOtherwise);
}

// ATen's numbers for memory formats.
enum class MemoryFormat : uint8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };

// One ATen call, as its expander sees it. Arguments go by their position in the schema, and read as
// none past its end. One that is not of the kind asked for throws Unsupported.
class Site {
 public:
  struct Context {
    Builder& builder;
    // Gives an i64 that no other call gets and that differs from run to run.
    std::function<Value()> newSeed;
    // PyTorch has no guards on these.
    std::vector<Symbol> dataDependentSymbols = {};
    DType defaultFloat = DType::F32;
    bool fillsEmpty = false;
    bool isDeterministic = false;
    // Of the call being expanded.
    Destination destination = Destination::Computed;
  };

  // `expected` holds the types that the front end gave the results: opaque or absent if none.
  // Sets the builder's device to that of the operands.
  Site(const Context& context, Argument::List arguments, const std::vector<Node*>& operands,
       std::vector<const Type*> expected);
  // The call that a _foreach op makes on the `index`th entries of its lists.
  Site element(size_t index) const;

  Builder& builder() const { return context_.builder; }
  bool onCpu() const { return builder().device.kind == Device::Kind::Cpu; }
  // Whether a kernel can scatter through indices. On CUDA, values that meet arrive in any order.
  bool canScatter() const { return onCpu() || !context_.isDeterministic; }
  // See EagerRules.
  bool fillsEmpty() const { return context_.fillsEmpty; }
  Destination destination() const { return context_.destination; }
  Value newSeed() const { return context_.newSeed(); }
  Value number(const Size& size) const { return numberOf(builder(), size); }

  const Type* expected(size_t result = 0) const;
  // One more than the last position of a tuple that is used, or 0 if it is used whole.
  size_t usedResults() const { return expected_.size(); }
  // Whether PyTorch has checked the arguments, and guards what it assumed of their sizes.
  bool isTraced() const;
  DType expectedDType(size_t result, DType otherwise) const;
  DType defaultFloat() const;
  // Leaves the call to ATen unless a <= b is proven, or was traced and can be checked per call.
  void requireAtMost(const Size& a, const Size& b) const;
  std::vector<const Type*> tensorTypes() const;

  bool isNone(size_t i) const { return at(i).as<Argument::None>() != nullptr; }
  bool isList(size_t i) const { return at(i).as<Argument::List>() != nullptr; }
  // A tensor, a number, or nothing for none.
  Value value(size_t i) const;
  Value value(size_t i, double otherwise) const;
  Values values(size_t i) const;
  Value tensor(size_t i) const;
  Value floats(size_t i) const;

  bool flag(size_t i) const;
  int64_t integer(size_t i) const;
  double real(size_t i) const;
  const std::string& text(size_t i) const;
  DType dtype(size_t i, DType otherwise) const;
  Size size(size_t i) const;
  std::optional<Size> optionalSize(size_t i) const;
  // A position in a dimension of `size`, which may count from the end.
  Size index(size_t i, const Size& size) const;
  // A lone integer counts as a list of one, and none as an empty list.
  Sizes sizes(size_t i) const;
  // As in ATen, negative dimensions count from the end, and rank 0 accepts 0 and -1.
  int dim(size_t i, int rank) const;
  // Distinct, in the order given.
  Dims dims(size_t i, int rank) const;
  // The strides of a tensor like `x` in the memory format that argument `i` names.
  Sizes strides(size_t i, Value x, MemoryFormat otherwise) const;
  // Moves to the device that argument `i` names, if any.
  void place(size_t i) const;
  // Reads the dtype, layout, device and pin_memory that a factory has from argument `i` on.
  DType tensorOptions(size_t i, DType otherwise) const;

  // A call of the op's in-place twin, with `base` as its first argument.
  Value callInPlace(Value base, std::string reason) const;

 private:
  const Argument& at(size_t i) const;
  void collectTensorTypes(const Argument::List& arguments, std::vector<const Type*>& types) const;

  const Context& context_;
  Argument::List arguments_;
  const std::vector<Node*>& operands_;
  std::vector<const Type*> expected_;
};

}  // namespace gk::expanders
