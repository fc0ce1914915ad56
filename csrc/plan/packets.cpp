#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "aten/flag_names.h"
#include "ir/text.h"
#include "loops/lower.h"
#include "options/options.h"
#include "plan/building.h"
#include "support/error.h"

namespace gk {
namespace {

std::vector<Symbol> symbolsOf(const Kernel& kernel) {
  std::vector<Symbol> symbols;
  for (const LoopNest& nest : kernel.nests) {
    nest.geometry.map([&](const Size& size) {
      size.collectSymbols(symbols);
      return 0;
    });
  }
  return symbols;
}

class StepBuilder {
 public:
  StepBuilder(Plan& plan, const Options& options)
      : plan_(plan),
        options_(options),
        users_(plan.graph.users()),
        registers_(plan.graph.size(), kNoRegister),
        deferred_(plan.graph.size()) {}

  void build() {
    for (const Node* input : plan_.graph.inputs()) addExternal({Step::Kind::Input, input}, true);
    for (const Node* input : plan_.graph.inputs()) addItemsOf(*input, false);
    const std::vector<Node*> nodes = plan_.graph.nodes();
    for (const Node* node : nodes) visit(*node);
    Step last{Step::Kind::Return, nullptr};
    for (const Node* output : plan_.graph.outputs) last.operands.push_back(materialize(*output));
    plan_.steps.push_back(std::move(last));
    markAddressedResults();
  }

 private:
  void visit(const Node& node) {
    if (node.op == Op::Input || node.op == Op::Item) return;
    if (node.kind() == OpKind::View || isShapeArithmetic(node)) {
      deferred_[node.id] = true;
    } else if (node.op == Op::Call) {
      addCall(node);
    } else if (node.op == Op::Fused) {
      addKernel(node);
    } else {
      throw Unsupported("a lone ", node.op, " is in no kernel");
    }
  }

  bool isShapeArithmetic(const Node& node) const {
    if (node.op == Op::HostSize) return true;
    if (node.op != Op::Call || node.type.kind != Type::Kind::Int || hasEffect(node)) return false;
    std::vector<Symbol> symbols;
    node.type.collectSymbols(symbols);
    return std::ranges::all_of(symbols, [&](const Symbol& s) { return bound_.contains(s.name); });
  }

  Register registerOf(const Node& node) {
    Register& assigned = registers_[node.id];
    if (assigned == kNoRegister) assigned = plan_.registerCount++;
    return assigned;
  }

  // The register of a value, after whatever steps it still needs.
  Register materialize(const Node& node) {
    if (!deferred_[node.id]) return registerOf(node);
    deferred_[node.id] = false;
    if (node.op == Op::Call) {
      addCall(node);
    } else if (node.op == Op::HostSize) {
      plan_.steps.push_back({Step::Kind::Size, &node, {}, {{registerOf(node), &node.type}}});
    } else {
      if (!node.type.layout) throw InternalError("a view without strides is outside any kernel");
      const Register base = registerOf(*baseOf(node.input(0)));
      plan_.steps.push_back({Step::Kind::View, &node, {base}, {{registerOf(node), &node.type}}});
    }
    return registerOf(node);
  }

  bool isPacketOp(const std::string& op) const {
    return options_.kernelPacket && options_.packetOps.allows(flagNameOf(op), true);
  }

  // A cluster's sizes are its packet, unless the flags rule out every op in it.
  bool isPacket(const Graph& body) const {
    return std::ranges::any_of(body.nodes(), [&](const Node* node) {
      return node->op != Op::Input && isPacketOp(node->origin ? node->origin->op : "");
    });
  }

  // Gives the arithmetic in a kernel's extents steps of its own.
  void addSizesOf(const Kernel& kernel) {
    for (const LoopNest& nest : kernel.nests) {
      for (const Size& extent : nest.geometry.extents) {
        if (extent.isConstant() || extent.asSymbol()) continue;
        const Node* size = plan_.graph.add({.op = Op::HostSize, .type = Type::integer(extent)});
        plan_.steps.push_back({Step::Kind::Size, size, {}, {{plan_.registerCount++, &size->type}}});
      }
    }
  }

  void noteWritten(Register value) {
    if (value < std::ssize(plan_.graph.inputs())) plan_.assigned.push_back(value);
  }

