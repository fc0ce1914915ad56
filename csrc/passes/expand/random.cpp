#include <algorithm>
#include <numbers>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// Each element's position in row-major order.
Value counters(const Site& s, const Sizes& shape) {
  return reshape(iota(s.builder(), product(shape)), shape);
}

Value draw(const Site& s, const Sizes& shape) {
  return compute(Op::Uniform, {s.newSeed(), counters(s, shape)});
}

// Whether each element's draw falls below `chance`. One draw has 24 bits, which are too few for a
// chance that may be near 0 or 1.
Value happens(const Site& s, const Sizes& shape, Value chance) {
  constexpr double kStep = 0x1p-24, kRare = 0x1p-10;
  if ((chance >= kRare && chance <= 1 - kRare).is(1) || chance.is(0) || chance.is(1))
    return draw(s, shape) < chance.to(DType::F32);
  const Value seed = s.newSeed(), counter = counters(s, shape);
  const DType dtype = computeType(chance.dtype());
  const Value high = compute(Op::Uniform, {seed, counter}).to(dtype);
  const Value low = compute(Op::Uniform, {seed, -1 - counter}).to(dtype);
  return (low + kStep) * kStep <= chance - high;
}

void requireDrawable(DType dtype) {
  require(isFloat(dtype) && dtype != DType::F64, "gk draws only 24 bits for a float");
}

Value uniform(const Site& s, const Sizes& shape, DType dtype) {
  requireDrawable(dtype);
  if (dtype == DType::F32) return draw(s, shape);
  // Rounding to nearest could reach 1.
  const double levels = dtype == DType::F16 ? 1 << 11 : 1 << 8;
  return (floor(draw(s, shape) * levels) / levels).to(dtype);
}

// The Box-Muller transform.
Value normal(const Site& s, const Sizes& shape, DType dtype) {
  requireDrawable(dtype);
  const Value seed = s.newSeed(), counter = counters(s, shape);
  const Value radius = sqrt(-2 * log(1 - compute(Op::Uniform, {seed, counter})));
  const Value angle = compute(Op::Uniform, {seed, -1 - counter}) * (2 * std::numbers::pi);
  return (radius * compute(Op::Cos, {angle})).to(dtype);
}

void addDistribution(Table& t, const std::string& name,
                     Value (*sample)(const Site&, const Sizes&, DType)) {
  t.traits.result = Traits::Result::Contiguous;
  t.add(name, [=](const Site& s) { return sample(s, s.sizes(0), s.tensorOptions(1, DType::F32)); });
  t.traits.result = Traits::Result::LikeOperands;
  t.add(name + "_like", [=](const Site& s) {
    const Value model = s.tensor(0);
    return sample(s, model.shape(), s.tensorOptions(1, model.dtype()));
  });
}

double probabilityAt(const Site& s, size_t i) {
  const double probability = s.real(i);
  require(probability >= 0 && probability <= 1, "its probability is out of range");
  return probability;
}

// Multiplying, where a select would do, turns a dropped infinity into NaN as eager does.
Value scaleKept(Value x, Value isKept, Value scale) {
  return (x * where(isKept, scale, x.wide().like(0.0))).to(x.dtype());
}

Values dropout(const Site& s) {
  const Value x = s.floats(0);
  const double rate = probabilityAt(s, 1);
  if (!s.isNone(2) && !s.flag(2)) return {x, broadcast(s.number(1).to(DType::Bool), x.shape())};
  const Value isKept = !happens(s, x.shape(), s.value(1).to(DType::F64));
  return {scaleKept(x, isKept, rate == 1 ? 0 : 1 / (1 - rate)), isKept};
}

// Outside training it returns its operand.
Value dropoutOrIdentity(const Site& s) {
  if (probabilityAt(s, 1) == 0 || !s.flag(2)) return s.tensor(0);
  return laidOut(dropout(s)[0], s.strides(3, s.tensor(0), MemoryFormat::Preserve));
}

Value bernoulli(const Site& s, Value probability, size_t generator) {
  require(s.isNone(generator), "it has its own generator");
  require(!probability.isTensor() || isFloat(probability.dtype()), "its chances are integers");
  const Value x = s.tensor(0);
  const Value chance = probability.isTensor() ? unlessEmpty(probability.wide(), x.shape(), 0)
                                              : probability.to(DType::F64);
  const Value isValid = chance >= 0 && chance <= 1;
  require(!isValid.is(0), "its probability is out of range");
  return broadcast(happens(s, x.shape(), check(chance, isValid, Fault::Domain)), x.shape())
      .to(x.dtype());
}

Value uniformBetween(const Site& s) {
  const Value x = s.tensor(0);
  require(s.isNone(3), "it has its own generator");
  require(s.real(1) <= s.real(2), "its bounds are out of order");
  requireDrawable(x.dtype());
  require(std::max({-s.real(1), s.real(2), s.real(2) - s.real(1)}) <=
              std::get<double>(largestOf(x.dtype())),
          "its bounds are too far apart");
  const Value value = fma(uniform(s, x.shape(), x.dtype()), s.real(2) - s.real(1), s.real(1));
  const Value rounded = value.to(x.dtype());
  return where(rounded == x.like(s.real(2)), x.like(s.real(1)), rounded);
}

Value normalAround(const Site& s) {
  const Value x = s.tensor(0);
  require(s.isNone(3), "it has its own generator");
  require(s.real(2) >= 0, "its deviation is negative");
  return fma(normal(s, x.shape(), x.dtype()), s.real(2), s.real(1)).to(x.dtype());
}

}  // namespace

void addRandom(Table& t) {
  t.traits.composite = true;
  t.add("native_dropout_backward",
        [](const Site& s) { return scaleKept(s.floats(0), s.tensor(1), s.value(2)); });

  t.traits.random = true;
  addDistribution(t, "rand", uniform);
  addDistribution(t, "randn", normal);
  t.addTuple("native_dropout", dropout);
  t.add("bernoulli", [](const Site& s) { return bernoulli(s, s.floats(0), 1); });
  t.add("bernoulli.p bernoulli.Tensor", [](const Site& s) { return bernoulli(s, s.value(1), 2); });
  t.add("uniform", uniformBetween);
  t.add("normal_functional", normalAround);

  t.traits.result = Traits::Result::AsIs;
  t.add("dropout", dropoutOrIdentity);
}

}  // namespace gk::expanders
