#include "operators/region_graph.h"

#include <algorithm>

#include "operators/schema.h"
#include "regions/format.h"
#include "support/error.h"

namespace gk {
namespace {

Graph read(std::string_view transcription) {
  try {
    Graph graph = readTranscription(transcription);
    completeCalls(graph);
    return graph;
  } catch (const BadInput& error) {
    C10_THROW_ERROR(ValueError, str("torch_gk cannot read a transcription: ", error.what()));
  }
}

// A fake tensor names the device that it stands for.
bool isMeta(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().device().is_meta();
}

// The length of a list depends on the inputs, so it is checked as Python's unpacking checks it.
void checkUnpacking(const c10::IValue& result, size_t expected, const std::string& op) {
  TORCH_CHECK(result.isTuple() || result.isList(), op, " does not return several values");
  const size_t count = elementsOf(result).size();
  TORCH_CHECK(result.isTuple() ? count >= expected : count == expected, "expected ", expected,
              " values from ", op, ", but got ", count);
}

}  // namespace

RegionGraph::RegionGraph(std::string_view transcription)
    : interpreter_(read(transcription), Autograd::Recording), unpacked_(graph().size()) {
  for (const Node* item : graph().nodesOf(Op::Item)) {
    size_t& unpacked = unpacked_[item->input(0)->id];
    unpacked = std::max(unpacked, static_cast<size_t>(item->dims[0]) + 1);
  }
}

void RegionGraph::checkInputCount(const Stack& inputs) const {
  TORCH_CHECK_VALUE(inputs.size() == graph().inputs().size(), "this gk region takes ",
                    graph().inputs().size(), " inputs, not ", inputs.size());
}

Stack RegionGraph::run(const Stack& inputs, const Observe& observe) const {
  checkInputCount(inputs);
  // The text may come from any file, and ATen trusts its callers.
  const Interpreter::Observer checks{
      [](const Node& node, BoundCall::Operands operands) { checkOperands(*node.call, operands); },
      [&](const Node& node, const c10::IValue& value) {
        if (unpacked_[node.id] > 0) checkUnpacking(value, unpacked_[node.id], node.call->target);
        if (observe) observe(node, value);
      }};
  Stack outputs = std::ranges::any_of(inputs, isMeta)
                      ? Interpreter(onMetaDevice(graph()), Autograd::Recording).run(inputs, checks)
                      : interpreter_.run(inputs, checks);
  for (size_t i = 0; i < outputs.size(); ++i) {
    c10::IValue& output = outputs[i];
    TORCH_CHECK(output.isTensor(), "a gk region must return tensors, but %",
                graph().outputs[i]->name, " is of the kind ", output.tagKind());
    // A conversion may have returned an input.
    const auto isOutput = [&](const c10::IValue& input) { return input.is(output); };
    if (std::ranges::any_of(inputs, isOutput)) output = output.toTensor().clone();
  }
  return outputs;
}

}  // namespace gk
