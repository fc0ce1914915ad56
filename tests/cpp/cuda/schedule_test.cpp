#include <dlfcn.h>
#include <gmock/gmock.h>

#include <random>

#include "cuda/harness.h"

namespace gk::testing {
namespace {

using cuda::Planner;
using emulator::Order;
using ::testing::Contains;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

std::vector<int> allBuffers(const Problem& problem) {
  std::vector<int> all(problem.lengths.size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

// Checks the answer, and that the generic code gives the same bits. Returns the schedule.
std::string expectCorrect(EmulatedGpu& emulated, const Problem& problem,
                          const cuda::Tuning& tuning = {}) {
  const Planner planner(problem.kernel, emulated.gpu.info, {});
  const cuda::LaunchPlan plan = planner.plan(problem.geometries, {.tuning = tuning});
  SCOPED_TRACE(plan.description);
  const Memory first(problem), generic(problem, 1);
  emulated.run(plan, first);
  EXPECT_TRUE(first.isCorrect());
  emulated.run(planner.plan(problem.geometries, {.generic = true, .tuning = tuning}), generic);
  EXPECT_TRUE(generic.hasSameBits(first));

  for (const Order order : {Order::Forward, Order::Backward}) {
    controls().order = order;
    const Memory again(problem);
    emulated.run(plan, again);
    EXPECT_TRUE(again.hasSameBits(first));
  }
  controls().order = Order::Shuffled;
  return plan.description;
}

class Schedules : public ::testing::TestWithParam<Scenario> {};

TEST_P(Schedules, MatchTheReferenceInEveryThreadOrderAndAsGenericCode) {
  EmulatedGpu emulated(GetParam().multiprocessors);
  std::vector<std::string> taken;
  for (const Problem& problem : GetParam().problems())
    taken.push_back(expectCorrect(emulated, problem));
  EXPECT_THAT(taken, Contains(ContainsRegex(GetParam().schedule)));
}

INSTANTIATE_TEST_SUITE_P(Cuda, Schedules, ::testing::ValuesIn(scenarios()),
                         [](const auto& info) { return info.param.name; });

// --gtest_shuffle with --gtest_repeat explores further.
TEST(RandomSizes, MatchTheReference) {
  std::mt19937 random(::testing::UnitTest::GetInstance()->random_seed() * GTEST_FLAG_GET(shuffle));
  const auto below = [&](size_t bound) { return static_cast<int>(random() % bound); };
  const auto extent = [&](int bits) { return std::max(below(2 << below(bits)) << below(4), 2); };
  for (int trial = 0; trial < 10; ++trial) {
    Scenario scenario = scenarios()[below(scenarios().size())];
    do {
      scenario.n = extent(12);
      scenario.m = extent(12);
    } while (scenario.n * scenario.m > (scenario.graph == kRope ? 500 : 30000));
    const cuda::Tuning tuning{below(3) - 1, below(3) - 1, below(3) - 1};
    EmulatedGpu emulated(below(2) == 0 ? 1 : 132);
    SCOPED_TRACE(str(scenario.name, ' ', scenario.n, 'x', scenario.m));
    for (const Problem& problem : scenario.problems()) expectCorrect(emulated, problem, tuning);
  }
}

TEST(EmulatorDeathTest, CatchesAnAccessPastTheEndOfABuffer) {
  if (dlsym(RTLD_DEFAULT, "__asan_init") == nullptr) GTEST_SKIP() << "no AddressSanitizer";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  Problem problem = problemsOf(kBiasGelu, {{"n", 3}, {"m", 7}}).at(0);
  --problem.lengths.back();
  const cuda::LaunchPlan plan = Planner(problem.kernel, {}, {}).plan(problem.geometries);
  EXPECT_DEATH(EmulatedGpu().run(plan, Memory(problem)), "heap-buffer-overflow");
}

TEST(EveryOp, MatchesItsDefinition) {
  EmulatedGpu emulated;
  const Problem problem = everyOp();
  const Memory memory(problem);
  emulated.run(Planner(problem.kernel, {}, {}).plan(problem.geometries), memory);
  EXPECT_TRUE(memory.isCorrect());
}

TEST(MisalignedBuffers, GiveTheSameBits) {
  EmulatedGpu emulated(1);
  for (const char* graph : {kAddLayerNorm, kTransposeAdd, kColumnMoments}) {
    const Problem problem = problemsOf(graph, {{"n", 40}, {"m", 256}}).at(0);
    const Planner planner(problem.kernel, emulated.gpu.info, {});
    const Memory aligned(problem), shifted(problem, 1);
    emulated.run(planner.plan(problem.geometries), aligned);
    emulated.run(planner.plan(problem.geometries, {.misaligned = allBuffers(problem)}), shifted);
    EXPECT_TRUE(shifted.hasSameBits(aligned));
  }
}

TEST(AtomicAdd, ReplacesThePartialSumsOfSplitRows) {
  EmulatedGpu emulated;
  const Problem problem = problemsOf(kColumnMoments, {{"n", 1200}, {"m", 256}}).at(0);
  const auto planWith = [&](bool atomic) {
    return Planner(problem.kernel, {}, {.atomicAdd = atomic}).plan(problem.geometries);
  };
  EXPECT_THAT(planWith(false).launches[0].source, Not(HasSubstr("addAtomically")));
  EXPECT_THAT(planWith(true).launches[0].source, HasSubstr("addAtomically"));
  const Memory memory(problem);
  emulated.run(planWith(true), memory);
  EXPECT_TRUE(memory.isCorrect());
}

TEST(Scatters, KeepTheirRowsBesideAStoreForEachRow) {
  constexpr int64_t kRows = 24;
  Problem problem = problemsOf(R"(graph(%x: i32[4, m], %ids: i64[n], %a: i32[n, m]) {
    %y = aten.index_add.default(%x, 0, %ids, %a, 1)
    return %y })",
                               {{"n", 70}, {"m", kRows}})
                        .back();
  Kernel kernel = *problem.kernel;
  std::vector<Instr>& body = kernel.nests.at(0).body;
  std::vector<Index>& indices = problem.geometries.at(0).indices;
  body.push_back({.kind = Instr::Kind::Constant, .dtype = DType::I32, .value = int64_t{7}});
  body.push_back({.kind = Instr::Kind::Store,
                  .dtype = DType::I32,
                  .operands = {static_cast<ValueId>(body.size()) - 1, kNoValue, kNoValue},
                  .buffer = static_cast<int>(kernel.buffers.size()),
                  .index = static_cast<int>(indices.size())});
  indices.push_back({0, {1, 0}});
  kernel.buffers.push_back({DType::I32, true});
  problem.lengths.push_back(kRows);
  problem.kernel = std::make_shared<Kernel>(std::move(kernel));
  EmulatedGpu emulated(1);
  EXPECT_THAT(expectCorrect(emulated, problem), ContainsRegex("rows.*scattered"));
}

TEST(HostScalars, ArePassedByValue) {
  EmulatedGpu emulated;
  const Problem problem = problemsOf(R"(graph(%x: f32[n]@cuda:0, %scale: f64[]) {
    %y = aten.mul.Tensor(%x, %scale)
    return %y })",
                                     {{"n", 100}})
                              .back();
  cuda::LaunchPlan plan = Planner(problem.kernel, {}, {}).plan(problem.geometries);
  EXPECT_THAT(plan.launches.at(0).source, HasSubstr("HostScalar"));
  const Memory memory(problem);
  emulated.run(std::move(plan), memory);
  EXPECT_TRUE(memory.isCorrect());
}

