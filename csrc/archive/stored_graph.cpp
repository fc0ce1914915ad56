#include "archive/stored_graph.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <functional>
#include <map>

#include "aten/facts.h"
#include "ir/text.h"
#include "operators/effects.h"
#include "operators/schema.h"
#include "passes/rewrite.h"
#include "plan/host_ops.h"
#include "runtime/bound_argument.h"
#include "runtime/control_flow.h"
#include "support/error.h"

namespace gk {
namespace {

using c10::TypeKind;

// Operators that take addresses or indices on trust, reach beyond the process, or exist for tests.
constexpr std::string_view kUnsafe[] = {"aten._reshape_alias",
                                        "aten._sparse_",
                                        "aten.sparse_",
                                        "aten.max_pool2d_with_indices_backward",
                                        "aten.max_pool3d_with_indices_backward",
                                        "aten.adaptive_max_pool2d_backward",
                                        "aten.adaptive_max_pool3d_backward",
                                        "aten.fractional_max_pool2d_backward",
                                        "aten.fractional_max_pool3d_backward",
                                        "aten.embedding_dense_backward",
                                        "aten._embedding_bag_backward",
                                        "aten._embedding_bag_dense_backward",
                                        "aten._embedding_bag_per_sample",
                                        "_quantized.",
                                        "aten._nested_",
                                        "aten._test_",
                                        "aten.set",
                                        "inductor",
                                        "_inductor",
                                        "debugprims.",
                                        "_test.",
                                        "static_runtime.",
                                        "profiler.",
                                        "fsdp.",
                                        "symm_mem.",
                                        "mkldnn",
                                        "mkl.",
                                        "onednn.",
                                        "sparse.",
                                        "c10d_functional"};

constexpr std::string_view kCpuAttention =
    "aten._scaled_dot_product_flash_attention_for_cpu.default";

constexpr int kMostResults = 1 << 16;

using Edit = std::function<void(Graph&)>;

// Applies `edit` to the graph, and to a copy of each subgraph below it.
void editThroughout(Graph& graph, const Edit& edit) {
  std::map<std::shared_ptr<const Graph>, std::shared_ptr<const Graph>> copies;
  const std::function<void(Argument&)> visit = [&](Argument& argument) {
    if (auto* list = std::get_if<Argument::List>(&argument.value))
      std::ranges::for_each(*list, visit);
    auto* subgraph = std::get_if<Argument::Subgraph>(&argument.value);
    if (!subgraph) return;
    std::shared_ptr<const Graph>& copy = copies[subgraph->graph];
    if (!copy) {
      Graph edited = subgraph->graph->clone();
      editThroughout(edited, edit);
      copy = std::make_shared<const Graph>(std::move(edited));
    }
    subgraph->graph = copy;
  };
  for (Node* node : graph.nodesOf(Op::Call)) {
    if (!isControlFlow(node->call->target)) continue;
    Call call = *node->call;
    std::ranges::for_each(call.arguments, visit);
    node->call = std::make_shared<const Call>(std::move(call));
  }
  edit(graph);
}

void editCalls(Graph& graph, const std::function<void(Call&, const Node&)>& edit) {
  for (Node* node : graph.nodesOf(Op::Call)) {
    Call call = *node->call;
    edit(call, *node);
    node->call = std::make_shared<const Call>(std::move(call));
  }
}

bool callsOperator(const Call& call) {
  return !isControlFlow(call.target) && findHostOp(call.target) == nullptr;
}

// Checks calls, and works out again what their clauses say.
class Admission {
 public:
  void operator()(Graph& graph) {
    for (const Node* node : graph.nodes()) {
      if (node->op != Op::Input && node->op != Op::Call && node->op != Op::Item)
        throw BadInput("%", node->name, " is a primitive");
      if (node->type.layout && node->type.layout->offset != 0)
        throw BadInput("the type of %", node->name, " has an offset");
      if (node->op == Op::Item && node->dims[0] >= kMostResults)
        throw BadInput("%", node->name, " is past the limit of ", kMostResults, " results");
    }
    editCalls(graph, [&](Call& call, const Node& node) {
      try {
        admit(call);
      } catch (const BadInput& error) {
        throw BadInput(error.what(), node.origin->line.empty() ? "" : ", at ", node.origin->line);
      }
    });
  }

 private:
  // What is known of an operator whatever its arguments.
  struct Known {
    const c10::FunctionSchema* schema;
    Call effects;
  };

  void admit(Call& call) {
    if (call.target == "python.call")
      throw BadInput(call.reason.empty() ? "it calls Python" : call.reason);
    if (call.writes) throw BadInput(call.target, " has a clause that is the compiler's own");
    call.reason.clear();
    // Binding checks its name and its form.
    if (isControlFlow(call.target)) bindControlFlow(call, [](const Callee&) { return Runner(); });
    if (!callsOperator(call)) return;
    auto found = known_.find(call.target);
    if (found == known_.end()) found = known_.emplace(call.target, lookUp(call)).first;
    const auto& [schema, effects] = found->second;
    completeArguments(*schema, call);
    requireConstantEnums(*schema, call);
    call.effect = std::max(call.effect, effects.effect);
    call.aliases = effects.aliases;
  }

