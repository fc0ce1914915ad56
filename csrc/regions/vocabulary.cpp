#include "regions/vocabulary.h"

#include <algorithm>

#include "aten/facts.h"
#include "passes/expand/table.h"

namespace gk {
namespace {

bool argumentIs(const Call& call, size_t position, const Argument& value) {
  return position < call.arguments.size() && call.arguments[position] == value;
}

bool castsToInteger(const Call& call) {
  if (!call.target.starts_with("aten.to.") && !call.target.starts_with("aten._to_copy."))
    return false;
  const auto* code = call.arguments.at(call.target == "aten.to.device" ? 2 : 1).as<int64_t>();
  return code && dtypeFromAten(*code) != DType::Other && !isFloat(dtypeFromAten(*code));
}

}  // namespace

bool isOrdinaryAtenCall(const Call& call) {
  return call.target.starts_with("aten.") && !opensFile(call.target) && !hasUndeclaredWrite(call);
}

bool isIdleDropout(const Call& call) {
  return call.target == "aten.dropout.default" &&
         (argumentIs(call, 1, {0.0}) || argumentIs(call, 2, {false}));
}

bool isRegionCall(const Call& call) {
  if (!isOrdinaryAtenCall(call) || isAutogradMarker(call.target)) return false;
  if (call.target == "aten.dropout.default") return isIdleDropout(call);
  if (isMatmul(call.target)) return true;
  const expanders::Expander* expander = expanders::table().find(call.target);
  return expander && !expander->traits.random && expander->traits.family.empty();
}

bool hasUndeclaredWrite(const Call& call) {
  constexpr size_t kMean = 3, kVariance = 4, kTraining = 5;
  const bool hasStatistics = !argumentIs(call, kMean, {}) || !argumentIs(call, kVariance, {});
  return updatesRunningStatistics(call.target) && hasStatistics &&
         !argumentIs(call, kTraining, {false});
}

size_t differentiableOperands(const Call& call, size_t operands) {
  if (hasNoGradient(call.target) || castsToInteger(call)) return 0;
  return readsOnlyFirstOperand(call.target) ? std::min<size_t>(operands, 1) : operands;
}

}  // namespace gk
