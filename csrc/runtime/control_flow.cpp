#include "runtime/control_flow.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "ir/graph.h"
#include "runtime/bound_argument.h"
#include "support/error.h"

namespace gk {
namespace {

using c10::IValue;
using Operands = BoundCall::Operands;
using BelowAutograd = at::AutoDispatchBelowADInplaceOrView;

struct Body {
  // Appends `shared`, and then its own last inputs.
  void run(Stack& stack, const BoundArguments& shared, Operands operands) const {
    if (operands.checkInterrupt) operands.checkInterrupt();
    push(shared, operands, stack);
    push(captured, operands, stack);
    runner(stack, operands.checkInterrupt);
  }

  Runner runner;
  BoundArguments captured;
};

// A combiner is traced on one element of each sequence. This one takes many at once, a stride
// apart, and leaves its other types for the expanders to infer.
Graph onManyElements(const Graph& combiner, size_t sequences) {
  Graph graph = combiner.clone();
  const Size count(Symbol{.name = "scan.count", .range{.min = 1}});
  std::vector<bool> varies(graph.size());
  for (size_t i = 0; i < 2 * sequences; ++i) {
    varies[graph.inputs()[i]->id] = true;
    Type& type = graph.inputs()[i]->type;
    if (!type.isTensor()) continue;
    type.shape.insert(type.shape.begin(), count);
    type.layout = Layout{contiguousStrides(type.shape)};
    type.layout->strides[0] = Size(Symbol{str("scan.stride", i)});
  }
  for (Node* node : graph.nodes()) {
    if (std::ranges::none_of(node->inputs, [&](const Node* x) -> bool { return varies[x->id]; }))
      continue;
    varies[node->id] = true;
    node->type = {};
  }
  return graph;
}

// Hands out a call's arguments from the first to the last.
class ArgumentReader {
 public:
  ArgumentReader(const Call& call, const MakeRunner& makeRunner)
      : call_(call), makeRunner_(makeRunner) {}

  BoundArgument value() { return {next(), c10::AnyType::get()}; }
  BoundArguments values() { return bindUntyped(listOf(next())); }
  Body body() { return bodyOf(next()); }

  std::vector<Body> bodies() {
    std::vector<Body> bodies;
    for (const Argument& argument : listOf(next())) bodies.push_back(bodyOf(argument));
    return bodies;
  }

  // The sequences must follow it.
  Body combiner() {
    const Argument& combiner = next();
    return bodyOf(combiner, listOf(at(position_)).size());
  }

  void expectEnd() const { expect(position_ == call_.arguments.size(), "too many arguments"); }

 private:
  void expect(bool holds, const char* defect) const {
    if (!holds) throw BadInput(call_.target, " has ", defect);
  }

  const Argument& at(size_t position) const {
    expect(position < call_.arguments.size(), "too few arguments");
    return call_.arguments[position];
  }

  const Argument& next() { return at(position_++); }

  std::span<const Argument> listOf(const Argument& argument) const {
    expect(argument.as<Argument::List>() != nullptr, "something else in the place of a list");
    return *argument.as<Argument::List>();
  }

  Body bodyOf(const Argument& argument, size_t sequences = 0) const {
    const std::span<const Argument> parts = listOf(argument);
    expect(!parts.empty() && parts[0].as<Argument::Subgraph>(), "a body without a subgraph");
    const Callee callee{parts[0].as<Argument::Subgraph>()->graph, sequences};
    if (callee.subgraph->inputs().size() < 2 * sequences) throw BadInput("a combiner lacks inputs");
    return {makeRunner_(callee), bindUntyped(parts.subspan(1))};
  }

  const Call& call_;
  const MakeRunner& makeRunner_;
  size_t position_ = 0;
};

Stack evaluate(const BoundArguments& arguments, Operands operands) {
  Stack values;
  push(arguments, operands, values);
  return values;
}

IValue tupleOf(Stack results) { return c10::ivalue::Tuple::create(std::move(results)); }

bool isTrue(const IValue& predicate) {
  return predicate.isTensor() ? predicate.toTensor().is_nonzero() : predicate.toScalar().toBool();
}

// What a loop returns must not be its operand, even after no round.
void unshare(Stack& carried) {
  for (IValue& value : carried) {
    if (value.isTensor()) value = value.toTensor().clone();
  }
}

int64_t commonLength(const Stack& sequences) {
  TORCH_CHECK(!sequences.empty(), "a scan or a map needs a sequence");
  const int64_t length = sequences[0].toTensor().size(0);
  for (const IValue& sequence : sequences) {
    TORCH_CHECK(sequence.toTensor().size(0) == length, "sequences of ", length, " and ",
                sequence.toTensor().size(0), " elements cannot be scanned together");
  }
  return length;
}

class Invocation final : public BoundCall {
 public:
  explicit Invocation(ArgumentReader& in) : body_(in.body()), operands_(in.values()) {}

