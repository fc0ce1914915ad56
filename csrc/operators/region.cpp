#include "operators/region.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>
#include <c10/core/DefaultDtype.h>

#include <algorithm>
#include <atomic>

#include "operators/specialize.h"

namespace gk {
namespace {

// Compiling costs about as much as this many unfused calls. A region that meets more signatures
// than it can keep compiles for only one miss in so many.
constexpr size_t kMissesPerProgram = 64;

std::atomic<int64_t> compiledPrograms = 0, livePrograms = 0, unfusedRuns = 0;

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

}  // namespace

class Region::Variant {
 public:
  Variant(Signature example, Specialization specialization, bool mayGeneralize)
      : example(std::move(example)),
        specialization(std::move(specialization)),
        mayGeneralize(mayGeneralize) {
    ++compiledPrograms;
    ++livePrograms;
  }
  ~Variant() { --livePrograms; }

  const Signature example;
  const Specialization specialization;
  // False once symbols have been tried on this form in vain.
  const bool mayGeneralize;
};

Region::Region(std::string_view transcription, Options options)
    : graph_(transcription),
      options_(std::move(options)),
      derivations_(findDerivations(graph_.graph())) {}

Region::~Region() = default;

Stack Region::run(const Stack& inputs) const {
  graph_.checkInputCount(inputs);
  const at::AutoDispatchBelowADInplaceOrView belowAutograd;
  std::optional<Stack> outputs = tryFused(inputs);
  if (!outputs) {
    ++unfusedRuns;
    outputs = graph_.run(inputs);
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
  Stack stack = inputs;
  if (!tryRunning(*variant->specialization.program, stack)) return std::nullopt;
  return stack;
}

std::shared_ptr<const Region::Variant> Region::find(const Signature& signature) const {
  return variants_.findIf([&](const Variant& variant) {
    return variant.example.form == signature.form && variant.specialization.serves(signature);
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
  const Specializer specializer(graph_, options_, inputs, signature);
  const ExtentPattern pattern(examples);
  std::optional<Specialization> specialization;
  if (mayGeneralize && pattern.hasSymbols()) {
    specialization = specializer.symbolic(pattern);
    mayGeneralize = specialization.has_value();
  }
  if (!specialization) specialization = specializer.concrete();

  std::vector<int64_t> key(signature.form.begin(), signature.form.end());
  key.insert(key.end(), signature.extents.begin(), signature.extents.end());
  return variants_.insert(
      std::move(key),
      std::make_shared<const Variant>(signature, std::move(*specialization), mayGeneralize));
}

void Region::forgetPrograms() const { variants_.clear(); }

Region::Statistics Region::statistics() { return {compiledPrograms, livePrograms, unfusedRuns}; }

}  // namespace gk