TEST(ManyNests, ShareLaunchesUpToTheLimitOnArguments) {
  EmulatedGpu emulated;
  Problem problem = problemsOf(kBiasGelu, {{"n", 3}, {"m", 8}}).at(0);
  Kernel kernel = *problem.kernel;
  const int buffers = static_cast<int>(kernel.buffers.size());
  for (int copy = 1; copy < 200; ++copy) {
    LoopNest nest = kernel.nests[0];
    for (Instr& instr : nest.body) instr.buffer += instr.buffer >= 0 ? copy * buffers : 0;
    kernel.nests.push_back(std::move(nest));
    problem.geometries.push_back(problem.geometries[0]);
    for (int i = 0; i < buffers; ++i) {
      kernel.buffers.push_back(kernel.buffers[i]);
      problem.lengths.push_back(problem.lengths[i]);
    }
  }
  problem.kernel = std::make_shared<Kernel>(std::move(kernel));
  cuda::LaunchPlan plan = Planner(problem.kernel, {}, {}).plan(problem.geometries);
  EXPECT_THAT(plan.launches.size(), ::testing::AllOf(::testing::Gt(1), ::testing::Le(5)));
  for (const auto& launch : plan.launches) EXPECT_LE(launch.arguments.size(), 4096);
  const Memory memory(problem);
  emulated.run(std::move(plan), memory);
  EXPECT_TRUE(memory.isCorrect());
}