  IValue run(Operands operands, Stack& /*stack*/) const override {
    Stack values;
    body_.run(values, operands_, operands);
    return tupleOf(std::move(values));
  }

 private:
  Body body_;
  BoundArguments operands_;
};

class Branch final : public BoundCall {
 public:
  Branch(ArgumentReader& in, bool isSwitch)
      : isSwitch_(isSwitch),
        selector_(in.value()),
        bodies_(isSwitch ? in.bodies() : std::vector{in.body(), in.body()}),
        operands_(in.values()) {}

  IValue run(Operands operands, Stack& /*stack*/) const override {
    Stack values;
    bodies_[choice(selector_.evaluate(operands))].run(values, operands_, operands);
    return tupleOf(std::move(values));
  }

 private:
  int64_t choice(const IValue& selector) const {
    if (!isSwitch_) return isTrue(selector) ? 0 : 1;
    const int64_t index =
        (selector.isTensor() ? selector.toTensor().item() : selector.toScalar()).toLong();
    TORCH_CHECK_INDEX(index >= 0 && index < std::ssize(bodies_), "switch index ", index,
                      " out of range for ", bodies_.size(), " branches");
    return index;
  }

  bool isSwitch_;
  BoundArgument selector_;
  std::vector<Body> bodies_;
  BoundArguments operands_;
};

class WhileLoop final : public BoundCall {
 public:
  WhileLoop(ArgumentReader& in, bool stacksRounds)
      : stacksRounds_(stacksRounds),
        test_(in.body()),
        body_(in.body()),
        carried_(in.values()),
        additional_(in.values()) {}

  IValue run(Operands operands, Stack& /*stack*/) const override {
    Stack carried = evaluate(carried_, operands);
    std::vector<Stack> rounds;
    bool hasRun = false;
    for (; holds(carried, operands); hasRun = true) {
      body_.run(carried, additional_, operands);
      TORCH_CHECK(carried.size() == carried_.size(), "a loop's body must return what it carries");
      if (stacksRounds_) rounds.push_back(carried);
    }
    if (!hasRun) unshare(carried);
    if (!stacksRounds_) return tupleOf(std::move(carried));
    return tupleOf(stacked(hasRun ? rounds : std::vector<Stack>{carried}));
  }

 private:
  bool holds(Stack values, Operands operands) const {
    test_.run(values, additional_, operands);
    TORCH_CHECK(values.size() == 1, "a loop's test must return one value");
    return isTrue(values[0]);
  }

  static Stack stacked(const std::vector<Stack>& rounds) {
    Stack results = rounds.back();
    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].isTensor()) continue;
      std::vector<at::Tensor> history;
      for (const Stack& round : rounds) history.push_back(round[i].toTensor());
      results[i] = at::stack(history);
    }
    return results;
  }

  bool stacksRounds_;
  Body test_, body_;
  BoundArguments carried_, additional_;
};

// A map is a scan that carries nothing.
class Scan final : public BoundCall {
 public:
  Scan(ArgumentReader& in, bool carries)
      : body_(in.body()),
        carried_(carries ? in.values() : BoundArguments()),
        sequences_(in.values()),
        additional_(in.values()) {}

  IValue run(Operands operands, Stack& /*stack*/) const override {
    const Stack sequences = evaluate(sequences_, operands);
    const int64_t length = commonLength(sequences);
    Stack values = evaluate(carried_, operands), stacks;
    if (length == 0) {
      // As in eager, a round on zeros shows the shapes of the results.
      unshare(values);
      Stack trial = values;
      runRound(trial, sequences, 0, operands);
      stacks = roomFor(yielded(trial), 0);
    }
    for (int64_t round = 0; round < length; ++round) {
      runRound(values, sequences, round, operands);
      if (round == 0) stacks = roomFor(yielded(values), length);
      store(yielded(values), stacks, round);
      values.resize(carried_.size());
    }
    std::ranges::move(stacks, std::back_inserter(values));
    return tupleOf(std::move(values));
  }

 private:
  void runRound(Stack& values, const Stack& sequences, int64_t round, Operands operands) const {
    for (const IValue& sequence : sequences) values.emplace_back(elementOf(sequence, round));
    body_.run(values, additional_, operands);
    TORCH_CHECK(values.size() >= carried_.size(), "a scan's body must return what it carries");
  }

