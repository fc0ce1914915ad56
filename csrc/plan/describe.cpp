#include "plan/describe.h"

#include <algorithm>
#include <map>

#include "ir/text.h"
#include "support/text.h"

namespace gk {
namespace {

using Kind = StepDescription::Kind;

template <typename T>
void addOnce(std::vector<T>& items, const T& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

// Equal constants are merged, so the origin of one says nothing of the kernels that use it.
bool isSharedConstant(const Node* node) {
  return node->kind() == OpKind::View ? isSharedConstant(node->input(0)) : node->op == Op::Constant;
}

void addOrigins(StepDescription& box, const std::vector<const Node*>& nodes) {
  std::map<int, const Origin*> origins;
  for (const Node* node : nodes) {
    if (!node->origin || node->op == Op::Input || isSharedConstant(node)) continue;
    origins[node->origin->position] = node->origin.get();
  }
  for (const auto& [position, origin] : origins) {
    box.ops.push_back(origin->op);
    box.positions.push_back(position);
    if (!origin->line.empty()) addOnce(box.lines, origin->line);
    if (!origin->module.empty()) addOnce(box.modules, origin->module);
  }
}

StepDescription boxOfCall(const Node& node) {
  const Call& call = *node.call;
  const bool onHost = call.target.starts_with("py.") || call.target.starts_with("aten.sym_") ||
                      call.target == "aten._assert_scalar.default";
  StepDescription box{onHost ? Kind::Host : Kind::Fallback,
                      call.standsIn || call.writes ? node.origin->op : call.target};
  if (!onHost) box.reason = call.reason;
  addOrigins(box, {&node});
  return box;
}

StepDescription boxOf(const Plan& plan, const Step& step) {
  if (step.kind == Step::Kind::Return) return {Kind::Output, "output"};
  if (step.kind == Step::Kind::Input) return {Kind::Input, step.node->name};
  if (step.kind == Step::Kind::Size) return {Kind::Host, str(step.node->type.value)};
  if (step.kind == Step::Kind::Kernel) {
    StepDescription box{Kind::Kernel, plan.kernels[step.kernel].kernel->name};
    addOrigins(box, {step.node->body->nodes().begin(), step.node->body->nodes().end()});
    return box;
  }
  return boxOfCall(*step.node);
}

void addTypes(StepDescription& box, const Step& step) {
  for (const Result& result : step.results) {
    if (result.type->kind != Type::Kind::Opaque) box.types.push_back(str(*result.type));
  }
}

// The elements that one load or store touches.
int64_t elementsOf(const Instr& access, const Geometry& geometry) {
  const bool gathers = access.offset() != kNoValue;
  const int gatheredAxes = access.perElement ? geometry.rank() : geometry.keptRank;
  int64_t elements = 1;
  for (int axis = 0; axis < geometry.axisCount(); ++axis) {
    if (geometry.indices[access.index].strides[axis] != 0 || (gathers && axis < gatheredAxes)) {
      elements *= geometry.extent(axis);
    }
  }
  return elements;
}

}  // namespace

Description describe(const Plan& plan,
                     const std::function<void(const Step&, StepDescription&)>& complete) {
  Description boxes;
  std::vector<int> boxOfRegister(plan.registerCount, -1);
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::View || step.kind == Step::Kind::Item) {
      const int source = boxOfRegister[step.results[0].target] = boxOfRegister[step.operands[0]];
      if (step.kind == Step::Kind::Item) addTypes(boxes[source], step);
      continue;
    }
    StepDescription box = boxOf(plan, step);
    addTypes(box, step);
    for (const Register operand : step.operands) {
      if (boxOfRegister[operand] >= 0) addOnce(box.inputs, boxOfRegister[operand]);
    }
    for (const Result& result : step.results) {
      if (result.target != kNoRegister) boxOfRegister[result.target] = std::ssize(boxes);
    }
    if (step.kind == Step::Kind::Kernel) {
      for (size_t i = 0; i < step.operands.size(); ++i) {
        int& source = boxOfRegister[step.operands[i]];
        const bool isExplained = i < step.node->whyApart.size() && !step.node->whyApart[i].empty();
        if (isExplained) box.apart.emplace(source, step.node->whyApart[i]);
        if (plan.kernels[step.kernel].kernel->buffers[i].written) source = std::ssize(boxes);
      }
    }
    if (box.kind == Kind::Kernel || box.kind == Kind::Fallback) {
      for (const Node* operand : step.node->inputs) {
        if (operand->type.isTensor()) box.operands.push_back(str(operand->type));
      }
      complete(step, box);
    }
    boxes.push_back(std::move(box));
  }
  return boxes;
}

Description describeUnfused(const Graph& transcription, const std::string& reason) {
  Description boxes;
  std::vector<int> boxOfNode;
  const auto add = [&](StepDescription box, const std::vector<Node*>& operands) {
    if (box.kind == Kind::Fallback) box.reason = reason;
    for (const Node* operand : operands) addOnce(box.inputs, boxOfNode[operand->id]);
    boxes.push_back(std::move(box));
    return static_cast<int>(boxes.size()) - 1;
  };
  for (const Node* node : transcription.nodes()) {
    if (node->op == Op::Item) {
      boxOfNode.push_back(boxOfNode[node->input(0)->id]);
      continue;
    }
    StepDescription box = node->call ? boxOfCall(*node) : StepDescription{Kind::Input, node->name};
    boxOfNode.push_back(add(std::move(box), node->inputs));
  }
  add({Kind::Output, "output"}, transcription.outputs);
  return boxes;
}

int64_t bytesMovedBy(const Kernel& kernel, const std::vector<Geometry>& geometries) {
  int64_t bytes = 0;
  for (size_t i = 0; i < kernel.nests.size(); ++i) {
    for (const Instr& instr : kernel.nests[i].body) {
      if (instr.buffer < 0) continue;
      bytes += elementsOf(instr, geometries[i]) * byteWidth(kernel.buffers[instr.buffer].dtype);
    }
  }
  return bytes;
}

int64_t flopsOf(const Kernel& kernel, const std::vector<Geometry>& geometries) {
  int64_t flops = 0;
  for (size_t i = 0; i < kernel.nests.size(); ++i) {
    for (const Instr& instr : kernel.nests[i].body) {
      if (instr.kind != Instr::Kind::Contract && instr.kind != Instr::Kind::ContractRow) continue;
      flops +=
          geometries[i].volume(0, geometries[i].axisCount()) * (instr.dtype == DType::F64 ? 4 : 2);
    }
  }
  return flops;
}

}  // namespace gk
