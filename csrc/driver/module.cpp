#include "driver/module.h"

#include "codegen/cuda/headers.h"
#include "support/error.h"
#include "support/hash.h"

namespace gk::cuda {
namespace {

size_t hashOfHeaders() {
  size_t hash = 0;
  for (const Header& header : deviceHeaders())
    hash = hashCombine(hash, std::hash<std::string_view>()(header.text));
  return hash;
}

}  // namespace

Module::Module(Gpu& gpu, std::string source, std::string name, bool fastMath)
    : gpu_(gpu), source_(std::move(source)), name_(std::move(name)), fastMath_(fastMath) {}

void Module::compileInBackground(Urgency urgency) {
  if (compiled_ || (queued_ && *queued_ <= urgency)) return;
  queued_ = urgency;
  runInBackground(urgency, [self = shared_from_this()] {
    // Whoever holds the lock is compiling already.
    const std::unique_lock lock(self->mutex_, std::try_to_lock);
    if (lock) self->compile();
  });
}

void Module::compile() noexcept {
  if (compiled_ || failed_) return;
  try {
    Toolkit& toolkit = gpu_.toolkit;
    const auto options = toolkit.compiler.optionsFor(gpu_.info.architecture, fastMath_);
    const std::string key = str("NVRTC ", toolkit.compiler.version(), ' ', join(options, " "),
                                " headers ", hashOfHeaders(), '\n', source_);
    if (auto cached = toolkit.cache.find(key)) {
      image_ = std::move(*cached);
    } else {
      image_ = toolkit.compiler.compile(source_, options).image;
      toolkit.cache.insert(key, image_);
    }
    compiled_ = true;
  } catch (const std::bad_alloc&) {
    // The next use tries again.
  } catch (const std::exception& error) {
    error_ = error.what();
    failed_ = true;
  }
}

CUfunction Module::function() {
  const std::lock_guard lock(mutex_);
  compile();
  if (!compiled_ && !failed_) throw std::bad_alloc();
  if (!compiled_) throw Unsupported(name_, ": ", error_);
  if (function_ == nullptr) load();
  return function_;
}

void Module::load() {
  const Driver& driver = gpu_.driver;
  // Loading allocates, which a capture in any thread forbids unless this one vouches for it.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.check(driver.exchangeCaptureMode(&mode), "relaxing the capture mode");
  CUresult result = module_ != nullptr ? CUDA_SUCCESS : driver.loadModule(&module_, image_.c_str());
  if (result == CUDA_SUCCESS) result = driver.getFunction(&function_, module_, name_.c_str());
  driver.exchangeCaptureMode(&mode);
  driver.check(result, "loading a kernel");
}

void Module::unload() {
  if (module_ != nullptr)
    gpu_.driver.check(gpu_.driver.unloadModule(module_), "unloading a kernel");
  module_ = nullptr;
  function_ = nullptr;
}

}  // namespace gk::cuda
