#include <numbers>

#include "vector/ops.h"

// Coefficients written out are minimax fits of the relative error over the range stated.
namespace gk::vec {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;

// Beyond this, exp is 0 or infinite.
double expLimit(Value x) { return isWide(x.type()) ? 746 : 104; }
// Beyond this, exp(x) + 1 rounds to exp(x).
double dominanceLimit(Value x) { return isWide(x.type()) ? 40 : 20; }

// x = n ln 2 + r, with a whole n and |r| about ln 2 / 2 at most.
struct Reduced {
  Value n, r;
};

Reduced reduce(Value x) {
  const bool wide = isWide(x.type());
  const double rounder = wide ? 0x1.8p52 : 0x1.8p23;
  const Value n = fma(x, log2e, rounder) - rounder;
  return {n, fma(n, wide ? -0x1.abc9e3b39803fp-56 : 0x1.05c61p-29, fma(n, -ln2, x))};
}

// (exp(r) - 1 - r) / r^2 for a reduced r.
Value curvature(Value r) {
  if (!isWide(r.type())) {
    return polynomial(r, {0.49999997, 0.166665465, 0.0416674353, 0.00836626533, 0.00138706749});
  }
  std::vector<double> taylor{0.5};
  for (int k = 3; k <= 13; ++k) taylor.push_back(taylor.back() / k);
  return polynomial(r, taylor);
}

Value expOf(Reduced x) { return apply(Code::Scale, fma(fma(curvature(x.r), x.r, 1), x.r, 1), x.n); }

// For a 2^n that is finite.
Value expm1Of(Reduced x) {
  const Value scale = apply(Code::Scale, 1, x.n);
  return fma(fma(curvature(x.r), x.r * x.r, x.r), scale, scale - 1);
}

// exp(a) / 2 for a >= 0. It stays finite a little longer than exp does.
Value halfExp(Value a) {
  const auto [n, r] = reduce(atMost(a, expLimit(a)));
  return expOf({n - 1, r});
}

// For a magnitude whose sign bit is clear.
Value withSignOf(Value magnitude, Value x) { return magnitude | (x & -0.0); }

}  // namespace

Value exp(Value x) { return expOf(reduce(atMost(atLeast(x, -expLimit(x)), expLimit(x)))); }

Value exp2(Value x) {
  const double limit = expLimit(x) * log2e + 1;
  x = atMost(atLeast(x, -limit), limit);
  const Value n = apply(Code::Round, x);
  return expOf({n, (x - n) * ln2});
}

Value expm1(Value x) {
  const Reduced reduced = reduce(atMost(atLeast(x, -dominanceLimit(x)), expLimit(x)));
  return select(x == 0, x, select(x > dominanceLimit(x), expOf(reduced), expm1Of(reduced)));
}

// An f32 goes by way of exp(-|x|), which cannot overflow, so that tiny results survive.
Value sigmoid(Value x) {
  if (isWide(x.type())) return 1 / (exp(-x) + 1);
  const Value small = expOf(reduce(atLeast(x | -0.0, -expLimit(x))));
  return select(x < 0, small, 1) / (small + 1);
}

Value tanh(Value x) {
  const Value a = abs(x);
  const Value t = expm1Of(reduce(atMost(a + a, dominanceLimit(x))));
  return withSignOf(t / (t + 2), x);
}

Value sinh(Value x) {
  const Value a = abs(x);
  const Value t = expm1Of(reduce(atMost(a, expLimit(a))));
  return withSignOf(select(a > dominanceLimit(x), halfExp(a), (t + t / (t + 1)) * 0.5), x);
}

Value cosh(Value x) {
  const Value half = halfExp(abs(x));
  return half + 0.25 / half;
}

// erf(a) = -expm1(a p(a)), where p fits log(erfc(a)) / a on [0, 4].
Value erf(Value x) {
  if (isWide(x.type())) return {};
  const Value a = atMost(abs(x), 4);
  const Value p = polynomial(a, {-1.12837923, -0.636615157, -0.10282924, 0.0193799324,
                                 -0.00030922037, -0.00116145425, 0.000343513908, -3.48196481e-05});
  const Value n = fma(a * p, log2e, 0x1.8p23) - 0x1.8p23;
  // The low part of ln 2 matters only where n is large, and there the result is all but 1.
  return copySign(expm1Of({n, fma(n, -ln2, a * p)}), x);
}

// erfc(a) = exp(-a^2) t p(t) with t = 2 / (2 + a), fitted on [0, 10.2].
Value erfc(Value x) {
  const auto formula = [](Value wide) {
    const Value a = atMost(abs(wide), 10.2);
    const Value t = 2 / (2 + a);
    const Value p = polynomial(
        t, {0.282065887278, 0.282827863722, 0.238904156774, 0.22425952247, -0.094420124568,
            0.413700709775, -0.660583868524, 0.421630964744, -0.120069141622, 0.0116840093815});
    const Value tail = expOf(reduce(-(a * a))) * t * p;
    return select(wide < 0, 2 - tail, tail);
  };
  return inDouble(formula, x);
}

}  // namespace gk::vec
