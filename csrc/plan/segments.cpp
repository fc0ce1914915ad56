#include <algorithm>
#include <map>
#include <unordered_set>

#include "plan/building.h"
#include "support/error.h"

namespace gk {
namespace {

// A segment starts after the inputs, and after each later step that binds a symbol.
void findBoundaries(Plan& plan) {
  const int inputs = static_cast<int>(plan.graph.inputs().size());
  const int steps = static_cast<int>(plan.steps.size());
  plan.segments.push_back({0, inputs, steps});
  for (int i = inputs; i < steps; ++i) {
    if (plan.steps[i].bindings.empty()) continue;
    plan.segments.back().endStep = i + 1;
    plan.segments.push_back({i, i + 1, steps});
  }
}

// Puts each infer and init in the first segment that starts after every launch that it waits for.
void placeActions(Plan& plan) {
  std::map<Action, std::vector<Action>> waits;
  for (const Link& link : plan.links) {
    if (link.to.phase != Phase::Launch) waits[link.to].push_back(link.from);
  }
  std::map<Action, int> lastLaunchBefore;
  for (const auto& [action, causes] : waits) {
    int last = -1;
    for (const Action& cause : causes) {
      last = std::max(last, cause.phase == Phase::Launch ? cause.step : lastLaunchBefore[cause]);
    }
    lastLaunchBefore[action] = last;
    auto follows = [&](const Segment& segment) { return segment.firstStep > last; };
    std::ranges::find_if(plan.segments, follows)->prologue.push_back(action);
  }
}

class SizeCompiler {
 public:
  explicit SizeCompiler(Plan& plan) : plan_(plan), compiled_(plan.kernels.size()) {
    for (const Requirement& requirement : plan.graph.requirements) pending_.push_back(&requirement);
  }

  void compile(Segment& segment) {
    segment.codeBegin = plan_.sizes.length();
    bindSources(segment);
    compileRequirements(segment);
    for (const Action& action : segment.prologue) {
      Step& step = plan_.steps[action.step];
      action.phase == Phase::Infer ? infer(step) : init(step, segment);
    }
    if (&segment == plan_.segments.data()) compileStaticSteps(segment);
    segment.codeEnd = plan_.sizes.length();
  }

 private:
  void bindSources(Segment& segment) {
    for (int i = segment.firstSource; i < segment.firstStep; ++i) {
      for (Binding& binding : plan_.steps[i].bindings) {
        binding.slot = plan_.sizes.slotOf(binding.symbol);
        symbols_.push_back(binding.slot);
        known_.insert(binding.symbol.name);
      }
    }
    segment.symbols = symbols_;
    for (int i = segment.firstSource; i < segment.firstStep; ++i) {
      Result& result = plan_.steps[i].results[0];
      std::vector<Symbol> symbols;
      result.type->collectSymbols(symbols);
      if (!knows(symbols))
        throw Unsupported("nothing defines the sizes of ", plan_.steps[i].node->name);
      compile(result);
    }
  }

  void compileRequirements(Segment& segment) {
    std::erase_if(pending_, [&](const Requirement* requirement) {
      std::vector<Symbol> symbols;
      for (const Sizes& sizes : {requirement->leftShape, requirement->rightShape,
                                 Sizes{requirement->left, requirement->right}}) {
        for (const Size& size : sizes) size.collectSymbols(symbols);
      }
      if (!knows(symbols)) return false;
      segment.constraints.push_back({requirement, plan_.sizes.compile(requirement->left),
                                     plan_.sizes.compile(requirement->right),
                                     compile(requirement->leftShape),
                                     compile(requirement->rightShape)});
      return true;
    });
  }

  // Their sizes are constants, which take slots but no code.
  void compileStaticSteps(Segment& first) {
    for (Step& step : plan_.steps) {
      if (step.kind == Step::Kind::Input || !symbolsNeededBy(plan_, step).empty()) continue;
      infer(step);
      if (step.kind == Step::Kind::Kernel) init(step, first);
    }
  }

  void infer(Step& step) {
    for (Result& size : step.absorbed) compile(size);
    if (!step.bindings.empty()) return;
    for (Result& result : step.results) compile(result);
  }

  void init(const Step& step, Segment& segment) {
    if (compiled_[step.kernel]) return;
    compiled_[step.kernel] = true;
    segment.kernels.push_back(step.kernel);
    PlannedKernel& planned = plan_.kernels[step.kernel];
    for (const LoopNest& nest : planned.kernel->nests) {
      planned.geometries.push_back(
          nest.geometry.map([&](const Size& size) { return plan_.sizes.compile(size); }));
    }
  }

  void compile(Result& result) {
    const Type& type = *result.type;
    if (type.kind == Type::Kind::Int) result.scalar = plan_.sizes.compile(type.value);
    if (!type.isTensor() || !type.layout) return;
    result.sizes = compile(type.shape);
    result.strides = compile(type.layout->strides);
    result.scalar = plan_.sizes.compile(type.layout->offset);
  }

  std::vector<Slot> compile(const Sizes& sizes) {
    std::vector<Slot> slots;
    for (const Size& size : sizes) slots.push_back(plan_.sizes.compile(size));
    return slots;
  }

  bool knows(const std::vector<Symbol>& symbols) const {
    return std::ranges::all_of(symbols, [&](const Symbol& s) { return known_.contains(s.name); });
  }

  Plan& plan_;
  std::vector<bool> compiled_;
  std::vector<const Requirement*> pending_;
  std::vector<Slot> symbols_;
  std::unordered_set<std::string> known_;
};

}  // namespace

void cutSegments(Plan& plan) {
  findBoundaries(plan);
  placeActions(plan);
  SizeCompiler compiler(plan);
  for (Segment& segment : plan.segments) compiler.compile(segment);
}

}  // namespace gk
