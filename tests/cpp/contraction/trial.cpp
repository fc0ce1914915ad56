#include "contraction/trial.h"

#include <gtest/gtest.h>

#include "codegen/cpu/contraction/bound_contraction.h"
#include "fusion/fuse.h"
#include "ir/text.h"
#include "loops/contraction.h"
#include "loops/lower.h"
#include "passes/pipeline.h"
#include "support/text.h"

// AVX-512's tile, compiled for any processor.
namespace gk::cpu {
extern const Products kWidestProducts;
}

namespace gk::testing {
namespace {

using cpu::BoundContraction;

struct Engine {
  cpu::Target target;
  const cpu::Products* products;
};

std::vector<Engine> allEngines() {
  std::vector<Engine> engines{{cpu::hostTarget(), &cpu::kWidestProducts}};
  for (const cpu::Isa isa : cpu::supportedIsas())
    engines.push_back({{isa, false}, &cpu::productsFor(isa)});
  return engines;
}

BoundContraction bind(const Kernel& kernel, size_t nest, const Geometry& geometry, Engine engine,
                      int threads) {
  return {std::make_shared<cpu::Dissection>(kernel, kernel.nests[nest]),
          kernel.nests[nest],
          geometry,
          engine.target,
          *engine.products,
          threads};
}

// Runs the shares last first, which no real order need be.
KernelRunner runnerOf(Engine engine, int threads) {
  return [=](const Kernel& kernel, const std::vector<Geometry>& geometries,
             std::span<void* const> buffers) {
    for (size_t i = 0; i < geometries.size(); ++i) {
      if (!kernel.nests[i].has(Instr::Kind::Contract)) {
        ReferenceNest(kernel, kernel.nests[i], geometries[i], buffers).run();
      } else if (isHollow(geometries[i])) {
        Geometry geometry = geometries[i];
        const LoopNest plain = withoutContractions(kernel.nests[i], geometry);
        ReferenceNest(kernel, plain, geometry, buffers).run();
      } else if (geometries[i].rows() > 0) {
        const BoundContraction bound = bind(kernel, i, geometries[i], engine, threads);
        struct alignas(cpu::kCacheLine) Line {
          std::byte bytes[cpu::kCacheLine];
        };
        std::vector<Line> lines(bound.workspaceBytes() / cpu::kCacheLine);
        auto* workspace = reinterpret_cast<std::byte*>(lines.data());
        std::vector<cpu::BoundContraction::Taken> taken(bound.threads());
        for (int share = bound.threads(); share-- > 0;)
          bound.multiply(share, taken, buffers, workspace);
        for (int share = threads; share-- > 0;) bound.conclude(share, threads, buffers, workspace);
      }
    }
    return Fault::None;
  };
}

std::vector<Elements> inputsOf(const Graph& graph, const Bindings& sizes, bool whole) {
  std::vector<Elements> inputs;
  for (const Node* input : graph.inputs()) {
    Elements& elements = inputs.emplace_back();
    for (int64_t i = 0, count = evaluate(input->type.numel(), sizes); i < count; ++i) {
      const double fraction = uniformValue(input->id + 1, i);
      elements.push_back(
          convert(whole ? std::floor(fraction * 5) - 2 : fraction - 0.5, input->dtype()));
    }
  }
  return inputs;
}

void expectClose(const std::vector<Elements>& got, const std::vector<Elements>& want,
                 double tolerance) {
  for (size_t tensor = 0; tensor < want.size(); ++tensor) {
    ASSERT_EQ(got[tensor].size(), want[tensor].size());
    for (size_t i = 0; i < want[tensor].size(); ++i) {
      const auto real = [](Scalar x) { return std::get<double>(convert(x, DType::F64)); };
      const double wanted = real(want[tensor][i]);
      ASSERT_NEAR(real(got[tensor][i]), wanted, tolerance * (1 + std::fabs(wanted)))
          << "element " << i << " of tensor " << tensor;
    }
  }
}

}  // namespace

Trial::Trial(const std::string& text) : primitives_(parseGraph(text)) {
  makeOptimizer({}).run(primitives_);
  EXPECT_EQ(primitives_.nodesOf(Op::Call).size(), 0) << toText(primitives_);
  fuse(fused_ = primitives_.clone(), {});
  for (const Node* fused : fused_.nodesOf(Op::Fused)) kernels_.push_back(lowerToKernel(*fused));
}

void Trial::expectRight(const Bindings& sizes, double tolerance) const {
  SCOPED_TRACE(
      join(sizes, ", ", [](const auto& size) { return str(size.first, '=', size.second); }));
  const auto whole = inputsOf(fused_, sizes, true), fractions = inputsOf(fused_, sizes, false);
  const std::vector<Elements> want = interpret(primitives_, whole, sizes);
  for (const Engine engine : allEngines()) {
    SCOPED_TRACE(str("vectors of ", engine.products->floats.lanes, " floats"));
    expectClose(interpret(fused_, whole, sizes, runnerOf(engine, 3)), want, tolerance);
    expectClose(interpret(fused_, fractions, sizes, runnerOf(engine, 64)),
                interpret(fused_, fractions, sizes, runnerOf(engine, 1)), 0);
  }
}

cpu::Blocking Trial::blocking(const Bindings& sizes, int threads, bool widest) const {
  const Kernel& kernel = kernels_.at(0);
  const Geometry geometry = normalize(
      kernel, kernel.nests[0],
      kernel.nests[0].geometry.map([&](const Size& size) { return evaluate(size, sizes); }));
  return bind(kernel, 0, geometry, widest ? allEngines().front() : allEngines().back(), threads)
      .blocking();
}

}  // namespace gk::testing
