#include "runtime/cuda/recordable.h"

#include <algorithm>

#include "aten/facts.h"

namespace gk::cuda {
namespace {

// The backward of this kernel looks for its seed on the device if it is being captured, and on the
// host if not. Forward and backward would have to be captured together or not at all.
bool hasHostSeed(const Call& call) {
  if (call.target.find("efficient_attention") == std::string::npos) return false;
  const auto dropout = std::ranges::find_if(
      call.arguments, [](const Argument& argument) { return argument.as<double>() != nullptr; });
  return dropout != call.arguments.end() && *dropout->as<double>() != 0;
}

bool isElsewhere(const Node* node, Device device) {
  return node->type.isTensor() && node->type.device != device;
}

}  // namespace

int recordableLaunches(const Graph& graph, Device device) {
  const auto elsewhere = [&](const Node* node) { return isElsewhere(node, device); };
  int launches = 0;
  for (const Node* node : graph.nodes()) {
    if (node->type.isTensor() && node->type.device.kind == Device::Kind::Cuda && elsewhere(node))
      return 0;
    if (node->op == Op::Fused && !std::ranges::any_of(node->body->outputs, elsewhere)) ++launches;
    if (node->op != Op::Call) continue;
    const std::string& target = node->call->target;
    const bool readsHost =
        target == "aten._local_scalar_dense.default" && elsewhere(node->input(0));
    if (target.starts_with("py.") || readsHost || enqueuesNothing(target)) continue;
    const bool staysOnDevice = !elsewhere(node) && std::ranges::none_of(node->inputs, elsewhere);
    if (!takesSeedsOnHost(target) && !(isSafeToCapture(target) && staysOnDevice)) return 0;
    if (hasHostSeed(*node->call)) return 0;
    ++launches;
  }
  return launches;
}

}  // namespace gk::cuda
