// The thresholds come from timing each route on two cores of Zen 4 and of Zen 5.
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
// How many times a convolution's filters must outnumber its positions for a matmul to pay.
constexpr int64_t kHeavyWeight = 4;

Given text(std::string_view value) { return Argument{std::string(value)}; }

std::string reasonFor(std::string_view library, const Epilogue& epilogue) {
  return str("it is a library op, which ", library, " runs",
             epilogue.activation ? " together with " + epilogue.activation->call->target : "");
}

Node* reshaped(Builder& builder, Node* x, const Sizes& shape) {
  if (x->type.isTensor() && x->shape() == shape) return x;
  return emit(builder, "aten.reshape.default", {x, shape}, Type::tensor(DType::F32, shape));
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
        libraries_(libraries),
        epilogues_(graph, options),
        isFrozen_(findFrozen(graph)),
        isFolded_(graph.size()) {}

  Node* route(Builder& builder, const Node& node) {
    if (isFolded_[node.id]) return node.input(0);
    const Device::Kind device = node.type.device.kind;
    if (device == Device::Kind::Cuda) return matmulOnCuda(builder, node);
    if (device != Device::Kind::Cpu || node.dtype() != DType::F32) return nullptr;
    return libraries_.hasOneDnn && isImageConvolution(node) ? convolution(builder, node) : nullptr;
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

  // Where an image is small and its filters many, a convolution mostly repacks its weights. A
  // matmul of the image's patches does that a block at a time, in cache.
  Node* convolutionAsMatmul(Builder& builder, const Node& node, const Sizes& stride,
                            const Sizes& padding) const {
    Node* weight = operandAt(node, 1);
    const Sizes& shape = node.shape();
    const Sizes& filter = weight->shape();
    const auto matrix = [&](Node* x, const Sizes& order, const Sizes& extents) {
      return reshaped(builder, emit(builder, "aten.permute.default", {x, order}), extents);
    };
    Node* patches =
        emit(builder, "aten.constant_pad_nd.default",
             {operandAt(node, 0), Sizes{padding[1], padding[1], padding[0], padding[0]}, Size(0)});
    for (const int dim : {2, 3}) {
      patches =
          emit(builder, "aten.unfold.default", {patches, Size(dim), filter[dim], stride[dim - 2]});
    }
    const Size positions = shape[0] * shape[2] * shape[3];
    const Size depth = filter[1] * filter[2] * filter[3];
    Node* product = emit(builder, "aten.linear.default",
                         {matrix(patches, {0, 2, 3, 4, 5, 1}, {positions, depth}),
                          matrix(weight, {0, 2, 3, 1}, {shape[1], depth}), operandAt(node, 2)});
    Node* pixels = reshaped(builder, product, {shape[0], shape[2], shape[3], shape[1]});
    return emitCopy(builder, emit(builder, "aten.permute.default", {pixels, Sizes{0, 3, 1, 2}}),
                    node.type);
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
    const Size positions = node.shape()[0] * node.shape()[2] * node.shape()[3];
    if (!isFrozen && isStatic(image->type) && isStatic(weight->type) && isChannelsLast(weight) &&
        *groups.as<int64_t>() == 1 && dilation == Sizes{1, 1} &&
        provablyAtMost(positions * kHeavyWeight, node.shape()[1])) {
      return convolutionAsMatmul(builder, node, *stride, *padding);
    }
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