  static Known lookUp(const Call& call) {
    const std::string& target = call.target;
    const auto covers = [&](std::string_view prefix) { return target.starts_with(prefix); };
    // gk's other operators run graphs that have passed none of these checks.
    const bool hidesAGraph = covers("gk.") && target != "gk._attend.default";
    if (hidesAGraph || std::ranges::any_of(kUnsafe, covers) || opensFile(target) ||
        isCollective(target))
      throw BadInput("a saved program may not call ", target);
    Known known{&schemaOf(call), {target}};
    // Others could resize a tensor after it has been compared with its type.
    if (known.schema->is_mutable() && isPyTorchs(target) && target != "aten.copy_.default")
      throw BadInput("a saved program may not call ", target);
    deriveEffects(*known.schema, known.effects);
    return known;
  }

  static const c10::FunctionSchema& schemaOf(const Call& call) {
    try {
      return findOperator(call.target).schema();
    } catch (const BadInput& error) {
      throw BadInput(error.what(), call.target.starts_with("aten.")
                                       ? " in this release of PyTorch"
                                       : ". Load the library that defines it first");
    }
  }

  // ATen indexes tables by these without looking at them first.
  static void requireConstantEnums(const c10::FunctionSchema& schema, const Call& call) {
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      if (!call.arguments[i].as<Argument::Operand>()) continue;
      const c10::Argument& formal = schema.arguments()[i];
      const TypeKind kind = withoutOptional(formal.real_type())->kind();
      if (kind == TypeKind::ScalarTypeType || kind == TypeKind::LayoutType ||
          kind == TypeKind::MemoryFormatType)
        throw BadInput("the argument ", formal.name(), " of ", call.target, " is no constant");
    }
  }

  std::map<std::string, Known> known_;
};

void dropDefaults(Call& call, const Node& /*node*/) {
  if (!callsOperator(call)) return;
  const std::vector<c10::Argument>& formals = findOperator(call.target).schema().arguments();
  for (; !call.arguments.empty(); call.arguments.pop_back()) {
    const std::optional<c10::IValue>& preset = formals[call.arguments.size() - 1].default_value();
    // Floats stay, since 0.0 equals -0.0.
    if (!preset || preset->isDouble() || literalOf(*preset) != call.arguments.back()) return;
  }
}

// The entry that picks among a device's own kernels, in the place of the CPU's.
Node* attendAnywhere(Builder& builder, const Node& item) {
  if (item.op != Op::Item || item.dims[0] != 0 || !item.input(0)->call) return nullptr;
  Node node = *item.input(0);
  if (node.call->target != kCpuAttention) return nullptr;
  const auto heads = [&](int i) {
    const bool hasHeads = i < std::ssize(node.inputs) && node.input(i)->rank() == 4;
    return hasHeads ? node.input(i)->shape()[1] : Size();
  };
  const Argument::List& given = node.call->arguments;
  const Argument &dropout = given[3], &isCausal = given[4], &mask = given[5], &scale = given[6];
  node.call = std::make_shared<const Call>(
      Call{"aten.scaled_dot_product_attention.default",
           {given[0], given[1], given[2], mask, dropout, isCausal, scale, {heads(0) != heads(1)}},
           Effect::Ordered});
  node.type = item.type;
  return builder.graph().add(std::move(node));
}

}  // namespace

std::string writeStoredGraph(std::string_view transcription) {
  Graph graph = readStoredGraph(transcription);
  editThroughout(graph, [](Graph& part) {
    editCalls(part, dropDefaults);
    for (Node* node : part.nodes()) node->origin = nullptr;
  });
  return toText(graph);
}

Graph readStoredGraph(std::string_view text) {
  Graph graph = parseGraph(text);
  editThroughout(graph, Admission());
  return graph;
}

Graph movedTo(const Graph& graph, c10::Device device, bool cpuStays) {
  const Device target = device.is_cpu()    ? Device{}
                        : device.is_cuda() ? Device{Device::Kind::Cuda, device.index()}
                                           : Device{Device::Kind::Other};
  const auto moveArguments = [&](Call& call, const Node& /*node*/) {
    if (!callsOperator(call)) return;
    // So that it goes once nothing reads it.
    if (call.target == kCpuAttention && !device.is_cpu()) call.effect = Effect::None;
    const std::vector<c10::Argument>& formals = findOperator(call.target).schema().arguments();
    for (size_t i = 0; i < formals.size(); ++i) {
      const auto* name = call.arguments[i].as<std::string>();
      if (name && withoutOptional(formals[i].type())->kind() == TypeKind::DeviceObjType &&
          !(cpuStays && *name == "cpu"))
        call.arguments[i] = {device.str()};
    }
  };
  Graph moved = graph.clone();
  editThroughout(moved, [&](Graph& part) {
    for (Node* node : part.nodes()) {
      if (node->type.isTensor() && !(cpuStays && node->type.device == Device{}))
        node->type.device = target;
    }
    editCalls(part, moveArguments);
    if (!device.is_cpu() && rewrite(part, attendAnywhere)) part.removeDeadNodes();
  });
  return moved;
}

}  // namespace gk
