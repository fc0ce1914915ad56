#include <algorithm>
#include <limits>
#include <unordered_map>
#include <utility>

#include "ir/scanner.h"
#include "ir/text.h"
#include "ir/verify.h"

namespace gk {
namespace {

class Parser {
 public:
  Parser(Scanner& in, Syntax syntax, int depth = 0)
      : in_(in), isFull_(syntax == Syntax::Full), depth_(depth) {}

  Graph parse() {
    while (isFull_ && in_.acceptWord("subgraph")) subgraph();
    while (isFull_ && in_.acceptWord("symbol")) symbol();
    if (!in_.acceptWord("graph")) in_.fail("expected 'graph'");
    Graph parsed = graph();
    if (const auto defect = findDefect(parsed)) throw BadInput("invalid graph: ", *defect);
    // Only now is it safe to index by a view's attributes.
    for (Node* view : inheritingViews_) view->type.layout = derivedLayout(*view);
    return parsed;
  }

 private:
  struct Scope {
    Graph graph;
    std::unordered_map<std::string, Node*> values;
  };

  template <typename Parse>
  auto nested(Parse parse) {
    if (++depth_ > kMaxNesting) in_.fail("nested more than ", kMaxNesting, " deep");
    auto result = parse();
    --depth_;
    return result;
  }

  int smallInteger() {
    const int64_t value = in_.integer();
    if (!std::in_range<int>(value)) in_.fail("a number is out of range");
    return static_cast<int>(value);
  }

  void subgraph() {
    const std::string name(in_.word());
    in_.expect("{");
    Graph parsed = nested([&] { return Parser(in_, Syntax::Full, depth_).parse(); });
    in_.expect("}");
    if (!subgraphs_.emplace(name, std::make_shared<const Graph>(std::move(parsed))).second)
      in_.fail("@", name, " is defined twice");
  }

  void symbol() {
    Symbol symbol{std::string(in_.word())};
    const auto fact = [&](std::string_view name, int64_t& value) {
      if (!in_.acceptWord(name)) return false;
      in_.expect("=");
      value = std::max(in_.integer(), -Range::kInfinity);
      return true;
    };
    while (fact("min", symbol.range.min) || fact("max", symbol.range.max) ||
           fact("multiple", symbol.multipleOf) || fact("hint", symbol.hint)) {
    }
    if (symbol.range.min > symbol.range.max || symbol.multipleOf < 1) {
      in_.fail("no value fits the facts of ", symbol.name);
    }
    if (!symbols_.emplace(symbol.name, symbol).second) in_.fail(symbol.name, " is declared twice");
  }

  Size factor() {
    if (in_.accept("-")) return nested([&] { return -factor(); });
    if (in_.peek() >= '0' && in_.peek() <= '9') return in_.integer();
    if (in_.accept("(")) {
      Size inner = size();
      in_.expect(")");
      return inner;
    }
    const std::string name(in_.word());
    if (name != "min" && name != "max")
      return symbols_.try_emplace(name, Symbol{name}).first->second;
    in_.expect("(");
    const Sizes operands = in_.listUntil(")", [&] { return size(); });
    if (operands.empty()) in_.fail(name, " needs operands");
    Size result = operands[0];
    for (const Size& next : operands)
      result = name == "min" ? min(result, next) : max(result, next);
    return result;
  }

  Size term() {
    for (Size result = factor();;) {
      if (in_.accept("*")) {
        result = result * factor();
      } else if (in_.accept("//")) {
        result = floorDiv(result, factor());
      } else if (in_.accept("%")) {
        result = mod(result, factor());
      } else {
        return result;
      }
    }
  }

  Size size() {
    return nested([&] {
      Size result = term();
      while (in_.peek() == '+' || in_.peek() == '-') {
        const bool subtracts = !in_.accept("+") && in_.accept("-");
        result = subtracts ? result - term() : result + term();
      }
      return result;
    });
  }

