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
  const Value n = fma(x, log2e, rounderOf(x)) - rounderOf(x);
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

// erfc(a) = exp(-a^2) t p(t) with t = 2 / (2 + a), fitted on [0, 10.2]. It is good for an f32.
Value roughErfcTail(Value a) {
  a = atMost(a, 10.2);
  const Value t = 2 / (2 + a);
  const Value p = polynomial(
      t, {0.282065887278, 0.282827863722, 0.238904156774, 0.22425952247, -0.094420124568,
          0.413700709775, -0.660583868524, 0.421630964744, -0.120069141622, 0.0116840093815});
  return expOf(reduce(-(a * a))) * t * p;
}

// erfc(a) = exp(-a^2) (1 + p(q)) / (1 + 2a) with q = (a - 4) / (a + 4), fitted on [0, 27.4]. Each
// quotient is corrected once, by what multiplying it out again misses.
Value wideErfcTail(Value a) {
  a = atMost(a, 27.4);
  const Value perSum = 1 / (a + 4), roughQ = (a - 4) * perSum;
  const Value q = fma(fma(-roughQ, a, fma(roughQ + 1, -4, a)), perSum, roughQ);
  const Value p =
      polynomial(q, {0.23299511862555256,   -0.1396211168405632,    0.015379652102606027,
                     0.06809705425476527,   -0.10103906603556663,   0.09373283499614389,
                     -0.06633036582803949,  0.037167515566850905,   -0.01619773388154279,
                     0.00503196977698559,   -0.0007577744411048795, -0.00019925596330433006,
                     0.0001506263702034017, -2.440041924319927e-05, -1.1234196075349748e-05,
                     5.709319446192625e-06, 3.1364362773955005e-07, -8.202498172415108e-07,
                     5.534043590476141e-08, 1.0157581401470728e-07, -8.083880909434958e-09,
                     -8.400862355696892e-09});
  const Value perDivisor = 1 / fma(a, 2, 1), rough = fma(p, perDivisor, perDivisor);
  const Value scaled = fma(fma(rough * -2, a, 1) + (p - rough), perDivisor, rough);
  return scaled * exp(-(a * a), fma(-a, a, a * a));
}

Value erfcOf(Value x, Value (*tailOf)(Value)) {
  const Value tail = tailOf(abs(x));
  return select(x < 0, 2 - tail, tail);
}

}  // namespace

Value exp(Value x) { return expOf(reduce(atMost(atLeast(x, -expLimit(x)), expLimit(x)))); }

Value exp(Value x, Value tail) {
  const auto [n, r] = reduce(atMost(atLeast(x, -expLimit(x)), expLimit(x)));
  return expOf({n, r + select(abs(x) < expLimit(x), tail, 0)});
}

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

// erf(a) = -expm1(a p(a)), where p fits log(erfc(a)) / a on [0, 4], or in f64 on [0, 6].
Value erf(Value x) {
  const bool wide = isWide(x.type());
  const Value a = atMost(abs(x), wide ? 6 : 4);
  const Value p =
      wide ? polynomial(a,
                        {-1.1283791670955126,     -0.6366197723675898,     -0.10277260330136116,
                         0.019128446993899227,    0.0002091948461659714,   -0.0016962076231742086,
                         0.0005901322399256344,   -2.5903946822497845e-05, -6.44216610892176e-05,
                         2.9577608712503246e-05,  -3.1721224463677766e-06, -3.1305368372528207e-06,
                         2.0352888385948735e-06,  -5.694476060638704e-07,  1.1117862249477141e-08,
                         6.596848309585081e-08,   -3.465925735789599e-08,  1.0791956811258249e-08,
                         -2.3641392282388114e-09, 3.766093879424115e-10,   -4.307671381710716e-11,
                         3.368817643688165e-12,   -1.6169749506931344e-13, 3.596826769456154e-15})
           : polynomial(a, {-1.12837923, -0.636615157, -0.10282924, 0.0193799324, -0.00030922037,
                            -0.00116145425, 0.000343513908, -3.48196481e-05});
  const Value n = fma(a * p, log2e, rounderOf(x)) - rounderOf(x);
  // The low part of ln 2 matters only where n is large, and there the result is all but 1.
  return copySign(expm1Of({n, fma(n, -ln2, a * p)}), x);
}

Value erfc(Value x) {
  return isWide(x.type()) ? erfcOf(x, wideErfcTail)
                          : inDouble([](Value wide) { return erfcOf(wide, roughErfcTail); }, x);
}

}  // namespace gk::vec
