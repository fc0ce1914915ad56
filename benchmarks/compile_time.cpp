// Times the compiler alone, on the transcription of a deep transformer, and prints Markdown.
// publish.py rounds each number that has a decimal point.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

#include "codegen/cpu/kernel.h"
#include "fusion/fuse.h"
#include "ir/text.h"
#include "passes/pipeline.h"
#include "plan/plan.h"
#include "support/text.h"

namespace gk {
namespace {

constexpr int kNodesPerLayer = 20;
constexpr int kRepeats = 5;

// Appends the layer that computes %x<index + 1>. Its constants differ from those of every other
// layer, so no two share a kernel.
void appendLayer(std::string& text, int index) {
  const std::string layer = R"(
    %norm# = aten.native_layer_norm.default(%x#, [64], %gain, %bias, 0.0000#1)
    %n#: f32[s0, 64] = item(%norm#) dims=[0]
    %q#: f32[s0, 64] = aten.mm.default(%n#, %w)
    %k#: f32[64, s0]{1, 64} = aten.t.default(%q#) aliases
    %s#: f32[s0, s0] = aten.mm.default(%q#, %k#)
    %scaled#: f32[s0, s0] = aten.mul.Tensor(%s#, 0.12#5)
    %masked#: f32[s0, s0] = aten.masked_fill.Scalar(%scaled#, %mask, -inf)
    %p#: f32[s0, s0] = aten._softmax.default(%masked#, -1, false)
    %a#: f32[s0, 64] = aten.mm.default(%p#, %n#)
    %h#: f32[s0, 64] = aten.add.Tensor(%x#, %a#, 1)
    %square#: f32[s0, 64] = aten.pow.Tensor_Scalar(%h#, 2)
    %mean#: f32[s0, 1] = aten.mean.dim(%square#, [-1], true, none)
    %safe#: f32[s0, 1] = aten.add.Tensor(%mean#, 0.0000#1, 1)
    %scale#: f32[s0, 1] = aten.rsqrt.default(%safe#)
    %r#: f32[s0, 64] = aten.mul.Tensor(%h#, %scale#)
    %up#: f32[s0, 64] = aten.mm.default(%r#, %w)
    %biased#: f32[s0, 64] = aten.add.Tensor(%up#, %bias, 1.#1)
    %g#: f32[s0, 64] = aten.gelu.default(%biased#, "tanh")
    %down#: f32[s0, 64] = aten.mm.default(%g#, %w))";
  for (const char c : layer) text += c == '#' ? str(index) : std::string(1, c);
  text += str("\n%x", index + 1, ": f32[s0, 64] = aten.add.Tensor(%h", index, ", %down", index,
              ", 1)\n");
}

std::string transformer(int nodes) {
  std::string text =
      "symbol s0 min=2 hint=128\n"
      "graph(%x0: f32[s0, 64], %mask: bool[s0, s0], %w: f32[64, 64], %gain: f32[64], "
      "%bias: f32[64]) {";
  const int layers = nodes / kNodesPerLayer;
  for (int index = 0; index < layers; ++index) appendLayer(text, index);
  return text + str("return %x", layers, "\n}");
}

template <typename Action>
double millisecondsOf(Action action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  const auto elapsed = std::chrono::steady_clock::now() - start;
  return std::chrono::duration<double, std::milli>(elapsed).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

struct Compilation {
  explicit Compilation(const std::string& text) {
    const Options options;
    GraphOptimizer optimizer = makeOptimizer(options);
    optimizer.add({"fusion", {{"fuse", [&](Graph& graph) { return fuse(graph, options); }}}});
    Graph graph;
    parsing = millisecondsOf([&] { graph = parseGraph(text); });
    passes = millisecondsOf([&] { optimizer.run(graph); });
    planning = millisecondsOf([&] { plan = makePlan(std::move(graph), options); });
  }

  Plan plan;
  double parsing, passes, planning;
};

struct Timings {
  void repeat() {
    const Compilation compilation(text);
    parsing.push_back(compilation.parsing);
    passes.push_back(compilation.passes);
    planning.push_back(compilation.planning);
  }

  void print() const {
    std::printf("| %d | %.2f | %.2f | %.2f |\n", nodes, median(parsing), median(passes),
                median(planning));
  }

  int nodes;
  std::string text = transformer(nodes);
  std::vector<double> parsing = {}, passes = {}, planning = {};
};

// The two sizes take turns, so that they meet the same noise.
void reportGraphs() {
  Timings small{2000}, large{20000};
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    small.repeat();
    large.repeat();
  }
  std::puts("| ATen nodes | Parsing ms | Passes ms | Planning ms |\n| --: | --: | --: | --: |");
  small.print();
  large.print();
  std::printf("\nTen times the nodes cost the passes %.2f times as much.\n",
              median(large.passes) / median(small.passes));
}

double microsecondsToGenerate(const std::shared_ptr<const Kernel>& kernel) {
  const cpu::ThreadPool pool{.size = [] { return 1; }};
  std::vector<Geometry> geometries;
  for (const LoopNest& nest : kernel->nests) {
    const Geometry typical = nest.geometry.map([](const Size& size) { return size.hint(); });
    geometries.push_back(normalize(*kernel, nest, typical));
  }
  return 1000 * millisecondsOf(
                    [&] { cpu::KernelCompiler(kernel, cpu::hostTarget(), pool).init(geometries); });
}

void reportKernels() {
  const Compilation compilation(transformer(2000));
  std::vector<double> times;
  for (const PlannedKernel& planned : compilation.plan.kernels) {
    times.push_back(microsecondsToGenerate(planned.kernel));
  }
  const cpu::Target target = cpu::hostTarget();
  std::printf("Scheduling and generating a CPU kernel (%s %s) takes %.2f µs, the median of %zu.\n",
              std::string(nameOf(target.isa)).c_str(), target.jit ? "JIT" : "VM", median(times),
              times.size());
}

}  // namespace
}  // namespace gk

int main() {
  gk::reportGraphs();
  gk::reportKernels();
}