TEST(WideIndices, ReachPastTwoToThe31) {
  EmulatedGpu emulated(1);
  constexpr int64_t kFar = int64_t{1} << 33;
  for (const char* graph : {kBiasGelu, kAddLayerNorm}) {
    const Problem problem = problemsOf(graph, {{"n", 30}, {"m", 200}}).at(0);
    // Every buffer seems to start far before its memory.
    std::vector<Geometry> geometries = problem.geometries;
    for (const Instr& instr : problem.kernel->nests.at(0).body) {
      if (instr.buffer >= 0) geometries[0].indices[instr.index].offset = kFar;
    }
    cuda::LaunchPlan plan = Planner(problem.kernel, emulated.gpu.info, {}).plan(geometries);
    EXPECT_THAT(plan.launches.at(0).source, HasSubstr("using Index = gk::I64"));
    Memory memory(problem);
    const std::vector<void*> starts = memory.buffers;
    for (size_t i = 0; i < starts.size(); ++i) {
      const int64_t bytes = kFar * byteWidth(problem.kernel->buffers[i].dtype);
      memory.buffers[i] = reinterpret_cast<void*>(cuda::devicePointer(starts[i]) - bytes);
    }
    emulated.run(std::move(plan), memory);
    memory.buffers = starts;
    EXPECT_TRUE(memory.isCorrect());
  }
}

TEST(Divisor, IsExactAtTheEdgesOfItsRange) {
  for (const int bits : {32, 64}) {
    const uint64_t most = (uint64_t{1} << (bits - 1)) - 1;
    for (const uint64_t divisor : {uint64_t{1}, uint64_t{3}, uint64_t{7}, uint64_t{4096},
                                   uint64_t{50257}, most / 2 + 2, most}) {
      const auto [multiplier, shift] = cuda::divisorFor(static_cast<int64_t>(divisor), bits);
      for (const uint64_t x :
           {uint64_t{0}, divisor - 1, divisor, most / divisor * divisor - 1, most}) {
        const auto high = static_cast<uint64_t>(static_cast<__uint128_t>(x) * multiplier >> bits);
        EXPECT_EQ((high + x) >> shift, x / divisor) << x << " / " << divisor;
      }
    }
  }
}

TEST(ScheduleClasses, AreFewAcrossManySizes) {
  std::set<std::string> sources;
  const Problem first = problemsOf(kAddLayerNorm, {{"n", 2}, {"m", 768}}).at(0);
  const Planner planner(first.kernel, {}, {});
  for (int64_t rows = 2; rows < 1000000; rows += 1 + rows / 7) {
    std::vector<Geometry> geometries = first.geometries;
    geometries[0].extents[0] = rows;
    sources.insert(planner.plan(geometries).launches.at(0).source);
  }
  EXPECT_LE(sources.size(), 2);
}

TEST(CoarseMath, ServesOnlyResultsThatAreRoundedToHalves) {
  const auto sourceOf = [](const std::string& graph) {
    const Problem problem = problemsOf(graph, {{"n", 64}, {"m", 64}}).at(0);
    return Planner(problem.kernel, {}, {}).plan(problem.geometries).launches.at(0).source;
  };
  EXPECT_THAT(sourceOf(kSoftmax), HasSubstr("coarse::exp"));
  EXPECT_THAT(sourceOf(kColumnSoftmax), Not(HasSubstr("coarse")));
  EXPECT_THAT(
      sourceOf("graph(%a: f16[n], %b: f16[n]) {\n %y = aten.div.Tensor(%a, %b)\n return %y }"),
      Not(HasSubstr("coarse")));
}

}  // namespace
}  // namespace gk::testing
