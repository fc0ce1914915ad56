#include <gmock/gmock.h>

#include <thread>

#include "cuda/harness.h"
#include "driver/cuda_kernel.h"
#include "runtime/cuda/recordable.h"

namespace gk::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

CUstream newStream(const EmulatedGpu& emulated) {
  const cuda::Gpu::Scope scope(emulated.gpu);
  CUstream stream = nullptr;
  cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
  return stream;
}

void runToEnd(const Launch& launch, const Memory& memory) {
  launch.run(memory.buffers);
  EXPECT_EQ(emulator::catchUp(currentTestStream), CUDA_SUCCESS);
}

Problem staticSum(int rows = 6, int length = 64) {
  return problemsOf(str("graph(%x: f32[", rows, ", ", length,
                        "]) {\n %y = aten.sum.dim_IntList(%x, [1], false, none)\n return %y }"),
                    {})
      .at(0);
}

std::shared_ptr<const Launch> launchOf(EmulatedGpu& emulated, const Problem& problem,
                                       const Options& options = {}) {
  auto launch = cuda::makeKernel(emulated.gpu, problem.kernel, options)->init(problem.geometries);
  launch->wait();
  return launch;
}

::testing::AssertionResult runsCorrectly(const Launch& launch, const Problem& problem,
                                         int shift = 0) {
  const Memory memory(problem, shift);
  runToEnd(launch, memory);
  return memory.isCorrect();
}

class Launcher : public ::testing::Test {
 protected:
  void TearDown() override {
    controls().holdCompiles = controls().failCompiles = 0;
    currentTestStream = nullptr;
    warnings.clear();
  }

  TemporaryFolder folder;
};

TEST_F(Launcher, UsesTheCurrentStreamAndItsOwnDeviceFromAnyThread) {
  EmulatedGpu emulated(132, GK_EMULATED_NVRTC ".cache", 1);
  const Problem problem = staticSum();
  const auto launch = launchOf(emulated, problem);
  const int64_t waits = controls().waits;
  CUstream stream = newStream(emulated);
  std::vector<std::jthread> threads;
  for (int shift = 0; shift < 4; ++shift) {
    threads.emplace_back([&, shift] {
      currentTestStream = stream;
      EXPECT_TRUE(runsCorrectly(*launch, problem, shift));
      CUcontext left = nullptr;
      emulated.gpu.driver.getContext(&left);
      EXPECT_EQ(left, nullptr);
    });
  }
  threads.clear();
  EXPECT_EQ(controls().lastStream, reinterpret_cast<intptr_t>(stream));
  EXPECT_EQ(controls().lastDevice, 1);
  EXPECT_EQ(controls().waits, waits);
}

TEST_F(Launcher, LeavesTheFirstDevicesContextWithAThreadThatHadNone) {
  const EmulatedGpu emulated;
  std::jthread([&] {
    { const cuda::Gpu::Scope scope(emulated.gpu); }
    CUcontext left = nullptr;
    emulated.gpu.driver.getContext(&left);
    EXPECT_NE(left, nullptr);
  }).join();
}

TEST_F(Launcher, RunsNewSizesWhileTheirCodeCompiles) {
  EmulatedGpu emulated(1, folder.path);
  const Problem first = problemsOf(kSoftmax, {{"n", 3}, {"m", 16}}).at(0);
  const auto kernel = cuda::makeKernel(emulated.gpu, first.kernel, {});
  cuda::waitForBackground();

  controls().holdCompiles = 1;
  const Problem problem = problemsOf(kSoftmax, {{"n", 5}, {"m", 197}}).at(0);
  const auto launch = kernel->init(problem.geometries);
  launch->wait();
  const Memory early(problem), late(problem);
  runToEnd(*launch, early);
  EXPECT_THAT(launch->schedule(), HasSubstr("generic"));
  controls().holdCompiles = 0;
  cuda::waitForBackground();
  runToEnd(*launch, late);
  EXPECT_THAT(launch->schedule(), Not(HasSubstr("generic")));
  EXPECT_TRUE(early.isCorrect());
  EXPECT_TRUE(late.hasSameBits(early));

  const int64_t compiles = controls().compiles;
  kernel->init(problemsOf(kSoftmax, {{"n", 4}, {"m", 199}}).at(0).geometries)->wait();
  cuda::waitForBackground();
  EXPECT_EQ(controls().compiles, compiles);
}

TEST_F(Launcher, WarnsOnceAndKeepsTheGenericCodeIfNoBetterCompiles) {
  EmulatedGpu emulated(1, folder.path);
  const Problem problem = problemsOf(kBiasGelu, {{"n", 5}, {"m", 64}}).at(0);
  const auto kernel = cuda::makeKernel(emulated.gpu, problem.kernel, {});
  cuda::waitForBackground();
  controls().failCompiles = 1;
  const auto launch = kernel->init(problem.geometries);
  cuda::waitForBackground();
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(runsCorrectly(*launch, problem));
  EXPECT_THAT(warnings, ::testing::ElementsAre(HasSubstr("the test asked for this")));
}

TEST_F(Launcher, CompilesOnceForAllProcesses) {
  const int64_t compiles = controls().compiles;
  for (int process = 0; process < 2; ++process) {
    EmulatedGpu emulated(132, folder.path);
    EXPECT_TRUE(runsCorrectly(*launchOf(emulated, staticSum()), staticSum()));
  }
  EXPECT_EQ(controls().compiles, compiles + 1);
  EmulatedGpu emulated(132, folder.path);
  launchOf(emulated, staticSum(), {.precision = Options::Precision::Fast});
  EXPECT_EQ(controls().compiles, compiles + 2);
}