  Sizes sizes() {
    in_.expect("[");
    Sizes list = in_.listUntil("]", [&] { return size(); });
    if (list.size() > kMaxRank) in_.fail("more than ", kMaxRank, " dimensions");
    return list;
  }

  Layout layout() {
    Layout layout;
    while (in_.peek() != '}' && in_.peek() != ';') {
      if (!layout.strides.empty()) in_.expect(",");
      layout.strides.push_back(size());
    }
    if (in_.accept(";")) layout.offset = size();
    in_.expect("}");
    return layout;
  }

  Device device() {
    if (in_.acceptWord("cpu")) return {};
    if (in_.acceptWord("other")) return {Device::Kind::Other};
    if (!in_.acceptWord("cuda")) in_.fail("expected cpu, cuda or other");
    return {Device::Kind::Cuda, in_.accept(":") ? smallInteger() : 0};
  }

  // A tensor's layout stays empty unless the text gives one.
  Type type() {
    if (in_.acceptWord("int")) {
      in_.expect("(");
      Type integer = Type::integer(size());
      in_.expect(")");
      return integer;
    }
    const std::string_view name = in_.word();
    const auto dtype = dtypeNamed(name);
    if (!dtype) in_.fail("unknown dtype ", name);
    Type tensor{.kind = Type::Kind::Tensor, .dtype = *dtype, .shape = sizes()};
    for (const Size& extent : tensor.shape) {
      if (extent.range().max < 0) in_.fail("a size is negative");
    }
    if (in_.accept("{")) tensor.layout = layout();
    if (in_.accept("@")) tensor.device = device();
    return tensor;
  }

  Node* value(const Scope& scope) {
    in_.expect("%");
    const std::string name(in_.word());
    const auto found = scope.values.find(name);
    if (found == scope.values.end()) in_.fail("%", name, " is not defined");
    return found->second;
  }

  Argument argument(const Scope& scope, Node& call) {
    if (in_.peek() == '%') {
      call.inputs.push_back(value(scope));
      return {Argument::Operand{static_cast<int>(call.inputs.size()) - 1}};
    }
    if (in_.accept("@")) {
      const std::string name(in_.word());
      if (!subgraphs_.contains(name)) in_.fail("@", name, " is not defined");
      return {Argument::Subgraph{name, subgraphs_.at(name)}};
    }
    if (in_.peek() == '"') return {in_.string()};
    if (in_.accept("[")) {
      return {nested([&] { return in_.listUntil("]", [&] { return argument(scope, call); }); })};
    }
    if (in_.acceptWord("none")) return {};
    if (in_.acceptWord("true")) return {true};
    if (in_.acceptWord("false")) return {false};
    return std::visit([](auto number) { return Argument{number}; }, in_.number());
  }

  void call(const Scope& scope, Node& node, std::string_view target) {
    Call call{std::string(target)};
    call.arguments = in_.listUntil(")", [&] { return argument(scope, node); });
    Origin origin{.op = call.target, .position = static_cast<int>(scope.graph.size())};
    while (isFull_ && in_.peek() != '%') {
      if (in_.acceptWord("ordered")) {
        call.effect = Effect::Ordered;
      } else if (in_.acceptWord("barrier")) {
        call.effect = Effect::Barrier;
      } else if (in_.acceptWord("aliases")) {
        call.aliases = true;
      } else if (in_.acceptWord("writes")) {
        call.writes = true;
      } else if (in_.acceptWord("keep")) {
        call.keep = true;
      } else if (in_.acceptWord("because")) {
        call.reason = in_.string();
      } else if (in_.acceptWord("from")) {
        origin.line = in_.string();
      } else if (in_.acceptWord("module")) {
        origin.module = in_.string();
      } else {
        break;
      }
    }
    node.op = Op::Call;
    node.call = std::make_shared<const Call>(std::move(call));
    node.origin = std::make_shared<const Origin>(std::move(origin));
  }

