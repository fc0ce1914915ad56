#include "passes/expand/expand.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "ir/text.h"
#include "passes/expand/lone_calls.h"
#include "passes/expand/mistraced.h"
#include "passes/expand/narrowing.h"
#include "passes/expand/policy.h"

namespace gk::expanders {
namespace {

// What stands for a node of the transcription in the new graph.
struct Image {
  Node* node = nullptr;
  // The elements of a tuple that was expanded. One that the op does not compute is null.
  std::optional<std::vector<Node*>> elements;
};

// A generator call that yields one seed for each random op of the graph.
struct SeedPool {
  Node* seeds = nullptr;
  int64_t taken = 0;
};

void requireFusable(const Type& type, const Expander& expander) {
  if (!type.isTensor()) return;
  const bool viewsOrConverts = expander.traits.result == Traits::Result::AsIs;
  require(type.dtype < DType::Other ||
              (isFloat8(type.dtype) && viewsOrConverts && type.device.kind == Device::Kind::Cpu),
          "only ATen handles its dtype");
  require(type.device.kind != Device::Kind::Other, "only ATen handles its device");
}

void requireNoOverlap(const Type& type) {
  for (int dim = 0; dim < type.rank(); ++dim) {
    require(type.layout->strides[dim] != 0 || type.shape[dim] == 1 || type.numel() == 0,
            "the elements of its result overlap in memory");
  }
}

void requireAgreement(const Type& ours, const Type& expected) {
  const bool agree = ours.dtype == expected.dtype && ours.device == expected.device &&
                     std::ranges::equal(ours.shape, expected.shape, std::not_fn(provablyDiffer));
  if (!agree) throw Unsupported("gk infers ", ours, " where PyTorch has ", expected);
}

// Sizes that differ in the traced call were broadcast, under a guard that one of them is 1.
void requireHintsFit(std::span<const Requirement> requirements) {
  for (const Requirement& requirement : requirements) {
    const int64_t left = requirement.left.hint(), right = requirement.right.hint();
    require(left == right || (left != 1 && right != 1), "a dynamic size may broadcast");
  }
}

class Expansion {
 public:
  Expansion(const Graph& source, const Options& options, const EagerRules& rules,
            const LibraryStrengths& libraries)
      : source_(source),
        options_(options),
        libraries_(libraries),
        users_(source.users()),
        destinations_(findDestinations(source)),
        isLone_(findLoneCalls(source)),
        images_(source.size()) {
    context_.defaultFloat = rules.defaultFloat;
    context_.fillsEmpty = rules.fillsEmpty;
    context_.isDeterministic = rules.isDeterministic;
    for (const Node* node : source.nodes()) {
      randomCalls_ += node->effect() == Effect::Ordered;
      for (Node* input : node->inputs) lastRead_[storageOf(input)] = node;
    }
  }

  Graph run() && {
    result_.requirements = source_.requirements;
    for (const Node* node : source_.nodes()) visit(*node);
    for (const auto& [copy, value] : assigns_) emitAssign(*copy, value);
    for (const Node* output : source_.outputs) result_.outputs.push_back(observable(*output));
    return std::move(result_);
  }

 private:
  void visit(const Node& node) {
    Image& image = images_[node.id];
    if (node.op == Op::Item && images_[node.input(0)->id].elements) {
      image.node = images_[node.input(0)->id].elements->at(node.dims[0]);
    } else if (node.op == Op::Call) {
      visitCall(node);
    } else {
      image.node = node.op == Op::Input ? result_.addInput(node.type, node.name) : keep(node);
      learnSymbols(node);
    }
  }

  void visitCall(const Node& node) {
    builder_.origin = node.origin;
    const Expander* expander = expanderOf(&node);
    const std::optional<std::string> refusal = isHostSize(node) ? emitHostSize(node)
                                               : expander       ? tryExpanding(node, *expander)
                                                          : explainMissingExpander(*node.call);
    if (!refusal) return;
    // It may switch streams, and nothing would make the next one wait for the seeds.
    if (node.call->target == "python.call")
      std::erase_if(seedPools_,
                    [](const auto& pool) { return pool.first.first == Device::Kind::Cuda; });
    Node* kept = images_[node.id].node = keep(node, *refusal);
    if (inferredType_) kept->type = *std::exchange(inferredType_, std::nullopt);
    learnSymbols(node);
  }

