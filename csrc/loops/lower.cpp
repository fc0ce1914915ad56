#include "loops/lower.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "loops/fragment.h"
#include "support/error.h"

namespace gk {
namespace {

// "aten.native_layer_norm.default" gives "layer_norm".
std::string shortName(std::string_view op) {
  op.remove_prefix(op.find('.') + 1);
  op = op.substr(0, op.find('.'));
  for (const std::string_view prefix : {"_", "native_"}) {
    if (op.starts_with(prefix)) op.remove_prefix(prefix.size());
  }
  std::string name;
  std::ranges::copy_if(op, std::back_inserter(name),
                       [](unsigned char c) { return c < 0x80 && (std::isalnum(c) || c == '_'); });
  while (name.ends_with('_')) name.pop_back();
  return name;
}

std::string nameOf(const Graph& body) {
  constexpr size_t kMostOps = 6;
  std::vector<std::string> names;
  for (const Node* node : body.nodes()) {
    const bool isIncidental =
        node->op == Op::Input || node->op == Op::Constant || node->kind() == OpKind::View;
    if (isIncidental || names.size() == kMostOps) continue;
    std::string name = node->origin ? shortName(node->origin->op) : str(node->op);
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(std::move(name));
  }
  return names.empty() ? "fill" : join(names, "_");
}

Kernel lower(const Graph& body, const std::vector<int>& nestOfOutput) {
  Kernel kernel{nameOf(body)};
  std::vector<int> bufferOf(body.size(), -1);
  const bool runsOnCuda =
      !body.outputs.empty() && body.outputs[0]->type.device.kind == Device::Kind::Cuda;
  for (const auto* tensors : {&body.inputs(), &body.outputs}) {
    for (const Node* tensor : *tensors) {
      if (bufferOf[tensor->id] >= 0 || tensor->kind() == OpKind::View) {
        throw Unsupported("each result of a kernel needs storage of its own");
      }
      bufferOf[tensor->id] = static_cast<int>(kernel.buffers.size());
      const bool isOnHost = tensor->type.device.kind == Device::Kind::Cpu;
      kernel.buffers.push_back({.dtype = tensor->dtype(), .hostScalar = runsOnCuda && isOnHost});
    }
  }

  std::map<int, std::vector<const Node*>> groups;
  for (size_t i = 0; i < body.outputs.size(); ++i)
    groups[nestOfOutput[i]].push_back(body.outputs[i]);
  for (auto& [group, results] : groups) {
    std::ranges::sort(results, {}, &Node::id);
    auto nests = lowerFragment({results, [](const Node* node) { return node->op == Op::Input; }});
    if (!nests) throw Unsupported("the results of ", kernel.name, " do not fit one loop nest");
    std::ranges::move(*nests, std::back_inserter(kernel.nests));
  }
  for (LoopNest& nest : kernel.nests) {
    for (Instr& instr : nest.body) {
      if (instr.buffer < 0) continue;
      instr.buffer = bufferOf[instr.buffer];
      if (instr.kind != Instr::Kind::Load) kernel.buffers[instr.buffer].written = true;
    }
  }
  return kernel;
}

}  // namespace

Kernel lowerToKernel(const Node& fused) { return lower(*fused.body, fused.dims); }

Kernel lowerToKernel(const Graph& body) {
  return lower(body, std::vector<int>(body.outputs.size()));
}

}  // namespace gk
