#include "archive/method.h"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cstdlib>
#include <future>
#include <mutex>

#include "archive/container.h"
#include "archive/stored_graph.h"
#include "options/flags.h"
#include "passes/op_names.h"
#include "support/error.h"

namespace gk {
namespace {

// As at torch.compile, the program's own options win over those of the environment.
Options optionsFor(const Manifest& manifest) {
  const std::vector<Flag> saved = splitFlags(manifest.flags);
  if (parseOptions(saved, resolveOpName).dumpAsText) throw BadInput("it asks to write dumps");
  const char* environment = std::getenv("TORCH_GK_FLAGS");
  std::vector<Flag> flags = splitFlags(environment ? environment : "");
  flags.insert(flags.end(), saved.begin(), saved.end());
  Options options = parseOptions(flags, resolveOpName);
  options.enablePass.emplace_back("expand.guard_bounds");
  return options;
}

c10::ScalarType dtypeOf(const Manifest::Weight& weight) {
  const auto dtype = static_cast<c10::ScalarType>(weight.dtype);
  if (weight.dtype >= static_cast<int64_t>(c10::ScalarType::Undefined) || c10::isQIntType(dtype))
    throw BadInput("the weight ", weight.name, " has an unknown dtype");
  return dtype;
}

at::Tensor tensorOn(const c10::Storage& storage, c10::ScalarType dtype) {
  return at::empty({0}, at::dtype(dtype).device(storage.device()));
}

bool usesGpu(const Graph& graph) {
  return std::ranges::any_of(
      graph.nodes(), [](const Node* node) { return node->type.device.kind == Device::Kind::Cuda; });
}

class Loader {
 public:
  Loader(const Container& file, std::optional<c10::Device> device)
      : file_(file),
        manifest_(parseManifest(file.text("manifest"))),
        options_(optionsFor(manifest_)) {
    // "cuda" stands for the current GPU, which allocating there shows.
    if (device) device_ = at::empty({0}, *device).device();
    for (const Manifest::Method& entry : manifest_.methods) graphs_.push_back(graphOf(entry));
    cpuStays_ = std::ranges::any_of(graphs_, usesGpu);
    for (const Manifest::Weight& weight : manifest_.weights) weights_.push_back(tensorOf(weight));
  }

  Methods compile() && {
    const auto stateLock = std::make_shared<StateLock>();
    Methods methods;
    for (const Manifest::Method& entry : manifest_.methods) {
      Stack weights;
      bool hasState = false;
      for (const size_t position : entry.convention.weights) {
        weights.emplace_back(weights_[position]);
        hasState |= manifest_.weights[position].isState;
      }
      Graph& graph = graphs_[methods.size()];
      if (device_) graph = movedTo(graph, *device_, cpuStays_);
      methods.push_back(std::make_shared<const Method>(
          entry, std::move(graph), options_, std::move(weights), hasState ? stateLock : nullptr));
    }
    return methods;
  }

 private:
  Graph graphOf(const Manifest::Method& entry) const {
    Graph graph = readStoredGraph(file_.text(str("graphs/", graphs_.size())));
    const CallingConvention& convention = entry.convention;
    if (graph.inputs().size() != convention.argumentNames().size() + convention.weights.size() ||
        graph.outputs.size() != convention.results.paths("").size())
      throw BadInput("the graph of ", entry.name, " does not fit its signature");
    return graph;
  }

  at::Tensor tensorOf(const Manifest::Weight& weight) {
    const c10::ScalarType dtype = dtypeOf(weight);
    const c10::Storage& storage = storageOf(weight);
    const size_t bytes = at::detail::computeStorageNbytes(weight.sizes, weight.strides,
                                                          c10::elementSize(dtype), weight.offset);
    if (bytes > storage.nbytes())
      throw BadInput("the weight ", weight.name, " is larger than its record");
    return tensorOn(storage, dtype).set_(storage, weight.offset, weight.sizes, weight.strides);
  }