  void addCall(const Node& node) {
    Step step{.kind = Step::Kind::Call, .node = &node, .packet = isPacketOp(node.call->target)};
    for (const Node* operand : node.inputs) {
      if (step.packet && deferred_[operand->id] && operand->type.kind == Type::Kind::Int) {
        step.operands.push_back(plan_.registerCount++);
        step.absorbed.push_back({step.operands.back(), &operand->type});
      } else {
        step.operands.push_back(materialize(*operand));
      }
    }
    if (isWrite(&node)) noteWritten(registerOf(*destinationOf(&node)));
    addExternal(std::move(step), node.effect() == Effect::Barrier);
    addItemsOf(node, node.effect() == Effect::Barrier);
  }

  // Items follow their tuple at once, so that each element can die on its own.
  void addItemsOf(const Node& tuple, bool checked) {
    for (const Node* user : users_[tuple.id]) {
      if (user->op != Op::Item) continue;
      addExternal({Step::Kind::Item, user, {registerOf(tuple)}}, checked);
      addItemsOf(*user, checked);
    }
  }

  // Adds a step whose result gk does not lay out, and which may therefore define symbols.
  void addExternal(Step step, bool checked) {
    const Type& type = step.node->type;
    auto bind = [&](const Size& size, Binding::Source source, int dim) {
      const std::optional<Symbol> symbol = size.asSymbol();
      if (symbol && bound_.insert(symbol->name).second) {
        step.bindings.push_back({*symbol, source, dim});
      }
    };
    if (type.kind == Type::Kind::Int) bind(type.value, Binding::Source::Value, 0);
    for (int dim = 0; dim < type.rank(); ++dim) bind(type.shape[dim], Binding::Source::Size, dim);
    for (int dim = 0; type.layout && dim < type.rank(); ++dim) {
      bind(type.layout->strides[dim], Binding::Source::Stride, dim);
    }
    checked = (checked || !step.bindings.empty()) && type.kind != Type::Kind::Opaque;
    step.results.push_back({registerOf(*step.node), &type, checked});
    plan_.steps.push_back(std::move(step));
  }

  void addKernel(const Node& node) {
    Step step{.kind = Step::Kind::Kernel, .node = &node, .packet = isPacket(*node.body)};
    for (const Node* operand : node.inputs) step.operands.push_back(materialize(*operand));
    std::vector<Register> values;
    for (const Node* output : node.body->outputs) {
      if (overwritesInput(output)) {
        const std::vector<Node*>& parameters = node.body->inputs();
        const auto destination = std::ranges::find(parameters, destinationOf(output));
        values.push_back(step.operands[destination - parameters.begin()]);
        noteWritten(values.back());
        step.results.push_back({kNoRegister, &output->type});
      } else {
        values.push_back(plan_.registerCount++);
        step.results.push_back({values.back(), &output->type});
      }
    }
    for (const Node* item : users_[node.id]) registers_[item->id] = values[item->dims[0]];
    step.kernel = intern(lowerToKernel(node), node.body->outputs[0]->type.device);
    if (!step.packet) addSizesOf(*plan_.kernels[step.kernel].kernel);
    plan_.steps.push_back(std::move(step));
  }

  int intern(Kernel kernel, Device device) {
    const auto [entry, isNew] = kernels_.try_emplace(str(device, ' ', kernel.name, toText(kernel)),
                                                     static_cast<int>(plan_.kernels.size()));
    if (isNew) {
      std::vector<Symbol> symbols = symbolsOf(kernel);
      plan_.kernels.push_back(
          {std::make_shared<const Kernel>(std::move(kernel)), device, std::move(symbols)});
    }
    return entry->second;
  }

  void markAddressedResults() {
    const std::vector<int> producers = producersOf(plan_);
    for (const Step& reader : plan_.steps) {
      if (reader.kind != Step::Kind::Kernel && reader.kind != Step::Kind::View) continue;
      for (const Register operand : reader.operands) {
        Step& producer = plan_.steps[producers[operand]];
        if (producer.kind == Step::Kind::Kernel || producer.kind == Step::Kind::View) continue;
        producer.results[0].checked = producer.results[0].addressed = true;
      }
    }
  }

  Plan& plan_;
  const Options& options_;
  const std::vector<std::vector<Node*>> users_;
  // By node id. A deferred node has no step until something needs it in a register.
  std::vector<Register> registers_;
  std::vector<bool> deferred_;
  std::unordered_set<std::string> bound_;
  std::unordered_map<std::string, int> kernels_;
};

}  // namespace

void formPackets(Plan& plan, const Options& options) { StepBuilder(plan, options).build(); }

std::vector<int> producersOf(const Plan& plan) {
  std::vector<int> producers(plan.registerCount, -1);
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    for (const Result& result : plan.steps[i].results) {
      if (result.target != kNoRegister) producers[result.target] = i;
    }
  }
  return producers;
}

}  // namespace gk
