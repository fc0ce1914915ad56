#include <numbers>

#include "vector/ops.h"

namespace gk::vec {
namespace {

using std::numbers::pi;

constexpr int kStirlingFrom = 8;

// For x > -1/2. Below Stirling's range, gamma(x + 1) = x gamma(x) leads to gamma(2 + u) with
// |u| <= 1/2, whose logarithm over u has a minimax fit.
Value logGammaFromNearZero(Value x) {
  const Value n = apply(Code::Round, x), u = x - n, isLarge = x >= kStirlingFrom;
  Value factors = select(n < 1, abs(x) * (x + 1), select(n < 2, x, 1));
  for (int k = 2; k < kStirlingFrom; ++k) factors = select(n > k, factors * (u + k), factors);
  const Value logarithm = log(select(isLarge, x, factors));
  const Value nearTwo =
      polynomial(u, {0.42278433509846713, 0.3224670334241133, -0.06735230105319549,
                     0.020580808427765693, -0.0073855510289404175, 0.0028905103318474807,
                     -0.0011927539009431748, 0.0005096694950999894, -0.00022315497744602162,
                     9.945794317049138e-05, -4.49237325395269e-05, 2.05035582129269e-05,
                     -9.45624903900332e-06, 4.393437498600966e-06, -1.9744369639808384e-06,
                     9.001330620174578e-07, -5.809790021341144e-07, 2.9745608179609095e-07});

  const Value inverse = 1 / x;
  const Value series =
      polynomial(inverse * inverse, {1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188,
                                     -691.0 / 360360, 1.0 / 156, -3617.0 / 122400});
  constexpr double kHalfLogOfTwoPiOverE = 0.41893853320467274178;
  return select(isLarge, fma(x - 0.5, logarithm - 1, fma(series, inverse, kHalfLogOfTwoPiOverE)),
                fma(u, nearTwo, select(n < 2, -logarithm, logarithm)));
}

// gamma(x) gamma(-x) = -pi / (x sin(pi x)).
Value wideLogGamma(Value x) {
  const Value isReflected = x <= -0.5, whole = apply(Code::Round, x);
  const Value direct = logGammaFromNearZero(select(isReflected, -x, x));
  const Value reflected = -log(abs(x * sinOfSmall((x - whole) * pi)) * (1 / pi)) - direct;
  return select(isReflected, select(x == whole, kInfinity, reflected), direct);
}

}  // namespace

// Near the zeros below -2, the reflection cancels more bits than an f64 can spare.
Value lgamma(Value x, double (*definition)(const double*)) {
  if (!isWide(x.type())) return inDouble(wideLogGamma, x);
  const Value result = wideLogGamma(x), cancels = (x < -2) & (abs(result) < x * -0.5);
  return select(cancels, call({.real = definition}, &x, 1, cancels), result);
}

}  // namespace gk::vec
