#include "operators/region.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/DefaultDtype.h>

#include <algorithm>
#include <atomic>

#include "operators/schema.h"
#include "operators/specialize.h"
#include "regions/format.h"
#include "regions/vocabulary.h"
#include "support/error.h"

namespace gk {
namespace {

// Compiling costs about as much as this many unfused calls. A region that meets more signatures
// than it can keep compiles for only one miss in so many.
constexpr size_t kMissesPerProgram = 64;

std::atomic<int64_t> compiledPrograms = 0, livePrograms = 0, unfusedRuns = 0;

Graph read(std::string_view transcription) {
  try {
    Graph graph = readTranscription(transcription);
    completeCalls(graph);
    return graph;
  } catch (const BadInput& error) {
    C10_THROW_ERROR(ValueError, str("torch_gk cannot read a transcription: ", error.what()));
  }
}

const c10::StorageImpl* storageOf(const c10::IValue& value) {
  if (!value.isTensor() || !value.toTensor().has_storage()) return nullptr;
  return value.toTensor().storage().unsafeGetStorageImpl();
}

// The compiler may find an output equal to an input, or to another output.
void unshare(Stack& outputs, const Stack& inputs) {
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    const at::Tensor& tensor = output->toTensor();
    if (!tensor.has_storage() || (tensor.use_count() == 1 && tensor.storage().unique())) continue;
    const auto shares = [&](const c10::IValue& x) { return storageOf(x) == storageOf(*output); };
    if (std::ranges::any_of(inputs, shares) || std::any_of(outputs.begin(), output, shares)) {
      *output = tensor.clone();
    }
  }
}

// A fake tensor names the device that it stands for.
bool isMeta(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined() && value.toTensor().device().is_meta();
}

}  // namespace

class Region::Variant {
 public:
  Variant(Signature example, ExtentPattern pattern, std::unique_ptr<Program> program,
          bool mayGeneralize)
      : example(std::move(example)),
        pattern(std::move(pattern)),
        program(std::move(program)),
        mayGeneralize(mayGeneralize) {
    ++compiledPrograms;
    ++livePrograms;
  }
  ~Variant() { --livePrograms; }

  const Signature example;
  const ExtentPattern pattern;
  const std::unique_ptr<const Program> program;
  // False once symbols have been tried on this form in vain.
  const bool mayGeneralize;
};

Region::Region(std::string_view transcription, Options options)
    : graph_(read(transcription)), options_(std::move(options)), interpreter_(graph_) {}

Region::~Region() = default;

void Region::checkInputCount(const Stack& inputs) const {
  TORCH_CHECK_VALUE(inputs.size() == graph_.inputs().size(), "this gk region takes ",
                    graph_.inputs().size(), " inputs, not ", inputs.size());
}

Stack Region::interpret(const Stack& inputs) const {
  checkInputCount(inputs);
  Stack outputs = std::ranges::any_of(inputs, isMeta)
                      ? Interpreter(onMetaDevice(graph_)).run(inputs)
                      : interpreter_.run(inputs);
  // A conversion may have returned an input. Storages cannot be compared here, as run() does.
  for (c10::IValue& output : outputs) {
    const auto isOutput = [&](const c10::IValue& input) { return input.is(output); };
    if (std::ranges::any_of(inputs, isOutput)) output = output.toTensor().clone();
  }
  return outputs;
}

Stack Region::run(const Stack& inputs) const {
  checkInputCount(inputs);
  const at::AutoDispatchBelowADInplaceOrView belowAutograd;
  std::optional<Stack> outputs = tryFused(inputs);
  if (!outputs) {
    ++unfusedRuns;
    outputs = interpreter_.run(inputs);
  }
  unshare(*outputs, inputs);
  return std::move(*outputs);
}

std::optional<Stack> Region::tryFused(const Stack& inputs) const {
  // Expanders take the default dtype to be float32.
  if (c10::get_default_dtype_as_scalartype() != c10::kFloat) return std::nullopt;
  const std::optional<Signature> signature = Signature::of(inputs);
  if (!signature) return std::nullopt;
  std::shared_ptr<const Variant> variant = find(*signature);
  if (!variant) variant = specialize(*signature, inputs);
  if (!variant) return std::nullopt;
  try {
    Stack stack = inputs;
    variant->program->run(stack);
    return stack;
  } catch (const c10::Error&) {
    // Either sizes taken to be equal broadcast after all, or eager has an error of its own to
    // raise.
    return std::nullopt;
  }
}

std::shared_ptr<const Region::Variant> Region::find(const Signature& signature) const {
  return variants_.findIf([&](const Variant& variant) {
    return variant.example.form == signature.form && variant.pattern.matches(signature);
  });
}

std::shared_ptr<const Region::Variant> Region::specialize(const Signature& signature,
                                                          const Stack& inputs) const {
  if (variants_.isFull() && ++missesWhileFull_ % kMissesPerProgram != 0) return {};
  const std::vector<std::shared_ptr<const Variant>> known = variants_.values();

  std::vector<const Signature*> examples{&signature};
  bool mayGeneralize = true;
  for (const auto& variant : known) {
    if (variant->example.form != signature.form) continue;
    examples.push_back(&variant->example);
    mayGeneralize &= variant->mayGeneralize;
  }
  RECORD_FUNCTION("gk::compile", c10::ArrayRef<const c10::IValue>{});
  const at::DisableRecordFunctionGuard trialRunsAreCompilation;
  const Specializer specializer(graph_, interpreter_, options_, inputs, signature);
  ExtentPattern pattern(examples);
  std::unique_ptr<Program> program;
  if (mayGeneralize && pattern.hasSymbols()) {
    program = specializer.symbolic(pattern);
    mayGeneralize = program != nullptr;
  }
  if (!program) {
    pattern = ExtentPattern({&signature});
    program = specializer.concrete();
  }

  std::vector<int64_t> key(signature.form.begin(), signature.form.end());
  key.insert(key.end(), signature.extents.begin(), signature.extents.end());
  return variants_.insert(std::move(key),
                          std::make_shared<const Variant>(signature, std::move(pattern),
                                                          std::move(program), mayGeneralize));
}

std::vector<bool> Region::differentiableOutputs(const Stack& inputs) const {
  checkInputCount(inputs);
  std::vector<bool> reached, outputs;
  for (const c10::IValue& x : inputs)
    reached.push_back(x.isTensor() && x.toTensor().requires_grad());
  for (const Node* node : std::span(graph_.nodes()).subspan(inputs.size())) {
    std::span<Node* const> sources = node->inputs;
    if (node->call) sources = sources.first(differentiableOperands(*node->call, sources.size()));
    reached.push_back(std::ranges::any_of(sources, [&](const Node* x) { return reached[x->id]; }));
  }
  for (const Node* output : graph_.outputs) outputs.push_back(reached[output->id]);
  return outputs;
}

void Region::forgetPrograms() const { variants_.clear(); }

Region::Statistics Region::statistics() { return {compiledPrograms, livePrograms, unfusedRuns}; }

}  // namespace gk