  // Returns why not, having left no node. What a library's matmul requires of its sizes stays.
  std::optional<std::string> tryExpanding(const Node& node, const Expander& expander) {
    std::optional<std::string> veto = findVeto(node, expander, options_);
    const bool contracts = !expander.traits.family.empty();
    if (!veto && contracts)
      veto = findBetterLibrary(node, expander, firstOperandType(node), options_, libraries_);
    const bool copiesAnyway = destinations_[node.id] <= Destination::Unset;
    if (!veto && isLone_[node.id] && copiesAnyway &&
        !options_.clusterOps.asksFor(expander.flagName))
      veto = findFasterKernel(node, expander.flagName, libraries_);
    // A library's matmul is still expanded once, to learn the type that what follows it needs.
    if (veto && !(contracts && !expander.returnsTuple && node.type.kind == Type::Kind::Opaque))
      return veto;
    const size_t nodes = result_.size(), requirements = result_.requirements.size();
    const auto pools = seedPools_;
    firstNewId_ = static_cast<int>(nodes);
    const auto rollBack = [&](const std::exception& error) {
      result_.truncate(nodes);
      result_.requirements.resize(requirements);
      seedPools_ = pools;
      return veto.value_or(error.what());
    };
    try {
      Image image = expandCall(node, expander);
      if (veto) {
        inferredType_ = image.node->type;
        result_.truncate(nodes);
        return veto;
      }
      if (node.type.isTensor())
        requireHintsFit(std::span(result_.requirements).subspan(requirements));
      if (isAssignment(node))
        assigns_.emplace_back(&node, std::exchange(image, images_[node.input(0)->id]).node);
      images_[node.id] = std::move(image);
      return std::nullopt;
    } catch (const Unsupported& error) {
      return rollBack(error);
    } catch (const BadInput& error) {
      return rollBack(error);
    } catch (const std::out_of_range&) {
      return rollBack(Unsupported("an operand has too few dimensions"));
    }
  }

  Type firstOperandType(const Node& call) const {
    const Node* operand = call.inputs.empty() ? nullptr : images_[call.input(0)->id].node;
    return operand ? operand->type : Type{};
  }

  Image expandCall(const Node& node, const Expander& expander) {
    if (isAssignment(node)) {
      requireAssignable(node);
    } else {
      require(node.effect() != Effect::Barrier, "it mutates or defines a size");
    }
    require(!expander.traits.uninitialized || isReadByExpandersOnly(node) ||
                (node.type.isTensor() && node.type.numel() == 0),
            "it only allocates");
    std::vector<Node*> operands;
    Argument::List arguments = resolve(node, node.call->arguments, operands);
    const std::vector<const Type*> expected = expectedTypes(node, expander);
    for (const Node* operand : operands) requireFusable(operand->type, expander);
    for (const Type* type : expected) {
      if (type) requireFusable(*type, expander);
      require(!type || knowsSymbols(*type), "the size of its result depends on data");
    }

    context_.destination = destinations_[node.id];
    const Site site(context_, std::move(arguments), operands, expected);
    std::vector<Node*> results;
    for (const Value& value : expander.run(site)) {
      const Type* type = site.expected(results.size());
      results.push_back(value.exists() ? finish(value.node(), type, expander.traits, site)
                                       : nullptr);
    }
    for (const Node* added : std::span(result_.nodes()).subspan(firstNewId_))
      require(!isFloat8(added->dtype()) || added->kind() == OpKind::View,
              "only ATen makes its dtype");
    if (!expander.returnsTuple) return {results[0]};
    requireItemsExist(node, results, expander.traits);
    return {nullptr, std::move(results)};
  }

