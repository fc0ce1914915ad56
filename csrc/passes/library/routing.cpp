#include "passes/library/routing.h"

#include <algorithm>

#include "passes/library/calls.h"
#include "passes/library/epilogues.h"
#include "passes/rewrite.h"
#include "support/text.h"

namespace gk {
namespace {

using namespace library;  // NOLINT(google-build-using-namespace)

// In multiply-adds. A call of oneDNN takes about 15 microseconds to start.
constexpr int64_t kWorthACall = 1 << 20;

Given text(std::string_view value) { return Argument{std::string(value)}; }

std::string reasonFor(std::string_view library, const Epilogue& epilogue) {
  return str("it is a library op, which ", library, " runs",
             epilogue.activation ? " together with " + epilogue.activation->call->target : "");
}

bool isContiguous(const Node* x) { return hasStrides(x->type, contiguousStrides(x->shape())); }

bool isBiasOf(const Node* bias, const Node& call, int dim) {
  return bias && bias->dtype() == call.dtype() && bias->shape() == Sizes{call.shape()[dim]} &&
         isContiguous(bias);
}

class Router {
 public:
  Router(const Graph& graph, const Options& options, const Libraries& libraries)
      : graph_(graph),
        options_(options),
        libraries_(libraries),
        epilogues_(graph, options),
        isFrozen_(findFrozen(graph)),
        isFolded_(graph.size()) {}

  Node* route(Builder& builder, const Node& node) {
    if (isFolded_[node.id]) return node.input(0);
    const Device::Kind device = node.type.device.kind;
    if (device == Device::Kind::Cuda) return matmulOnCuda(builder, node);
    if (device != Device::Kind::Cpu || node.dtype() != DType::F32) return nullptr;
    const bool isOneDnns = libraries_.hasOneDnn && isImageConvolution(node) &&
                           !isOwnWork(node, options_, libraries_.strengths);
    return isOneDnns ? convolution(builder, node) : nullptr;
  }

 private:
  const Node& original(const Node& node) const { return *graph_.nodes()[node.id]; }
  bool isFrozenAt(const Node& node, size_t position) const {
    return isFrozen_[operandAt(original(node), position)->id];
  }

  Epilogue takeEpilogue(const Node& node) {
    const Epilogue epilogue = epilogues_.after(original(node));
    if (epilogue.activation) isFolded_[epilogue.activation->id] = true;
    return epilogue;
  }

  static bool isPlainAddmm(const Node& node) {
    return isCallOf(node, "aten.addmm.default") && node.rank() == 2 &&
           isBiasOf(operandAt(node, 0), node, 1) && argumentIs(node, 3, {int64_t{1}}) &&
           argumentIs(node, 4, {int64_t{1}});
  }

  // cuBLASLt has the tanh form of GELU, and a ReLU whose handling of NaN is not documented.
  Node* matmulOnCuda(Builder& builder, const Node& node) {
    if (!isPlainAddmm(node) || epilogues_.after(original(node)).algorithm != "tanh") return nullptr;
    return emitLibraryCall(builder, "aten._addmm_activation.default",
                           {operandAt(node, 0), operandAt(node, 1), operandAt(node, 2), Size(1),
                            Size(1), Argument{true}},
                           node.type, reasonFor("cuBLASLt", takeEpilogue(node)));
  }

  Node* convolution(Builder& builder, const Node& node) {
    Node* image = operandAt(node, 0);
    Node* weight = operandAt(node, 1);
    Node* bias = operandAt(node, 2);
    const auto stride = integersAt(node, 3, 2), padding = integersAt(node, 4, 2),
               dilation = integersAt(node, 5, 2);
    const Argument& groups = node.call->arguments[8];
    const auto isChannelsLast = [](const Node* x) {
      return hasStrides(x->type, channelsLast(x->type).layout->strides);
    };
    if (!stride || !padding || !dilation || !groups.as<int64_t>() || !isChannelsLast(&node) ||
        !isChannelsLast(image) || (bias && !isBiasOf(bias, node, 1)) ||
        (node.type.numel() * weight->type.numel()).hint() < kWorthACall * node.shape()[1].hint()) {
      return nullptr;
    }
    const bool isFrozen = isFrozenAt(node, 1);
    const Epilogue epilogue = takeEpilogue(node);
    if (!isFrozen && !epilogue.activation) return nullptr;
    if (isFrozen) {
      Sizes typical;
      for (const Size& size : image->shape()) typical.emplace_back(size.hint());
      weight = emit(builder, "mkldnn._reorder_convolution_weight.default",
                    {weight, *padding, *stride, *dilation, groups, typical});
    }
    return emitLibraryCall(builder, "mkldnn._convolution_pointwise.default",
                           {image, weight, bias, *padding, *stride, *dilation, groups,
                            text(epilogue.name), Sizes{}, text(epilogue.algorithm)},
                           node.type, reasonFor("oneDNN", epilogue));
  }

  const Graph& graph_;
  const Options& options_;
  const Libraries& libraries_;
  const EpilogueFinder epilogues_;
  const std::vector<bool> isFrozen_;
  std::vector<bool> isFolded_;
};

}  // namespace

bool routeToLibraries(Graph& graph, const Options& options, const Libraries& libraries) {
  const Graph original = graph.clone();
  Router router(original, options, libraries);
  return rewrite(graph,
                 [&](Builder& builder, const Node& node) { return router.route(builder, node); });
}

}  // namespace gk