TEST_F(Launcher, ReportsAFailedCompileBeforeItLaunches) {
  EmulatedGpu emulated(132, folder.path);
  controls().failCompiles = 1;
  EXPECT_THAT([&] { launchOf(emulated, staticSum()); },
              ThrowsMessage<Unsupported>(HasSubstr("the test asked for this")));
}

TEST_F(Launcher, TurnsABadIndexIntoADeviceSideAssert) {
  EmulatedGpu emulated;
  const Problem problem = problemsOf(kEmbeddingNorm, {{"n", 3}, {"m", 8}}).at(0);
  const Memory memory(problem);
  const auto& buffers = problem.kernel->buffers;
  static_cast<int64_t*>(
      memory.buffers[std::ranges::find(buffers, DType::I64, &Buffer::dtype) - buffers.begin()])[1] =
      4;
  const auto launch = launchOf(emulated, problem);
  launch->run(memory.buffers);
  EXPECT_EQ(emulator::catchUp(nullptr), CUDA_ERROR_ASSERT);
  EXPECT_THAT(
      [&] { launch->run(memory.buffers); },
      ThrowsMessage<std::runtime_error>(HasSubstr("CUDA error: device-side assert triggered")));
  controls().fault = CUDA_SUCCESS;
}

TEST_F(Launcher, UnloadsUnusedModulesButNoneThatAGraphCaptured) {
  EmulatedGpu emulated;
  const int64_t before = controls().loadedModules;
  const Problem captured = staticSum(6, 8);
  const Memory memory(captured);
  CUgraph graph = nullptr;
  currentTestStream = newStream(emulated);
  cuStreamBeginCapture(currentTestStream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  launchOf(emulated, captured)->run(memory.buffers);
  ASSERT_EQ(cuStreamEndCapture(currentTestStream, &graph), CUDA_SUCCESS);
  for (const int length : {64, 256, 1024}) {
    launchOf(emulated, staticSum(6, length));
    cuda::waitForBackground();
  }
  EXPECT_EQ(controls().loadedModules, before + 2);

  CUgraphExec executable = nullptr;
  cuGraphInstantiate(&executable, graph, 0);
  cuGraphLaunch(executable, currentTestStream);
  emulator::catchUp(currentTestStream);
  EXPECT_TRUE(memory.isCorrect());
  cuGraphExecDestroy(executable);
  cuGraphDestroy(graph);
}

TEST_F(Launcher, AutotunesOnCopiesAndRemembersTheWinner) {
  const Problem problem = problemsOf(R"(graph(%x: f32[65536]) {
    %y = aten.add.Tensor(%x, 1, 1)
    %done = aten.copy_.default(%x, %y, false) barrier
    return %x })",
                                     {})
                              .at(0);
  controls().fastBlockSize = 64;
  for (const bool known : {false, true}) {
    EmulatedGpu emulated(1, folder.path);
    const int64_t launches = controls().launches;
    const auto launch = launchOf(emulated, problem, {.mode = Options::Mode::MaxAutotune});
    EXPECT_TRUE(runsCorrectly(*launch, problem));
    EXPECT_THAT(launch->schedule(), HasSubstr(" 64 threads"));
    EXPECT_EQ(controls().launches == launches + 1, known);
  }
}

TEST_F(Launcher, DoesNotTuneAKernelThatIsTooShortToTime) {
  EmulatedGpu emulated;
  const Problem problem = staticSum(64, 2048);
  const int64_t launches = controls().launches;
  EXPECT_TRUE(
      runsCorrectly(*launchOf(emulated, problem, {.mode = Options::Mode::MaxAutotune}), problem));
  EXPECT_EQ(controls().launches, launches + 1);
}

TEST(RecordableLaunches, CountsOnlyGraphsThatNeverWaitForTheDevice) {
  const auto launchesOf = [](const std::string& body) {
    Graph graph =
        parseGraph("graph(%x: f32[4, 4]@cuda:0, %host: f32[4, 4]) {\n" + body + "\n return %y }");
    makeOptimizer({}).run(graph);
    fuse(graph, {});
    return cuda::recordableLaunches(graph, {Device::Kind::Cuda, 0});
  };
  EXPECT_EQ(
      launchesOf("%m: f32[4, 4]@cuda:0 = aten.mm.default(%x, %x)\n %y = aten.tanh.default(%m)"), 2);
  EXPECT_EQ(launchesOf("%y: f32[4, 4]@cuda:0 = aten.linalg_pinv.default(%x, 0.1, false)"), 0);
  EXPECT_EQ(launchesOf("%y: f32[4, 4]@cuda:0 = aten.copy.default(%x, %host, false) keep"), 0);
  EXPECT_EQ(launchesOf("%y: f32[4, 4]@cuda:1 = aten.mm.default(%x, %x)"), 0);
  const auto attention = [&](const char* dropout) {
    return launchesOf(str("%y = aten._scaled_dot_product_efficient_attention.default(",
                          "%x, %x, %x, none, true, ", dropout, ", false, 0.125)"));
  };
  EXPECT_EQ(attention("0.0"), 1);
  EXPECT_EQ(attention("0.1"), 0);
}

}  // namespace
}  // namespace gk::testing
