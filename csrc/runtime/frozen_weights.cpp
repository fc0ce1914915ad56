#include "runtime/frozen_weights.h"

#include <algorithm>
#include <deque>

#include "runtime/tensors.h"
#include "runtime/weight_stamp.h"

namespace gk {
namespace {

// All the layers or experts of a model may share one graph.
constexpr size_t kMostModules = size_t{1} << 16;

std::vector<int> sourcesRead(const Preparation& preparation) {
  const auto users = preparation.graph.users();
  std::vector<int> read;
  for (size_t i = 0; i < preparation.sources.size(); ++i) {
    if (!users[preparation.graph.inputs()[i]->id].empty()) read.push_back(preparation.sources[i]);
  }
  for (const auto& [position, range] : preparation.assumptions) {
    if (std::ranges::count(read, position) == 0) read.push_back(position);
  }
  return read;
}

bool liesWithin(const c10::IValue& value, Range range) {
  if (!value.isTensor() || !isPlain(value.toTensor())) return false;
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.is_cpu() || tensor.scalar_type() != at::kChar ||
      !tensor.is_non_overlapping_and_dense())
    return false;
  return std::ranges::all_of(std::span(tensor.const_data_ptr<int8_t>(), tensor.numel()),
                             [&](int8_t x) { return x >= range.min && x <= range.max; });
}

}  // namespace

struct FrozenWeights::ModuleWeights {
  // One for each watched weight.
  std::deque<WeightStamp> stamps;
  Stack prepared;
};

FrozenWeights::FrozenWeights(const Graph& main, Preparation preparation, const Options& options)
    : main_(main),
      sources_(preparation.sources),
      watched_(sourcesRead(preparation)),
      assumptions_(preparation.assumptions),
      program_(std::move(preparation.graph), options),
      modules_(kMostModules) {}

Misfit FrozenWeights::appendPrepared(Stack& stack) const {
  Addresses addresses;
  addresses.reserve(2 * watched_.size());
  for (const int position : watched_) {
    const c10::IValue& value = stack.at(position);
    if (!value.isTensor() || !isPlain(value.toTensor()))
      return describeMisfit(main_, position, value, "is a frozen weight but no plain tensor");
    const at::Tensor& weight = value.toTensor();
    addresses.push_back(reinterpret_cast<uintptr_t>(weight.storage().unsafeGetStorageImpl()));
    addresses.push_back(reinterpret_cast<uintptr_t>(weight.const_data_ptr()));
  }
  const auto matches = [&](const WeightStamp& stamp, int position) {
    return stamp.matches(stack[position].toTensor());
  };
  std::shared_ptr<const ModuleWeights> module = modules_.find(addresses);
  if (!module || !std::ranges::equal(module->stamps, watched_, matches)) {
    modules_.eraseIf([&](const ModuleWeights& known) {
      return &known == module.get() || std::ranges::any_of(known.stamps, &WeightStamp::isObsolete);
    });
    // The old copy goes before the new one is made.
    module.reset();
    for (const auto& [position, range] : assumptions_) {
      if (!liesWithin(stack[position], range))
        return describeMisfit(main_, position, stack[position], "has outgrown its range");
    }
    module = prepare(stack);
    modules_.insert(std::move(addresses), module);
  }
  stack.insert(stack.end(), module->prepared.begin(), module->prepared.end());
  return {};
}

std::shared_ptr<const FrozenWeights::ModuleWeights> FrozenWeights::prepare(
    const Stack& stack) const {
  auto module = std::make_shared<ModuleWeights>();
  for (const int position : watched_) module->stamps.emplace_back(stack[position].toTensor());
  for (const int position : sources_) module->prepared.push_back(stack.at(position));
  program_.run(module->prepared);
  return module;
}

std::vector<Assumption> observeRanges(const Stack& inputs, const std::vector<int>& positions) {
  std::vector<Assumption> assumptions;
  for (const int position : positions) {
    for (const Range range : {kZeroes, kNibbles}) {
      if (!liesWithin(inputs.at(position), range)) continue;
      assumptions.push_back({position, range});
      break;
    }
  }
  return assumptions;
}

}  // namespace gk