  // Gives a result PyTorch's spelling of its sizes and, unless it is a view, storage of its own.
  Node* finish(Node* value, const Type* expected, const Traits& traits, const Site& site) {
    if (!value->type.isTensor()) return value;
    const bool isView =
        traits.result == Traits::Result::AsIs && (value->op != Op::Copy || value->id < firstNewId_);
    builder_.device = value->type.device;
    if (expected) {
      requireAgreement(value->type, *expected);
      value = builder_.respell(value, expected->shape);
      if (isView || (isWrite(value) && value->id >= firstNewId_ && value->type == *expected))
        return value;
      requireNoOverlap(*expected);
      return builder_.copy(value, expected->layout->strides);
    }
    if (traits.result == Traits::Result::AsIs) return value;
    const Sizes& shape = value->shape();
    std::vector<const Type*> models;
    if (traits.result == Traits::Result::LikeOperands) models = site.tensorTypes();
    std::erase_if(models, [&](const Type* model) { return model->rank() > value->rank(); });
    return builder_.copy(value, denseStrides(shape, dimensionOrder(shape, models)));
  }

  // Rewrites arguments to refer to `operands`, where an expanded tuple becomes a list.
  Argument::List resolve(const Node& call, const Argument::List& arguments,
                         std::vector<Node*>& operands) {
    const auto refer = [&](Node* node) {
      require(node != nullptr, "an operand is undefined");
      operands.push_back(node);
      return Argument{Argument::Operand{static_cast<int>(operands.size()) - 1}};
    };
    Argument::List resolved = arguments;
    for (Argument& argument : resolved) {
      if (const auto* list = argument.as<Argument::List>()) {
        argument.value = resolve(call, *list, operands);
      } else if (const auto* operand = argument.as<Argument::Operand>()) {
        const Image& image = images_[call.input(operand->index)->id];
        Argument::List elements;
        if (image.elements) std::ranges::transform(*image.elements, back_inserter(elements), refer);
        argument = image.elements ? Argument{std::move(elements)} : refer(image.node);
      }
    }
    return resolved;
  }

  std::vector<const Type*> expectedTypes(const Node& call, const Expander& expander) const {
    if (!expander.returnsTuple) return {&call.type};
    std::vector<const Type*> types;
    for (const Node* user : users_[call.id]) {
      if (user->op != Op::Item) return {};
      types.resize(std::max<size_t>(types.size(), user->dims[0] + 1));
      types[user->dims[0]] = &user->type;
    }
    return types;
  }

  void requireItemsExist(const Node& tuple, const std::vector<Node*>& results,
                         const Traits& traits) const {
    // Only a tuple of views can be made again for whoever wants it whole.
    const bool mayBeUsedWhole = traits.result == Traits::Result::AsIs;
    require(mayBeUsedWhole || std::ranges::count(source_.outputs, &tuple) == 0,
            "its tuple is used whole");
    for (const Node* user : users_[tuple.id]) {
      if (user->op != Op::Item) {
        require(mayBeUsedWhole, "its tuple is used whole");
      } else {
        const auto index = static_cast<size_t>(user->dims[0]);
        require(index < results.size() && results[index], "a result that gk lacks is used");
      }
    }
  }

  bool isReadByExpandersOnly(const Node& node) const {
    return !users_[node.id].empty() && std::ranges::all_of(users_[node.id], expanderOf);
  }

  // The write moves to the end of the graph, which nothing may be able to tell.
  void requireAssignable(const Node& copy) const {
    Node* destination = copy.input(0);
    require(destination->op == Op::Input, "it writes to something other than an input");
    require(lastRead_.at(destination) == &copy && users_[copy.id].empty(),
            "its destination is read again afterwards");
  }

  void emitAssign(const Node& copy, Node* value) {
    Node* destination = images_[copy.id].node;
    builder_.device = destination->type.device;
    builder_.origin = copy.origin;
    builder_.assign(destination, value);
  }

  bool isHostSize(const Node& call) const {
    return call.type.kind == Type::Kind::Int && call.effect() == Effect::None &&
           knowsSymbols(call.type);
  }

  std::nullopt_t emitHostSize(const Node& call) {
    images_[call.id].node = result_.add(
        {.op = Op::HostSize, .type = call.type, .origin = call.origin, .name = call.name});
    return std::nullopt;
  }

  Node* keep(const Node& original, const std::string& reason = {}) {
    Node node = original;
    for (Node*& input : node.inputs) input = observable(*input);
    if (node.call && node.call->reason.empty()) {
      Call call = *node.call;
      call.reason = reason;
      node.call = std::make_shared<const Call>(std::move(call));
    }
    return result_.add(std::move(node));
  }