  std::span<const IValue> yielded(const Stack& values) const {
    return std::span(values).subspan(carried_.size());
  }

  static at::Tensor elementOf(const IValue& sequence, int64_t round) {
    const BelowAutograd guard;
    const at::Tensor& all = sequence.toTensor();
    return all.size(0) > 0 ? all.select(0, round) : all.new_zeros(all.sizes().slice(1));
  }

  // A body yields None for a gradient that it lacks.
  static Stack roomFor(std::span<const IValue> yielded, int64_t length) {
    Stack stacks(yielded.size());
    for (size_t i = 0; i < yielded.size(); ++i) {
      if (yielded[i].isNone()) continue;
      c10::DimVector sizes(yielded[i].toTensor().sizes());
      sizes.insert(sizes.begin(), length);
      stacks[i] = yielded[i].toTensor().new_empty(sizes);
    }
    return stacks;
  }

  static void store(std::span<const IValue> yielded, const Stack& stacks, int64_t round) {
    const BelowAutograd guard;
    for (size_t i = 0; i < yielded.size(); ++i) {
      if (stacks[i].isNone()) continue;
      const at::Tensor place = stacks[i].toTensor().select(0, round);
      TORCH_CHECK(place.sizes() == yielded[i].toTensor().sizes(), "results of the shapes ",
                  place.sizes(), " and ", yielded[i].toTensor().sizes(), " cannot be stacked");
      place.copy_(yielded[i].toTensor());
    }
  }

  Body body_;
  BoundArguments carried_, sequences_, additional_;
};

// Combines the same pairs as eager, and so rounds alike, in 2 log n calls of the body.
class AssociativeScan final : public BoundCall {
 public:
  explicit AssociativeScan(ArgumentReader& in)
      : combiner_(in.combiner()), sequences_(in.values()), additional_(in.values()) {}

  IValue run(Operands operands, Stack& /*stack*/) const override {
    Stack results = evaluate(sequences_, operands);
    const int64_t length = commonLength(results);
    for (IValue& result : results) result = result.toTensor().clone(at::MemoryFormat::Contiguous);
    int64_t gap = 1;
    for (; 2 * gap <= length; gap *= 2) combine(results, gap - 1, gap, operands);
    while ((gap /= 2) > 0) {
      if (3 * gap <= length) combine(results, 2 * gap - 1, gap, operands);
    }
    return tupleOf(std::move(results));
  }

 private:
  // Folds the element at `first` into the one a `gap` later, and so on with the pairs after them.
  void combine(const Stack& sequences, int64_t first, int64_t gap, Operands operands) const {
    const int64_t length = sequences[0].toTensor().size(0);
    const auto everyOther = [&](size_t sequence, int64_t start, int64_t end) {
      const BelowAutograd guard;
      return sequences[sequence].toTensor().slice(0, start, end, 2 * gap);
    };
    Stack values;
    for (const int64_t shift : {int64_t{0}, gap}) {
      for (size_t i = 0; i < sequences.size(); ++i)
        values.emplace_back(everyOther(i, first + shift, length - gap + shift));
    }
    combiner_.run(values, additional_, operands);
    TORCH_CHECK(values.size() == sequences.size(), "a combiner must return a value per sequence");
    for (size_t i = 0; i < values.size(); ++i)
      everyOther(i, first + gap, length).copy_(values[i].toTensor());
  }

  Body combiner_;
  BoundArguments sequences_, additional_;
};

std::unique_ptr<BoundCall> bindByName(std::string_view name, ArgumentReader& in) {
  if (name == "invoke_subgraph") return std::make_unique<Invocation>(in);
  if (name == "cond" || name == "switch") return std::make_unique<Branch>(in, name == "switch");
  if (name == "while_loop" || name == "while_loop_stack_output")
    return std::make_unique<WhileLoop>(in, name != "while_loop");
  if (name == "scan" || name == "map_impl") return std::make_unique<Scan>(in, name == "scan");
  if (name == "associative_scan") return std::make_unique<AssociativeScan>(in);
  throw BadInput("there is no control flow named ", name);
}

}  // namespace

Graph Callee::transcription() const {
  return sequences > 0 ? onManyElements(*subgraph, sequences) : subgraph->clone();
}

std::unique_ptr<BoundCall> bindControlFlow(const Call& call, const MakeRunner& makeRunner) {
  ArgumentReader in(call, makeRunner);
  auto bound = bindByName(std::string_view(call.target).substr(call.target.find('.') + 1), in);
  in.expectEnd();
  return bound;
}

}  // namespace gk
