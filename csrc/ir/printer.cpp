#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <map>
#include <sstream>
#include <unordered_set>

#include "ir/text.h"
#include "support/text.h"

namespace gk {
namespace {

std::string quoted(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') out += '\\';
    out += c == '\n' ? 'n' : c;
  }
  return out + '"';
}

void printType(std::ostream& out, const Type& type, const std::optional<Layout>& implied) {
  if (type.kind == Type::Kind::Opaque) {
    out << "opaque";
  } else if (type.kind == Type::Kind::Int) {
    out << "int(" << type.value << ")";
  } else {
    out << type.dtype << "[" << join(type.shape) << "]";
    if (type.layout && type.layout != implied) {
      out << "{" << join(type.layout->strides);
      if (type.layout->offset != 0) out << "; " << type.layout->offset;
      out << "}";
    }
    if (type.device.kind != Device::Kind::Cpu) out << "@" << type.device;
  }
}

class Printer {
 public:
  Printer(std::ostream& out, const Graph& graph, int depth)
      : out_(out), graph_(graph), indent_(static_cast<size_t>(depth) * 2, ' '), depth_(depth) {
    std::unordered_set<std::string> taken;
    for (const Node* node : graph.nodes()) {
      std::string name = node->name.empty() ? std::to_string(node->id) : node->name;
      while (!taken.insert(name).second) name += str("_", node->id);
      names_.push_back("%" + name);
    }
  }

  void print() {
    out_ << "graph(";
    for (const Node* input : graph_.inputs()) {
      if (input != graph_.inputs().front()) out_ << ", ";
      printDefinition(*input);
      if (input->frozen) out_ << " frozen";
    }
    out_ << ") {\n";
    for (const Requirement& it : graph_.requirements) {
      out_ << indent_ << "  require " << it.left << " = " << it.right << " for " << quoted(it.op)
           << " [" << join(it.leftShape) << "] [" << join(it.rightShape) << ']'
           << (it.otherwise == Requirement::Otherwise::RunUnfused ? " else unfused\n" : "\n");
    }
    for (const Node* node : graph_.nodes()) {
      if (node->op != Op::Input) printNode(*node);
    }
    out_ << indent_ << "  return" << (graph_.outputs.empty() ? "" : " ") << namesOf(graph_.outputs)
         << "\n"
         << indent_ << "}";
  }

 private:
  std::string namesOf(const std::vector<Node*>& nodes) const {
    return join(nodes, ", ", [&](const Node* node) { return names_[node->id]; });
  }

  void printDefinition(const Node& node) {
    out_ << names_[node.id];
    if (node.type.kind == Type::Kind::Opaque) return;
    out_ << ": ";
    const bool isView = node.kind() == OpKind::View;
    printType(out_, node.type,
              isView ? derivedLayout(node) : Layout{contiguousStrides(node.shape())});
  }

  std::string textOf(const Argument::List& arguments, const Node& call) const {
    return join(arguments, ", ", [&](const Argument& argument) -> std::string {
      if (const auto* flag = argument.as<bool>()) return *flag ? "true" : "false";
      if (const auto* integer = argument.as<int64_t>()) return toText(*integer);
      if (const auto* real = argument.as<double>()) return toText(*real);
      if (const auto* text = argument.as<std::string>()) return quoted(*text);
      if (const auto* list = argument.as<Argument::List>()) return "[" + textOf(*list, call) + "]";
      if (const auto* subgraph = argument.as<Argument::Subgraph>()) return "@" + subgraph->name;
      const auto* operand = argument.as<Argument::Operand>();
      return operand ? names_[call.input(operand->index)->id] : "none";
    });
  }

  void printCall(const Node& node) {
    const Call& call = *node.call;
    out_ << call.target << "(" << textOf(call.arguments, node) << ")";
    if (call.effect == Effect::Ordered) out_ << " ordered";
    if (call.effect == Effect::Barrier) out_ << " barrier";
    if (call.aliases) out_ << " aliases";
    if (call.writes) out_ << " writes";
    if (call.keep) out_ << " keep";
    if (!call.reason.empty()) out_ << " because " << quoted(call.reason);
    if (node.origin && !node.origin->line.empty()) out_ << " from " << quoted(node.origin->line);
    if (node.origin && !node.origin->module.empty())
      out_ << " module " << quoted(node.origin->module);
  }

  void printPrimitive(const Node& node) {
    out_ << node.op << "(" << namesOf(node.inputs) << ")";
    if (!node.dims.empty()) out_ << " dims=[" << join(node.dims) << "]";
    if (!node.starts.empty()) out_ << " starts=[" << join(node.starts) << "]";
    if (!node.steps.empty()) out_ << " steps=[" << join(node.steps) << "]";
    if (node.op == Op::Constant) out_ << " value=" << toText(node.value);
    if (node.op == Op::Check) out_ << " fault=" << kFaultNames[static_cast<size_t>(node.fault)];
    if (node.body) Printer(out_ << " ", *node.body, depth_ + 1).print();
  }

  void printNode(const Node& node) {
    out_ << indent_ << "  ";
    printDefinition(node);
    out_ << " = ";
    node.call ? printCall(node) : printPrimitive(node);
    out_ << "\n";
  }

  std::ostream& out_;
  const Graph& graph_;
  std::string indent_;
  int depth_;
  std::vector<std::string> names_;
};

void printSymbol(std::ostream& out, const Symbol& symbol) {
  const Symbol plain{symbol.name};
  if (symbol == plain) return;
  out << "symbol " << symbol.name;
  if (symbol.range.min != plain.range.min) out << " min=" << symbol.range.min;
  if (symbol.range.max != plain.range.max) out << " max=" << symbol.range.max;
  if (symbol.multipleOf != plain.multipleOf) out << " multiple=" << symbol.multipleOf;
  if (symbol.hint != plain.hint) out << " hint=" << symbol.hint;
  out << "\n";
}

using Subgraphs = std::map<std::string, const Graph*>;

void collectSubgraphs(const Argument::List& arguments, Subgraphs& found) {
  for (const Argument& argument : arguments) {
    if (const auto* list = argument.as<Argument::List>()) collectSubgraphs(*list, found);
    if (const auto* it = argument.as<Argument::Subgraph>()) found[it->name] = it->graph.get();
  }
}

}  // namespace

std::string toText(Scalar value) {
  const double* real = std::get_if<double>(&value);
  if (!real) return std::to_string(std::get<int64_t>(value));
  if (std::isnan(*real)) return "nan";
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), *real).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

std::string toText(const Graph& graph) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  Subgraphs subgraphs;
  for (const Node* node : graph.nodesOf(Op::Call))
    collectSubgraphs(node->call->arguments, subgraphs);
  for (const auto& [name, subgraph] : subgraphs)
    out << "subgraph " << name << " {\n" << toText(*subgraph) << "}\n";
  for (const Symbol& symbol : graph.symbols()) printSymbol(out, symbol);
  Printer(out, graph, 0).print();
  out << "\n";
  return out.str();
}

std::ostream& operator<<(std::ostream& out, const Type& type) {
  printType(out, type, Layout{contiguousStrides(type.shape)});
  return out;
}

std::ostream& operator<<(std::ostream& out, const Device& device) {
  if (device.kind == Device::Kind::Cuda) return out << "cuda:" << device.index;
  return out << (device.kind == Device::Kind::Cpu ? "cpu" : "other");
}

}  // namespace gk
