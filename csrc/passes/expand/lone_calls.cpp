#include "passes/expand/lone_calls.h"

#include <algorithm>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// Below this, a call of ATen costs more than either kernel.
constexpr int64_t kFewestElements = 1 << 16;

// What is known of a call when its kernel is chosen.
struct Case {
  const Type &operand, &result;
  const LibraryStrengths& libraries;
  const Node& node;

  // The length of the runs that lie together in the operand.
  int64_t run() const {
    for (int dim = operand.rank() - 1; dim >= 0; --dim) {
      if (operand.layout->strides[dim] == 1 && operand.shape[dim] != 1)
        return operand.shape[dim].hint();
    }
    return 1;
  }
  bool isPermuted() const { return operand.layout->strides != contiguousStrides(operand.shape); }

  // Whether an argument is a list that holds a number of at least `least`.
  bool reaches(size_t position, int64_t least) const {
    const auto& arguments = node.call->arguments;
    const auto* list =
        position < arguments.size() ? arguments[position].as<Argument::List>() : nullptr;
    return list && std::ranges::any_of(*list, [&](const Argument& element) {
             return element.as<int64_t>() && *element.as<int64_t>() >= least;
           });
  }

  // The rest are of a convolution.
  bool hasMargins() const {
    return operand.rank() == 4 && node.inputs.size() > 1 && node.input(1)->rank() == 4 &&
           reaches(4, 1);
  }
  bool isTransposed() const { return node.call->arguments.at(6) == Argument{true}; }
  int64_t filters(int dim) const { return node.input(1)->shape().at(dim).hint(); }
  int64_t outputsOfAGroup() const {
    return isTransposed() ? filters(1) : filters(0) * filters(1) / operand.shape[1].hint();
  }
};

struct Loss {
  // Flag names.
  std::string_view ops;
  const char* where;
  bool (*applies)(const Case& call);
  int64_t fewestElements = kFewestElements;
};

// Where benchmarks.ops and benchmarks.windows have gk's kernels lose.
constexpr Loss kLosses[] = {
    {"diag_embed diagonal_scatter select_scatter block_diag", ", which fills and then copies",
     [](const Case&) { return true; }},
    {"put", ", which need not lay its operand out in a row", [](const Case&) { return true; }},
    {"embedding_bag", ", which keeps each bag in registers", [](const Case&) { return true; }},
    {"flip rot90 pad tril triu index_select index_add index_copy index_reduce max_unpool2d "
     "max_unpool3d view_copy bmm baddbmm mv batch_norm group_norm",
     " on short rows", [](const Case& call) { return call.run() < 16; }},
    {"reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d "
     "replication_pad3d",
     " on short rows", [](const Case& call) { return call.run() < 128; }},
    {"pad view_copy max_unpool2d max_unpool3d", " on permuted dimensions",
     [](const Case& call) { return call.isPermuted(); }},
    {"clone roll pad reflection_pad2d replication_pad2d mv index_put index_add index_reduce "
     "tril triu unsafe_masked_index_put_accumulate",
     " on halves, which it does not widen",
     [](const Case& call) { return isHalf(call.operand.dtype); }},
    {"div fmod remainder", " at dividing int64 without AVX-512",
     [](const Case& call) {
       return call.libraries.atInt64 && call.result.dtype == DType::I64 &&
              call.node.inputs.size() > 1;
     }},
    {"sum mean", " on a few columns that fill no whole squares",
     [](const Case& call) {
       return call.run() < 16 && call.run() % 4 != 0 && call.result.numel().hint() == call.run();
     }},
    {"cummax cummin", " on one row, which it takes in one pass",
     [](const Case& call) { return call.run() == call.operand.numel().hint(); }},
    {"to", " at converting int64 without AVX-512",
     [](const Case& call) {
       return call.libraries.atInt64 && call.operand.dtype == DType::I64 &&
              isFloat(call.result.dtype) && !call.isPermuted();
     }},
    {"adaptive_avg_pool2d", " on windows of uneven sizes",
     [](const Case& call) {
       return call.result.isTensor() && !divideExactly(call.operand.numel(), call.result.numel());
     },
     kFewestElements / 128},
    {"avg_pool2d", " on short rows with margins",
     [](const Case& call) { return call.run() < 16 && call.reaches(3, 1); }, kFewestElements / 64},
    {"avg_pool2d", ", which copies no image into margins",
     [](const Case& call) { return call.isPermuted() && call.reaches(3, 1); }, kFewestElements / 4},
    {"convolution", ", which copies no image into margins",
     [](const Case& call) {
       return call.hasMargins() && call.outputsOfAGroup() >= 4 && call.outputsOfAGroup() < 32;
     }},
    {"convolution", ", which does not pack a transposed filter",
     [](const Case& call) {
       return call.hasMargins() && call.isTransposed() && !call.reaches(3, 2);
     },
     kFewestElements / 2},
    {"convolution", " on large depthwise filters",
     [](const Case& call) {
       return call.hasMargins() && call.isPermuted() && call.filters(1) == 1 &&
              call.filters(2) * call.filters(3) >= 25;
     },
     kFewestElements / 4},
};

bool passesOn(const Node* node) {
  return node->op == Op::Item || (node->call && node->call->aliases);
}

// Such as a norm's statistics, which cost nothing to store.
bool isTrifle(const Type& type) { return type.numel().hint() < kFewestElements / 16; }

}  // namespace

std::vector<bool> findLoneCalls(const Graph& graph) {
  std::vector<bool> isLone(graph.size(), true);
  for (const Node* user : graph.nodes()) {
    if (!expanderOf(user) || (passesOn(user) && !isAssignment(*user))) continue;
    for (const Node* source : user->inputs) {
      if (!source->type.isTensor() || isTrifle(source->type)) continue;
      while (passesOn(source) && !source->inputs.empty()) source = source->input(0);
      if (expanderOf(source)) isLone[source->id] = isLone[user->id] = false;
    }
  }
  return isLone;
}

std::optional<std::string> findFasterKernel(const Node& call, const std::string& flagName,
                                            const LibraryStrengths& libraries) {
  if (call.inputs.empty()) return std::nullopt;
  const Type& operand = call.input(0)->type;
  if (!operand.isTensor() || !operand.layout || operand.device.kind != Device::Kind::Cpu)
    return std::nullopt;
  for (const Loss& loss : kLosses) {
    if (operand.numel().hint() < loss.fewestElements) continue;
    const bool isNamed = str(' ', loss.ops, ' ').find(str(' ', flagName, ' ')) != std::string::npos;
    if (isNamed && loss.applies({operand, call.type, libraries, call}))
      return str("it has nothing to fuse with, and ATen is faster", loss.where);
  }
  return std::nullopt;
}

}  // namespace gk::expanders
