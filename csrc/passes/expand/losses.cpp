#include <cfloat>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// ATen's numbers for a loss's reduction.
enum Reduction : uint8_t { kNone, kMean, kSum };

Reduction reductionAt(const Site& s, size_t i) {
  require(s.integer(i) >= kNone && s.integer(i) <= kSum, "its reduction is unknown");
  return static_cast<Reduction>(s.integer(i));
}

Value total(Value x) { return squeeze(sum(x, allDims(x)), allDims(x)); }

Value weighted(Value x, Value weight) { return weight.exists() ? x * weight : x; }

// A function of the prediction and the target. Further arguments follow those two from `rest` on.
using Elementwise = Value (*)(const Site& s, Value x, Value target, size_t rest);

// Adds a loss whose reduction is its argument `reduction`, and its backward, which takes the
// gradient and then the same arguments.
void addLoss(Table& t, const std::string& name, size_t reduction, Elementwise loss,
             Elementwise slope = nullptr) {
  t.add(name, [=](const Site& s) {
    const DType dtype = resultType(s, Typing::Floats, {s.floats(0), s.floats(1)});
    const Value losses = loss(s, s.tensor(0).to(dtype), s.tensor(1).to(dtype), 2);
    const Reduction how = reductionAt(s, reduction);
    if (how == kNone) return losses.to(dtype);
    return (how == kSum ? total(losses) : total(losses) / s.number(losses.numel())).to(dtype);
  });
  if (!slope) return;
  t.add(name + "_backward", [=](const Site& s) {
    const Value x = s.floats(1), grad = s.floats(0);
    const bool averages = reductionAt(s, reduction + 1) == kMean;
    const Value share = averages ? grad / s.number(x.numel()) : grad;
    return (slope(s, x, s.floats(2), 3) * share).to(x.dtype());
  });
}

Value squaredError(const Site& /*s*/, Value x, Value target, size_t /*rest*/) {
  return square(x - target);
}

Value squaredErrorSlope(const Site& /*s*/, Value x, Value target, size_t /*rest*/) {
  return (x - target) * 2;
}

// The argument after the reduction.
Value widthOf(const Site& s, size_t rest) {
  require(s.real(rest + 1) >= FLT_MIN, "its quadratic part has no width");
  return s.value(rest + 1);
}

Value huber(const Site& s, Value x, Value target, size_t rest) {
  const Value width = widthOf(s, rest), error = abs(x - target);
  return where(error < width, 0.5 * square(error), width * (error - 0.5 * width));
}

Value huberSlope(const Site& s, Value x, Value target, size_t rest) {
  return clamp(x - target, -widthOf(s, rest), widthOf(s, rest));
}

Value smoothL1(const Site& s, Value x, Value target, size_t rest) {
  return huber(s, x, target, rest) / widthOf(s, rest);
}

Value smoothL1Slope(const Site& s, Value x, Value target, size_t rest) {
  return huberSlope(s, x, target, rest) / widthOf(s, rest);
}

Value softMargin(const Site& /*s*/, Value x, Value target, size_t /*rest*/) {
  return log1p(exp(-x * target));
}

Value softMarginSlope(const Site& /*s*/, Value x, Value target, size_t /*rest*/) {
  return -target * sigmoid(-x * target);
}

Value probability(Value x) { return check(x, x >= 0 && x <= 1, Fault::Domain); }

Value crossEntropy(const Site& s, Value x, Value target, size_t rest) {
  require(x.shape() == target.shape(), "its shapes may differ");
  const Value p = probability(x), q = probability(target);
  return weighted((q - 1) * maximum(-100, log1p(-p)) - q * maximum(-100, log(p)), s.value(rest));
}

Value crossEntropySlope(const Site& s, Value x, Value target, size_t rest) {
  return weighted((x - target) / maximum(1e-12, (1 - x) * x), s.value(rest));
}

