// Attention as it is written by hand. Fusion makes one kernel of it, which stores no scores.
#include <cmath>

#include "passes/expand/contractions.h"
#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// Past this, it pays to skip the keys that a causal mask hides, as ATen's kernel does.
constexpr int64_t kLongestCausalRow = 512;

Values attention(const Site& s) {
  const Value query = s.floats(0), key = s.floats(1);
  Value value = s.floats(2);
  require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4 &&
              key.dtype() == query.dtype() && value.dtype() == query.dtype() && s.isTraced(),
          "its operands do not line up");
  for (const int dim : allDims(key)) s.builder().requireEqual(key.shape(), dim, value.shape(), dim);
  value = broadcast(value, key.shape());
  require(s.real(3) == 0, "it drops weights at random");
  require(provablyAtMost(1, key.size(2)) && query.size(3).isConstant(),
          "it may have no keys, or its width is dynamic");
  const bool isCausal = s.flag(4);
  require(!isCausal || key.size(2).hint() <= kLongestCausalRow, "ATen skips what its mask hides");
  const std::optional<Size> group = divideExactly(query.size(1), key.size(1));
  require(group.has_value(), "its heads do not share keys evenly");

  const double width = static_cast<double>(query.size(3).constant());
  const Value scale = s.value(6, 1 / std::sqrt(width));
  Value scores = multiplyByTranspose(query, repeatEach(key, 1, *group)) * scale;
  if (!s.isNone(5)) scores = scores + broadcast(s.floats(5).to(scores.dtype()), scores.shape());
  if (isCausal) scores = where(coordinate(scores, 3) <= coordinate(scores, 2), scores, -kInfinity);

  // A row with no key to see gives zeros.
  const Value highest = amax(scores, {3}), isHidden = highest == -kInfinity;
  const Value peak = where(isHidden, 0, highest), weights = exp(scores - peak);
  const Value total = where(isHidden, 1, sum(weights, {3}));
  const Value result =
      multiplyByTranspose(weights * (1 / total), transpose(repeatEach(value, 1, *group), 2, 3));
  return {result.to(query.dtype()), squeeze(peak + log(total), {3})};
}

}  // namespace

void addAttention(Table& t) {
  t.traits = {.level = 1, .result = Traits::Result::Contiguous, .composite = true, .family = "bmm"};
  t.addTuple("_scaled_dot_product_flash_attention_for_cpu", attention);
}

}  // namespace gk::expanders
