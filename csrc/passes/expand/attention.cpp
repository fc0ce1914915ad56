// Attention as it is written by hand. Fusion makes one kernel of its forward, which stores no
// scores.
#include <cmath>

#include "passes/expand/contractions.h"
#include "passes/expand/indexing.h"
#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// Among no more keys than this, finding the hidden ones costs more than skipping them saves.
constexpr int64_t kLongestUnsearched = 128;
// The backward stores the weights and their gradients. Past this, ATen's, which does not, is
// faster.
constexpr int64_t kLongestStoredRow = 512;

// By query: the keys outside of which it sees none. Both are nothing if it may see all.
struct Bounds {
  Value applyTo(Value x) const {
    return first.exists() ? compute(Op::Within, {x, first.to(x.dtype()), end.to(x.dtype())}) : x;
  }

  Value first, end;
};

Bounds boundsOf(Value isVisible) {
  isVisible = withoutRepeats(isVisible);
  const int keys = isVisible.rank() - 1;
  if (keys < 0 || provablyAtMost(isVisible.size(keys), kLongestUnsearched)) return {};
  const Value key = coordinate(isVisible, keys).to(DType::I32);
  return {amin(where(isVisible, key, INT32_MAX), {keys}),
          amax(where(isVisible, key, -1), {keys}) + 1};
}

bool isSplat(Node* node, double value) {
  while (node->op == Op::Copy || node->op == Op::Cast || node->kind() == OpKind::View)
    node = node->input(0);
  return node->op == Op::Constant && convert(node->value, DType::F64) == Scalar(value);
}

// The bools that PyTorch made an additive mask of, if it did.
Value boolsBehind(Value mask) {
  const Node* node = mask.node();
  while (node->op == Op::Copy || node->op == Op::Cast) node = node->input(0);
  const bool selects =
      node->op == Op::Where && isSplat(node->input(1), 0) && isSplat(node->input(2), -kInfinity);
  return selects ? mask.wrap(node->input(0)) : Value();
}

struct Attended {
  Value result, highest, total;
};

// A row with no key to see gives zeros, with a total of 1.
Attended attend(Value scores, Value value, const Bounds& bounds) {
  const Value highest = amax(bounds.applyTo(scores), {3}), isHidden = highest == -kInfinity;
  const Value peak = where(isHidden, 0, highest), weights = exp(scores - peak);
  const Value total = where(isHidden, 1, sum(bounds.applyTo(weights), {3}));
  return {multiplyByTranspose(bounds.applyTo(weights * (1 / total)), transpose(value, 2, 3)),
          highest, total};
}

// The arguments that the forward and the backward share.
class Heads {
 public:
  // `first` is the position of the query, and `options` that of dropout_p.
  Heads(const Site& s, size_t first, size_t options)
      : query(s.floats(first)),
        key(s.floats(first + 1)),
        value(s.floats(first + 2)),
        isCausal_(s.flag(options + 1)) {
    require(query.rank() == 4 && key.rank() == 4 && value.rank() == 4 &&
                key.dtype() == query.dtype() && value.dtype() == query.dtype() && s.isTraced(),
            "its operands do not line up");
    for (const int dim : allDims(key))
      s.builder().requireEqual(key.shape(), dim, value.shape(), dim);
    value = broadcast(value, key.shape());
    require(s.real(options) == 0, "it drops weights at random");
    require(provablyAtMost(1, key.size(2)), "it may have no keys");
    const std::optional<Size> sharers = divideExactly(query.size(1), key.size(1));
    require(sharers.has_value(), "its heads are not known to share keys evenly");
    group = *sharers;
    if (!s.isNone(options + 2)) mask_ = s.floats(options + 2);
    scale = s.value(options + 3);
    if (!scale.exists())
      scale = Value::number(s.builder(), rsqrt(s.number(query.size(3)).to(DType::F64)).node());
  }

