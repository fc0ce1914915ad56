#include "operators/effects.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>

#include "aten/facts.h"
#include "regions/vocabulary.h"

namespace gk {
namespace {

// Operators that exist only in TorchScript have no tags.
bool isRandom(const c10::FunctionSchema& schema, const Call& call) {
  const auto op = c10::Dispatcher::singleton().findSchema(schema.operator_name());
  return op && op->hasTag(at::Tag::nondeterministic_seeded) && !isIdleDropout(call);
}

Effect effectOf(const c10::FunctionSchema& schema, const Call& call) {
  if (schema.is_mutable() || schema.returns().empty()) return Effect::Barrier;
  return isRandom(schema, call) || isCollective(call.target) ? Effect::Ordered : Effect::None;
}

}  // namespace

void deriveEffects(const c10::FunctionSchema& schema, Call& call) {
  call.effect = effectOf(schema, call);
  call.aliases = hasUndeclaredAlias(call.target) ||
                 std::ranges::any_of(schema.returns(), &c10::Argument::alias_info);
}

}  // namespace gk
