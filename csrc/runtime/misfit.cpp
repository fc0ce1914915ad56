#include "runtime/misfit.h"

#include "ir/text.h"
#include "runtime/tensors.h"
#include "support/text.h"

namespace gk {
namespace {

std::string describe(const c10::IValue& value) {
  if (value.isInt()) return str(value.toInt());
  if (!value.isTensor()) return "a " + value.tagKind();
  const at::Tensor& tensor = value.toTensor();
  if (!isPlain(tensor)) return c10::str("a tensor with ", tensor.key_set());
  return c10::str(tensor.scalar_type(), tensor.sizes(), '{', join(tensor.strides()), "} on ",
                  tensor.device());
}

}  // namespace

std::string nameOfInput(const Graph& graph, int position) {
  return str("input ", position, " (", graph.inputs()[position]->name, ')');
}

std::string describeMisfit(const Graph& graph, int position, const c10::IValue& value,
                           std::string_view cause) {
  return str(nameOfInput(graph, position), ' ', cause, ": it is ", describe(value),
             ", and the plan takes ", graph.inputs()[position]->type);
}

}  // namespace gk