  bool attribute(std::string_view name) {
    if (!in_.acceptWord(name)) return false;
    in_.expect("=");
    return true;
  }

  void primitive(const Scope& scope, Node& node, std::string_view name) {
    const auto op = opNamed(name);
    if (!op || op == Op::Input || (!isFull_ && op != Op::Item)) in_.fail("unknown op ", name);
    node.op = *op;
    node.inputs = in_.listUntil(")", [&] { return value(scope); });
    if (attribute("dims")) {
      in_.expect("[");
      node.dims = in_.listUntil("]", [&] { return smallInteger(); });
    }
    if (!isFull_) return;
    if (attribute("starts")) node.starts = sizes();
    if (attribute("steps")) node.steps = sizes();
    if (attribute("value")) node.value = convert(in_.number(), node.dtype());
    if (attribute("fault")) {
      const auto* found = std::ranges::find(kFaultNames, in_.word());
      if (found == kFaultNames.end()) in_.fail("unknown fault");
      node.fault = static_cast<Fault>(found - kFaultNames.begin());
    }
    if (node.op == Op::Fused && in_.acceptWord("graph")) {
      node.body = std::make_shared<const Graph>(nested([&] { return graph(); }));
    }
  }

  // "%name: type", as an input until told otherwise.
  Node definition() {
    in_.expect("%");
    Node node{.op = Op::Input, .name = std::string(in_.word())};
    if (isFull_ && in_.accept(":")) node.type = type();
    return node;
  }

  Node* define(Scope& scope, Node parsed) {
    Node* node = scope.graph.add(std::move(parsed));
    if (!scope.values.emplace(node->name, node).second)
      in_.fail("%", node->name, " is defined twice");
    if (node->type.isTensor() && !node->type.layout) {
      if (node->kind() == OpKind::View) {
        inheritingViews_.push_back(node);
      } else {
        node->type.layout = Layout{contiguousStrides(node->shape())};
      }
    }
    return node;
  }

  Requirement requirement() {
    Requirement requirement{.left = size()};
    in_.expect("=");
    requirement.right = size();
    in_.expect("for");
    requirement.op = in_.string();
    requirement.leftShape = sizes();
    requirement.rightShape = sizes();
    if (in_.acceptWord("else")) {
      in_.expect("unfused");
      requirement.otherwise = Requirement::Otherwise::RunUnfused;
    }
    return requirement;
  }

  Graph graph() {
    Scope scope;
    in_.expect("(");
    in_.listUntil(")", [&] {
      Node* input = define(scope, definition());
      input->frozen = in_.acceptWord("frozen");
      return input;
    });
    in_.expect("{");
    while (isFull_ && in_.acceptWord("require")) scope.graph.requirements.push_back(requirement());
    while (!in_.acceptWord("return")) {
      Node node = definition();
      in_.expect("=");
      const std::string_view name = in_.word();
      in_.expect("(");
      name.find('.') == std::string_view::npos ? primitive(scope, node, name)
                                               : call(scope, node, name);
      define(scope, std::move(node));
    }
    scope.graph.outputs = in_.listUntil("}", [&] { return value(scope); });
    return std::move(scope.graph);
  }

  Scanner& in_;
  const bool isFull_;
  int depth_;
  std::unordered_map<std::string, std::shared_ptr<const Graph>> subgraphs_;
  std::unordered_map<std::string, Size> symbols_;
  std::vector<Node*> inheritingViews_;
};

}  // namespace

Graph parseGraph(std::string_view text, Syntax syntax) {
  if (text.size() > kMaxTextBytes) {
    throw BadInput("a graph of ", text.size(), " bytes is past the limit of ", kMaxTextBytes);
  }
  Scanner in(text);
  Graph graph = Parser(in, syntax).parse();
  if (!in.atEnd()) in.fail("expected the end of the text");
  return graph;
}

}  // namespace gk
