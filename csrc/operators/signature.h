#pragma once

#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <optional>

#include "ir/graph.h"
#include "runtime/program.h"

namespace gk {

// All that a compiled program assumes of a call's inputs.
struct Signature {
  using Integers = c10::SmallVector<int64_t, 64>;

  // Nothing where no kernel can take the inputs: subclasses, empty tensors, complex numbers.
  static std::optional<Signature> of(c10::ArrayRef<c10::IValue> inputs);

  // PyTorch's switches, dtypes, devices, ranks, which sizes are 1, how strides follow from sizes,
  // and float arguments.
  Integers form;
  // The other sizes, strides and integer arguments. Each is at least 2.
  Integers extents;
};

// The extents that one program serves: each is a constant, or a symbol that several may share.
class ExtentPattern {
 public:
  // Constants for the extents that all examples agree on, and a symbol for each other course that
  // extents take through the examples.
  explicit ExtentPattern(const std::vector<const Signature*>& examples);

  bool matches(const Signature& signature) const;
  bool hasSymbols() const;
  // Of each extent.
  Sizes sizes() const;
  // `region` with types on its inputs, and with arguments that have no type written into its calls.
  Graph apply(const Graph& region, c10::ArrayRef<c10::IValue> inputs) const;

 private:
  struct Entry {
    int64_t example;
    // The first extent that has the same symbol, or none for a constant.
    std::optional<size_t> symbol;
  };

  std::vector<Entry> entries_;
};

// With constant sizes. Opaque for what kernels cannot take.
Type concreteTypeOf(const c10::IValue& value);

}  // namespace gk
