#include "torchscript/run.h"

#include <ATen/core/ivalue.h>

#include <cstdlib>
#include <unordered_map>

#include "operators/registry.h"
#include "options/flags.h"
#include "passes/op_names.h"
#include "support/error.h"
#include "support/fork_safe_mutex.h"

namespace gk::jit {
namespace {

using Text = c10::ivalue::ConstantString;

// A module passes the same string object on every call, so its address finds the region without
// reading the text. A region is let go once the strings that name it have died.
class RegionCache {
 public:
  std::shared_ptr<const Region> find(const c10::intrusive_ptr<Text>& text) {
    const std::lock_guard lock(mutex_);
    if (const auto known = byAddress_.find(text.get()); known != byAddress_.end()) {
      return known->second.region;
    }
    std::shared_ptr<const Region> region = findByContent(text->string());
    std::erase_if(byAddress_, [](const auto& entry) { return entry.second.text.expired(); });
    byAddress_.emplace(text.get(), Entry{c10::weak_intrusive_ptr(text), region});
    return region;
  }

 private:
  struct Entry {
    // Also keeps the allocation, so that no other string can get this address.
    c10::weak_intrusive_ptr<Text> text;
    std::shared_ptr<const Region> region;
  };

  std::shared_ptr<const Region> findByContent(const std::string& text) {
    std::erase_if(byContent_, [](const auto& entry) { return entry.second.expired(); });
    const Options options = environmentOptions();
    std::weak_ptr<const Region>& shared = byContent_[toText(options) + '\n' + text];
    std::shared_ptr<const Region> region = shared.lock();
    if (!region) shared = region = std::make_shared<const Region>(text, options);
    return region;
  }

  ForkSafeMutex mutex_;
  std::unordered_map<const Text*, Entry> byAddress_;
  std::unordered_map<std::string, std::weak_ptr<const Region>> byContent_;
};

[[maybe_unused]] const bool kRegistered = [] {
  defineOperator(
      "run(str transcription, Tensor?[] tensors, int[] integers, float[] reals, bool recompute)"
      " -> Tensor[]",
      [cache = std::make_shared<RegionCache>()](c10::ArrayRef<c10::IValue> arguments) {
        // Python could not pass the call on: it reads a trace's constant tensors as numbers.
        return Invocation{cache->find(arguments.front().toString()), arguments.back().toBool(),
                          /*showsToModes=*/false};
      });
  return true;
}();

}  // namespace

Options environmentOptions() {
  const char* flags = std::getenv("TORCH_GK_FLAGS");
  try {
    return parseOptions(splitFlags(flags ? flags : ""), resolveOpName);
  } catch (const BadInput& error) {
    C10_THROW_ERROR(ValueError, str("TORCH_GK_FLAGS: ", error.what()));
  }
}

}  // namespace gk::jit
