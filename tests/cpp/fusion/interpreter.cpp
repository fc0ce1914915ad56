#include "fusion/interpreter.h"

#include <algorithm>
#include <numeric>

#include "loops/lower.h"
#include "symbolic/host_program.h"

namespace gk::testing {
namespace {

using Point = std::vector<int64_t>;

class Interpreter {
 public:
  Interpreter(const Graph& graph, const Bindings& bindings, const KernelRunner& runKernel)
      : graph_(graph),
        bindings_(bindings),
        runKernel_(runKernel),
        values_(graph.size()),
        tuples_(graph.size()) {
    for (const Node* node : graph.nodes()) shapes_.push_back(numbers(node->shape()));
  }

  std::vector<Elements> run(const std::vector<Elements>& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) values_[graph_.inputs()[i]->id] = inputs[i];
    for (const Node* node : graph_.nodes()) {
      if (node->op == Op::Fused) {
        launch(*node);
      } else if (node->op == Op::Item) {
        values_[node->id] = tuples_[node->input(0)->id][node->dims[0]];
      } else if (node->op != Op::Input) {
        forEachPoint(
            *node, [&](const Point& point) { values_[node->id].push_back(element(*node, point)); });
      }
    }
    for (const Node* assign : graph_.nodesOf(Op::Assign))
      values_[assign->input(0)->id] = values_[assign->id];
    std::vector<Elements> results;
    for (const Node* output : graph_.outputs) results.push_back(values_[output->id]);
    for (const Node* input : graph_.inputs()) results.push_back(values_[input->id]);
    return results;
  }

 private:
  int64_t number(const Size& size) const { return evaluate(size, bindings_); }

  Point numbers(const Sizes& sizes) const {
    Point point;
    for (const Size& size : sizes) point.push_back(number(size));
    return point;
  }

  static Point unflatten(int64_t position, const Point& shape) {
    Point point(shape.size());
    for (auto d = std::ssize(shape) - 1; d >= 0; position /= shape[d--])
      point[d] = position % shape[d];
    return point;
  }

  // Broadcasts.
  int64_t flatten(const Node& node, const Point& point) const {
    int64_t position = 0;
    auto coordinate = point.end() - node.rank();
    for (const int64_t extent : shapes_[node.id])
      position = position * extent + *coordinate++ % extent;
    return position;
  }

  template <typename Visit>
  void forEachPoint(const Node& node, Visit visit) const {
    const Point shape = numbers(node.shape());
    for (int64_t i = 0, count = number(node.type.numel()); i < count; ++i)
      visit(unflatten(i, shape));
  }

  Scalar operand(const Node& node, size_t i, const Point& point) const {
    return values_[node.input(i)->id].at(flatten(*node.input(i), point));
  }

  Scalar combined(const Node& node, const Point& point) const {
    Scalar total = identityOf(node.op, node.dtype());
    forEachPoint(*node.input(0), [&](const Point& other) {
      for (int d = 0; d < node.rank(); ++d) {
        const bool isAlong = std::ranges::count(node.dims, d) > 0;
        if (isAlong ? node.kind() == OpKind::Scan && other[d] > point[d] : other[d] != point[d])
          return;
      }
      total = fold(defOf(node.op).combiner.value(), node.dtype(),
                   std::array{total, operand(node, 0, other)})
                  .value();
    });
    return total;
  }

  Scalar contracted(const Node& node, Point point) const {
    const Node &a = *node.input(0), &b = *node.input(1);
    const int64_t terms = number(product({a.shape().begin() + node.rank(), a.shape().end()}));
    if (terms == 0) return 0.0;
    point.resize(a.rank());
    const Scalar *left = &values_[a.id][flatten(a, point)],
                 *right = &values_[b.id][flatten(b, point)];
    double total = 0;
    const auto real = [](Scalar x) {
      return std::visit([](auto number) { return static_cast<double>(number); }, x);
    };
    for (int64_t k = 0; k < terms; ++k) total += real(left[k]) * real(right[k]);
    return convert(total, node.dtype());
  }

