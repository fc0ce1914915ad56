#include "cuda/harness.h"

#include <random>

#include "driver/host.h"
#include "support/reference.h"

namespace gk::cuda {

CUstream currentStream(Device /*device*/) { return testing::currentTestStream; }

std::shared_ptr<void> allocate(Device /*device*/, int64_t bytes) {
  const auto memory = std::make_shared<std::vector<char>>(bytes, '\xff');
  return {memory->data(), [memory](void* /*address*/) {
            emulator::enqueue(testing::currentTestStream, [memory] { return CUDA_SUCCESS; });
          }};
}

void warn(const std::string& message) { testing::warnings.push_back(message); }

}  // namespace gk::cuda

namespace gk::testing {
namespace {

double toleranceOf(DType dtype) {
  if (isHalf(dtype)) return dtype == DType::BF16 ? 0x1p-6 : 0x1p-9;
  return dtype == DType::F32 ? 1e-4 : dtype == DType::F64 ? 1e-11 : 0;
}

double numberAt(const void* buffer, DType dtype, int64_t index) {
  return std::get<double>(convert(readElement(buffer, dtype, index), DType::F64));
}

}  // namespace

Memory::Memory(const Problem& problem, int shift) : problem_(problem) {
  std::minstd_rand random;
  for (size_t i = 0; i < problem.lengths.size(); ++i) {
    const DType dtype = problem.kernel->buffers[i].dtype;
    const int width = byteWidth(dtype);
    buffers.push_back(storage_.emplace_back((problem.lengths[i] + shift) * width).data() +
                      shift * width);
    for (int64_t at = 0; at < problem.lengths[i]; ++at) {
      // Integers serve as indices too.
      const auto draw = static_cast<int64_t>(random() >> 8);
      writeElement(buffers.back(), dtype, at,
                   isFloat(dtype) ? Scalar(static_cast<double>(draw % 4001) / 1000 - 1.9)
                                  : Scalar(draw % (dtype == DType::Bool ? 2 : 4)));
    }
  }
}

::testing::AssertionResult Memory::isCorrect() const {
  const Memory expected(problem_);
  runReference(*problem_.kernel, problem_.geometries, expected.buffers);
  for (size_t i = 0; i < buffers.size(); ++i) {
    const DType dtype = problem_.kernel->buffers[i].dtype;
    const int64_t length = problem_.lengths[i];
    double typical = 0;
    for (int64_t at = 0; at < length; ++at) {
      const double want = numberAt(expected.buffers[i], dtype, at);
      if (std::isfinite(want)) typical += std::fabs(want) / static_cast<double>(length);
    }
    for (int64_t at = 0; at < length; ++at) {
      const double got = numberAt(buffers[i], dtype, at),
                   want = numberAt(expected.buffers[i], dtype, at);
      const bool close =
          std::fabs(got - want) <= toleranceOf(dtype) * std::max(std::fabs(want), typical);
      if (got == want || (close && std::isfinite(want)) || (std::isnan(got) && std::isnan(want)))
        continue;
      return ::testing::AssertionFailure()
             << "buffer " << i << '[' << at << "] is " << got << ", not " << want << '\n'
             << toText(*problem_.kernel);
    }
  }
  return ::testing::AssertionSuccess();
}

bool Memory::hasSameBits(const Memory& other) const {
  for (size_t i = 0; i < buffers.size(); ++i) {
    const DType dtype = problem_.kernel->buffers[i].dtype;
    for (int64_t at = 0; at < problem_.lengths[i]; ++at) {
      if (bitsOf(readElement(buffers[i], dtype, at)) !=
          bitsOf(readElement(other.buffers[i], dtype, at)))
        return false;
    }
  }
  return true;
}

EmulatedGpu::EmulatedGpu(int multiprocessors, std::filesystem::path cache, int index,
                         size_t moduleLimit)
    : toolkit(cuda::Library({"libcuda.so.1"}), cuda::Library({GK_EMULATED_NVRTC}),
              std::move(cache)),
      gpu(toolkit, {Device::Kind::Cuda, index}, moduleLimit) {
  gpu.info.multiprocessors = multiprocessors;
}

EmulatedGpu::~EmulatedGpu() {
  cuda::waitForBackground();
  const cuda::Gpu::Scope scope(gpu);
  gpu.trimModules();
}

void EmulatedGpu::run(cuda::LaunchPlan plan, const Memory& memory) {
  const cuda::Gpu::Scope scope(gpu);
  cuda::Variant(gpu, std::move(plan), false, cuda::Urgency::Awaited).run(memory.buffers, nullptr);
  gpu.driver.check(emulator::catchUp(nullptr), "running a plan");
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "gk-test-XXXXXX";
  path = mkdtemp(name.data());
}

}  // namespace gk::testing

// GCC 12's leak checker guesses where a loaded library's thread-local data lies, and can crash.
// NOLINTNEXTLINE(*-reserved-identifier, *-identifier-naming)
extern "C" const char* __asan_default_options() { return "intercept_tls_get_addr=0"; }