  const c10::Storage& storageOf(const Manifest::Weight& weight) {
    c10::Storage& storage = storages_[weight.storage];
    if (storage) return storage;
    storage = file_.storage(str("storages/", weight.storage));
    const bool stays = !device_ || (cpuStays_ && weight.device == "cpu");
    const c10::Device device = stays ? c10::Device(weight.device) : *device_;
    return storage = tensorOn(storage, at::kByte).set_(storage).to(device).storage();
  }

  const Container& file_;
  const Manifest manifest_;
  const Options options_;
  std::optional<c10::Device> device_;
  std::vector<Graph> graphs_;
  // A program for a GPU has its reasons for what it keeps on the CPU.
  bool cpuStays_ = false;
  std::map<size_t, c10::Storage> storages_;
  std::vector<at::Tensor> weights_;
};

// Export takes each argument for separate, so a write would not show in its alias.
void refuseAliases(const Stack& arguments, const CallingConvention& convention) {
  for (const size_t written : convention.written) {
    const at::Tensor& tensor = arguments[written].toTensor();
    for (size_t other = 0; other < arguments.size(); ++other) {
      if (other == written || !arguments[other].isAliasOf(arguments[written])) continue;
      const at::MemOverlapStatus status =
          at::get_overlap_status(tensor, arguments[other].toTensor());
      TORCH_CHECK_VALUE(
          status == at::MemOverlapStatus::No || status == at::MemOverlapStatus::TooHard,
          convention.argumentNames()[written], " is written, and overlaps ",
          convention.argumentNames()[other], " in memory");
    }
  }
}

template <typename Open>
Methods loadFrom(const std::string& source, Open open, std::optional<c10::Device> device) {
  const auto failure = [&](std::string_view cause) {
    return str("torch_gk cannot load ", source, ": ", cause);
  };
  // Calls outside inference mode could not write to state that was made in it.
  const c10::InferenceMode ordinaryTensors(false);
  try {
    const Container file = open();
    // Reading the weights waits for memory, and compiling for a core.
    auto verified = std::async(std::launch::async | std::launch::deferred, [&] { file.verify(); });
    Methods methods = Loader(file, device).compile();
    verified.get();
    return methods;
  } catch (const c10::OutOfMemoryError&) {
    throw;
  } catch (const c10::Error& error) {
    C10_THROW_ERROR(ValueError, failure(error.msg()));
  } catch (const std::exception& error) {
    C10_THROW_ERROR(ValueError, failure(error.what()));
  }
}

}  // namespace

Method::Method(Manifest::Method entry, Graph graph, const Options& options, Stack weights,
               std::shared_ptr<StateLock> stateLock)
    : entry_(std::move(entry)),
      check_(graph, entry_.convention),
      program_(std::move(graph), options),
      weights_(std::move(weights)),
      stateLock_(std::move(stateLock)) {}

void Method::run(Stack& stack, InterruptCheck checkInterrupt) const {
  const ArgumentCheck::Values sizes = check_(stack);
  refuseAliases(stack, convention());
  // A program lays out anew only what it reads, so here a copy is written and then copied back.
  std::vector<std::pair<at::Tensor, at::Tensor>> copies;
  for (const size_t position : convention().written) {
    const at::Tensor& written = stack[position].toTensor();
    if (!written.is_inference()) written.unsafeGetTensorImpl()->bump_version();
    const at::AutoDispatchBelowADInplaceOrView belowAutograd;
    if (const at::Tensor copy = check_.withExportedStrides(position, written, sizes);
        copy.defined())
      stack[position] = copies.emplace_back(written, copy).second;
  }
  stack.insert(stack.end(), weights_.begin(), weights_.end());
  const auto lock = stateLock_ ? std::unique_lock(*stateLock_) : std::unique_lock<StateLock>();
  program_.run(stack, checkInterrupt);
  for (const auto& [written, copy] : copies) {
    const at::AutoDispatchBelowADInplaceOrView belowAutograd;
    written.copy_(copy);
  }
}

Methods loadMethods(const std::filesystem::path& path, std::optional<c10::Device> device) {
  return loadFrom(
      path.string(), [&] { return Container::map(path); }, device);
}

Methods loadMethods(std::span<const std::byte> bytes, std::optional<c10::Device> device) {
  return loadFrom(
      "the buffer", [&] { return Container::copy(bytes); }, device);
}

}  // namespace gk