  // With a head for each of the query's.
  Value repeated(Value x) const { return repeatEach(x, 1, group); }

  Value scores() const {
    Value scores = multiplyByTranspose(query, repeated(key)) * scale;
    if (mask_.exists()) {
      const Value isVisible = boolsBehind(mask_);
      scores = isVisible.exists()
                   ? where(broadcast(isVisible, scores.shape()), scores, scores - kInfinity)
                   : scores + broadcast(mask_.to(scores.dtype()), scores.shape());
    }
    return isCausal_ ? where(coordinate(scores, 3) <= coordinate(scores, 2), scores, -kInfinity)
                     : scores;
  }

  Bounds bounds() const {
    if (isCausal_ && !provablyAtMost(key.size(2), kLongestUnsearched))
      return {query.like(0.0), (coordinate(query, 2) + 1).to(DType::I32)};
    if (!mask_.exists()) return {};
    if (const Value isVisible = boolsBehind(mask_); isVisible.exists()) return boundsOf(isVisible);
    // A bias for each head seldom hides keys, and would take long to search.
    const Value mask = withoutRepeats(mask_);
    return mask.rank() < 3 || mask.size(mask.rank() - 3) == 1 ? boundsOf(mask != -kInfinity)
                                                              : Bounds{};
  }

  Value query, key, value, scale;
  Size group;

 private:
  bool isCausal_;
  Value mask_;
};

Values attention(const Site& s) {
  const Heads heads(s, 0, 3);
  const auto [result, highest, total] =
      attend(heads.scores(), heads.repeated(heads.value), heads.bounds());
  const Value peak = where(highest == -kInfinity, 0, highest);
  return {result.to(heads.query.dtype()), squeeze(peak + log(total), {3})};
}

Values attentionBackward(const Site& s) {
  const Heads heads(s, 1, 6);
  const Value grad = s.floats(0), &key = heads.key;
  require(provablyAtMost(key.size(2), kLongestStoredRow),
          "ATen's kernel stores no weights, which pays for many keys");
  const Value weights = exp(heads.scores() - unsqueeze(s.floats(5), 3));
  const Value ofWeights = multiplyByTranspose(grad, heads.repeated(heads.value));
  const Value ofScores = weights * (ofWeights - sum(grad * s.floats(4), {3})) * heads.scale;
  // The queries of all the heads that share a key come last, as its terms.
  const auto byKey = [&](Value x) {
    return transpose(mergeDims(splitDim(x, 1, key.size(1), heads.group), 2), 2, 3);
  };
  return {multiplyByTranspose(ofScores, transpose(heads.repeated(key), 2, 3)).to(key.dtype()),
          multiplyByTranspose(byKey(ofScores), byKey(heads.query)).to(key.dtype()),
          multiplyByTranspose(byKey(weights), byKey(grad)).to(key.dtype())};
}

// See runtime/attend.cpp.
Values attendToScores(const Site& s) {
  const Value scores = s.floats(0), isVisible = s.tensor(1), value = s.floats(2);
  require(scores.rank() == 4 && value.rank() == 4 && isVisible.dtype() == DType::Bool &&
              scores.dtype() == computeType(value.dtype()) && provablyAtMost(1, scores.size(3)),
          "its operands do not line up");
  const auto [result, highest, total] = attend(
      where(broadcast(isVisible, scores.shape()), scores, -kInfinity), value, boundsOf(isVisible));
  return {result.to(value.dtype()), squeeze(highest + log(total), {3}), squeeze(highest, {3})};
}

}  // namespace

void addAttention(Table& t) {
  t.traits = {.level = 1, .result = Traits::Result::Contiguous, .composite = true, .family = "bmm"};
  t.addTuple("_scaled_dot_product_flash_attention_for_cpu", attention);
  t.addTuple("_scaled_dot_product_flash_attention_for_cpu_backward", attentionBackward);
  t.addTuple("gk::_attend", attendToScores);
}

}  // namespace gk::expanders