  Scalar moved(const Node& node, Point point) const {
    Point source = numbers(node.starts);
    if (node.op == Op::View) {
      for (int d = 0; d < node.rank(); ++d) {
        if (node.dims[d] >= 0) source[node.dims[d]] += number(node.steps[d]) * point[d];
      }
    } else if (node.op == Op::Pad) {
      for (int d = 0; d < node.rank(); ++d) {
        source[d] = point[d] - source[d];
        if (source[d] < 0 || source[d] >= shapes_[node.input(0)->id][d])
          return operand(node, 1, {});
      }
    } else if (node.op == Op::Gather) {
      size_t index = 0;
      for (const int d : node.dims)
        source.push_back(d >= 0 ? point[d] : std::get<int64_t>(operand(node, ++index, point)));
    } else {
      size_t part = 0;
      const int d = node.dims[0];
      while (point[d] >= shapes_[node.input(part)->id][d])
        point[d] -= shapes_[node.input(part++)->id][d];
      return operand(node, part, point);
    }
    return operand(node, 0, source);
  }

  Scalar element(const Node& node, const Point& point) const {
    if (node.op == Op::Constant) return node.value;
    if (node.op == Op::SizeValue) return number(node.starts[0]);
    if (node.op == Op::Iota) return point[0];
    if (node.op == Op::Reshape) return values_[node.input(0)->id][flatten(node, point)];
    if (node.op == Op::Copy || node.op == Op::Assign || node.call)
      return operand(node, node.inputs.size() - 1, point);
    if (node.op == Op::Contract) return contracted(node, point);
    if (defOf(node.op).combiner) return combined(node, point);
    if (node.kind() != OpKind::Pointwise) return moved(node, point);
    std::vector<Scalar> operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) operands.push_back(operand(node, i, point));
    return fold(node.op, node.dtype(), operands).value();
  }

  std::vector<int64_t> addressesOf(const Node& tensor) const {
    const Point strides = numbers(tensor.type.layout->strides);
    std::vector<int64_t> addresses;
    forEachPoint(tensor, [&](const Point& point) {
      addresses.push_back(
          std::inner_product(point.begin(), point.end(), strides.begin(), int64_t{0}));
    });
    return addresses;
  }

  void launch(const Node& fused) {
    std::vector<Node*> tensors = fused.inputs;
    tensors.insert(tensors.end(), fused.body->outputs.begin(), fused.body->outputs.end());
    std::vector<std::vector<int64_t>> memory, addresses;
    std::vector<void*> buffers;
    for (const Node* tensor : tensors) {
      const bool isOperand = buffers.size() < fused.inputs.size();
      buffers.push_back(
          memory.emplace_back(addresses.emplace_back(addressesOf(*tensor)).size()).data());
      for (size_t i = 0; isOperand && i < addresses.back().size(); ++i) {
        writeElement(buffers.back(), tensor->dtype(), addresses.back()[i],
                     values_[tensor->id].at(i));
      }
    }
    const Kernel kernel = lowerToKernel(fused);
    std::vector<Geometry> geometries;
    for (const LoopNest& nest : kernel.nests) {
      geometries.push_back(normalize(
          kernel, nest, nest.geometry.map([&](const Size& size) { return number(size); })));
    }
    runKernel_(kernel, geometries, buffers);
    for (size_t i = 0; i < tensors.size(); ++i) {
      Elements& elements =
          i < fused.inputs.size() ? values_[tensors[i]->id] : tuples_[fused.id].emplace_back();
      elements.clear();
      for (const int64_t address : addresses[i])
        elements.push_back(readElement(buffers[i], tensors[i]->dtype(), address));
    }
  }

  const Graph& graph_;
  const Bindings& bindings_;
  const KernelRunner& runKernel_;
  std::vector<Point> shapes_;
  std::vector<Elements> values_;
  std::vector<std::vector<Elements>> tuples_;
};

}  // namespace

int64_t evaluate(const Size& size, const Bindings& bindings) {
  if (size.isConstant()) return size.constant();
  HostProgram program;
  const auto result = program.compile(size);
  for (const auto& [name, value] : bindings) program.slotOf({name});
  std::vector<int64_t> slots = program.initialSlots();
  for (const auto& [name, value] : bindings) slots[program.slotOf({name})] = value;
  program.run(slots);
  return slots[result];
}

std::vector<Elements> interpret(const Graph& graph, const std::vector<Elements>& inputs,
                                const Bindings& bindings, const KernelRunner& runKernel) {
  return Interpreter(graph, bindings, runKernel).run(inputs);
}

}  // namespace gk::testing