  // The image in a form that ATen can take. A view whose strides are unproven is made by ATen too.
  Node* observable(const Node& node) {
    Node* image = images_[node.id].node;
    const bool isPrimitive = node.op != Op::Call && node.op != Op::Item;
    if (image && (isPrimitive || !image->type.isTensor() || image->type.layout)) return image;
    if (!remade_.contains(&node)) {
      Node* view = keep(node, "it is a view that ATen makes without a kernel");
      remade_[&node] = view;
    }
    return remade_.at(&node);
  }

  Value newSeed() {
    const Device device = builder_.device;
    SeedPool& pool = seedPools_[{device.kind, device.index}];
    if (!pool.seeds || pool.taken == randomCalls_) {
      randomCalls_ = std::max<int64_t>(randomCalls_, 1);
      const std::string name =
          device.kind == Device::Kind::Cpu ? "cpu" : str("cuda:", device.index);
      const Argument none, shape{Argument::List{{randomCalls_}}};
      Call call{.target = "aten.randint.low",
                .arguments = {{int64_t{0}},
                              {Range::kInfinity},
                              shape,
                              {int64_t{atenCodeOf(DType::I64)}},
                              none,
                              {name},
                              none},
                .effect = Effect::Ordered,
                .reason = "it seeds the fused random ops"};
      pool = {builder_.call(std::move(call), {}, Type::tensor(DType::I64, {randomCalls_}, device))};
    }
    return {builder_, builder_.select(pool.seeds, 0, pool.taken++)};
  }

  void learnSymbols(const Node& node) {
    std::vector<Symbol> symbols;
    node.type.collectSymbols(symbols);
    for (const Symbol& symbol : symbols) {
      const bool isNew = knownSymbols_.insert(symbol.name).second;
      if (isNew && node.op != Op::Input) context_.dataDependentSymbols.push_back(symbol);
    }
  }

  bool knowsSymbols(const Type& type) const {
    std::vector<Symbol> symbols;
    type.collectSymbols(symbols);
    return std::ranges::all_of(
        symbols, [&](const Symbol& symbol) { return knownSymbols_.contains(symbol.name); });
  }

  const Graph& source_;
  const Options& options_;
  const LibraryStrengths libraries_;
  const std::vector<std::vector<Node*>> users_;
  const std::vector<Destination> destinations_;
  const std::vector<bool> isLone_;
  std::unordered_map<const Node*, const Node*> lastRead_;
  int64_t randomCalls_ = 0;

  Graph result_;
  Builder builder_{result_};
  Site::Context context_{builder_, [this] { return newSeed(); }};
  std::vector<Image> images_;
  // Where the expansion in progress starts.
  int firstNewId_ = 0;
  std::optional<Type> inferredType_;
  std::unordered_map<const Node*, Node*> remade_;
  std::vector<std::pair<const Node*, Node*>> assigns_;
  std::map<std::pair<Device::Kind, int>, SeedPool> seedPools_;
  std::unordered_set<std::string> knownSymbols_;
};

}  // namespace
}  // namespace gk::expanders

namespace gk {

bool admitsEveryOp(const Options& options) {
  const auto isOpen = [](const OpFlags& flags) {
    return flags.only.empty() && flags.disable.empty();
  };
  return options.optLevel > 0 && options.fusionOpsLevel == Options().fusionOpsLevel &&
         options.isOn(options.dynamicShapeFusion) && isOpen(options.clusterOps) &&
         isOpen(options.expandOps);
}

bool expand(Graph& graph, const Options& options, const EagerRules& rules,
            const LibraryStrengths& libraries) {
  const auto isUndecided = [](const Node* node) {
    return node->call && node->call->reason.empty();
  };
  if (std::ranges::none_of(graph.nodes(), isUndecided)) return false;
  graph.removeDeadNodes();
  expanders::forgetMistracedTypes(graph);
  graph = expanders::Expansion(graph, options, rules, libraries).run();
  if (rules.roundsDoublesOnce) expanders::roundDoublesOnce(graph);
  return true;
}

}  // namespace gk