Value logitCrossEntropy(const Site& s, Value x, Value target, size_t rest) {
  Value logSigmoid = minimum(0, x) - log1p(exp(-abs(x)));
  if (!s.isNone(rest + 1)) logSigmoid = logSigmoid * fma(s.floats(rest + 1) - 1, target, 1);
  return weighted((1 - target) * x - logSigmoid, s.value(rest));
}

// The targets of a negative log-likelihood, whose arguments start at `first` with the scores.
// Their shape is that of the scores, with one class.
struct Targets {
  Targets(const Site& s, size_t first) : scores(s.floats(first)), dim(scores.rank() > 1) {
    const Value given = s.tensor(first + 1);
    require(given.dtype() == DType::I64 && given.rank() == scores.rank() - 1,
            "its targets do not fit");
    const Sizes shape = withSize(scores.shape(), dim, 1);
    const Value target = unsqueeze(broadcast(given, given.shape()), dim);
    for (const int d : allDims(target)) s.builder().requireEqual(target.shape(), d, shape, d);
    counts = target != s.value(first + 4);
    index = checkedIndex(where(counts, target, 0), scores.size(dim), Fault::Target);
    const Value weights = parameter(s, first + 2);
    weight = where(counts, weights.exists() ? take(weights, 0, index) : scores.like(1.0), 0);
  }

  Value parameter(const Site& s, size_t i) const {
    if (s.isNone(i)) return {};
    require(s.floats(i).rank() == 1, "its weights are no vector");
    s.builder().requireEqual(s.floats(i).shape(), 0, scores.shape(), dim);
    return s.floats(i);
  }

  Value scores;
  int dim;
  // An ignored target does not count, and has index 0 and weight 0.
  Value counts, index, weight;
};

Values nllLoss(const Site& s) {
  const Targets targets(s, 0);
  const DType dtype = targets.scores.dtype();
  Dims dims = allDims(targets.scores);
  dims[targets.dim] = -1;
  const Value picked = gather(targets.scores, dims, {targets.index}, targets.index.shape());
  const Value losses = where(targets.counts, -picked * targets.weight, 0);
  const Reduction reduction = reductionAt(s, 3);
  if (reduction == kNone && targets.dim == 1) {
    return {squeeze(losses.to(dtype), {1}), targets.scores.like(0.0)};
  }
  const Value loss = total(losses), weight = total(targets.weight);
  return {(reduction == kMean ? loss / weight : loss).to(dtype), weight.to(dtype)};
}

// A comparison with every class, where ATen zeroes and scatters.
Value nllLossBackward(const Site& s) {
  const Targets targets(s, 1);
  const Value scores = targets.scores;
  Value grad = s.floats(0);
  if (reductionAt(s, 4) == kMean) grad = grad / s.floats(6);
  if (grad.rank() > 0) grad = unsqueeze(grad, 1);
  const Value atTarget = where(targets.counts, -grad * targets.weight, 0).to(scores.dtype());
  return where(coordinate(scores, targets.dim) == targets.index, atTarget, scores.like(0.0));
}

}  // namespace

void addLosses(Table& t) {
  t.traits = {.level = 1, .composite = true};
  addLoss(t, "mse_loss", 2, squaredError, squaredErrorSlope);
  addLoss(t, "huber_loss", 2, huber, huberSlope);
  addLoss(t, "smooth_l1_loss", 2, smoothL1, smoothL1Slope);
  addLoss(t, "soft_margin_loss", 2, softMargin, softMarginSlope);
  addLoss(t, "binary_cross_entropy", 3, crossEntropy, crossEntropySlope);
  addLoss(t, "binary_cross_entropy_with_logits", 4, logitCrossEntropy);

  t.traits.result = Traits::Result::Contiguous;
  t.addTuple("nll_loss_forward nll_loss2d_forward", nllLoss);
  t.add("nll_loss nll_loss2d", [](const Site& s) { return nllLoss(s)[0]; });
  t.add("nll_loss_backward nll_loss2d_backward", nllLossBackward);
}

}  // namespace gk::expanders
