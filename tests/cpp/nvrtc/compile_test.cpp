// Compiles for real GPUs with the real NVRTC, which needs none to be present.

#include <dlfcn.h>
#include <gmock/gmock.h>

#include "codegen/cuda/planner.h"
#include "driver/compiler.h"
#include "support/cuda_problems.h"

namespace gk::testing {
namespace {

using ::testing::HasSubstr;

const cuda::Compiler& compiler() {
  // Where there is a driver, NVRTC caches its results, and a hit has no log.
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  static const cuda::Compiler nvrtc(cuda::Library({GK_NVRTC_LIBRARY}));
  return nvrtc;
}

// What ptxas reports.
std::string logOf(const std::string& source, int architecture) {
  std::vector<std::string> options = compiler().optionsFor(architecture, false);
  options.emplace_back("--ptxas-options=--verbose");
  return compiler().compile(source, options).log;
}

void expectNoSpills(const Problem& problem, int multiprocessors) {
  const cuda::Planner planner(problem.kernel, {.multiprocessors = multiprocessors}, {});
  for (const cuda::GridLaunch& launch : planner.plan(problem.geometries).launches) {
    static std::set<std::string> seen;
    if (!seen.insert(launch.source).second) continue;
    for (const int architecture : {80, 90}) {
      EXPECT_THAT(logOf(launch.source, architecture),
                  HasSubstr(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"))
          << launch.source;
    }
  }
}

class Schedules : public ::testing::TestWithParam<Scenario> {};

TEST_P(Schedules, CompileWithoutSpills) {
  for (const Problem& problem : GetParam().problems())
    expectNoSpills(problem, GetParam().multiprocessors);
}

INSTANTIATE_TEST_SUITE_P(Nvrtc, Schedules, ::testing::ValuesIn(scenarios()),
                         [](const auto& info) { return info.param.name; });

TEST(Nvrtc, CompilesTheLargestRowsInRegistersWithoutSpills) {
  for (const char* graph : {kSoftmax, kAddLayerNorm, kLayerNormBackward}) {
    for (const int64_t length : {4096, 8192, 12288, 24576}) {
      expectNoSpills(problemsOf(graph, {{"n", 8192}, {"m", length}}).at(0), 132);
    }
  }
}

TEST(Nvrtc, CompilesGenericCode) {
  for (const char* graph : {kRope, kLayerNormBackward, kCumsum}) {
    const cuda::Planner planner(problemsOf(graph, {{"n", 64}, {"m", 64}}).at(0).kernel, {}, {});
    for (const std::string& source : planner.genericSources(false))
      EXPECT_THAT(logOf(source, 90), HasSubstr(" 0 bytes spill stores"));
  }
}

TEST(Nvrtc, CompilesEveryOpForOldAndNewArchitectures) {
  const Problem problem = everyOp();
  for (const cuda::GridLaunch& launch :
       cuda::Planner(problem.kernel, {}, {}).plan(problem.geometries).launches) {
    for (const int architecture : {75, 90})
      EXPECT_THAT(logOf(launch.source, architecture), HasSubstr("registers"));
  }
}

TEST(Nvrtc, RefusesAGpuOlderThanVolta) {
  EXPECT_THAT([] { compiler().optionsFor(61, false); },
              ::testing::ThrowsMessage<Unsupported>(HasSubstr("sm_70 or newer")));
}

// In a process of its own, where no compile has loaded them.
TEST(NvrtcDeathTest, FindsItsBuiltinsBeforeTheFirstCompile) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto exitWithVerdict = [] {
    const std::string name = "libnvrtc-builtins.so." + compiler().version();
    std::exit(dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr ? 0 : 1);
  };
  EXPECT_EXIT(exitWithVerdict(), ::testing::ExitedWithCode(0), "");
}

TEST(Nvrtc, GivesPtxForAnUnknownArchitectureAndTheLogForAnError) {
  const std::string source = "#include \"gk.cuh\"\nGK_KERNEL(empty, 32, int, p) {}";
  EXPECT_THAT(compiler().compile(source, compiler().optionsFor(990, false)).image,
              HasSubstr(".entry empty"));
  EXPECT_THAT([] { logOf("nonsense", 90); },
              ::testing::ThrowsMessage<Unsupported>(HasSubstr("nonsense")));
}

}  // namespace
}  // namespace gk::testing
