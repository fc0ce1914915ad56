#include <cmath>
#include <numbers>

#include "vector/ops.h"

namespace gk::vec {
namespace {

using std::numbers::pi;

// x = quadrant pi/2 + r, with the sine and cosine of r.
struct Angle {
  Value quadrant, sine, cosine;
};

// The coefficients, in z = r^2, of the series r^first / first! - r^(first + 2) / (first + 2)! + ...
std::vector<double> alternatingSeries(int first, int terms) {
  std::vector<double> series{-1.0 / (first == 2 ? 2 : 6)};
  for (int k = first + 2; std::ssize(series) < terms; k += 2)
    series.push_back(-series.back() / (k * (k - 1)));
  return series;
}

Value sineSeries(Value r, int terms) {
  const Value z = r * r;
  return fma(z * r, polynomial(z, alternatingSeries(3, terms)), r);
}

// Subtracts pi/2 in three parts, which is accurate up to reductionLimit().
Angle reduce(Value x) {
  const bool wide = isWide(x.type());
  const Value shifted = fma(x, 2 / pi, rounderOf(x)), n = shifted - rounderOf(x);
  Value r = fma(n, -pi / 2, x);
  r = fma(n, wide ? -0x1.1a62633145c07p-54 : 0x1.777a5cp-25, r);
  r = fma(n, wide ? 0x1.f1976b7ed8fbcp-110 : 0x1.ee59dap-50, r);
  const Value z = r * r;
  return {convert(shifted.as(wide ? Type::I64 : Type::I32), Type::I32), sineSeries(r, wide ? 8 : 4),
          fma(z, polynomial(z, alternatingSeries(2, wide ? 8 : 5)), 1)};
}

double reductionLimit(Value x) { return isWide(x.type()) ? 0x1p46 : 0x1p20; }

// Lanes beyond the reduction's limit go to the C library, whose f32 functions are the quicker.
template <typename Exact>
Value withHugeAngles(Value x, Value result, Exact /*exact*/) {
  const auto wide = [](const double* a) { return Exact()(*a); };
  const auto narrow = [](const double* a) -> double { return Exact()(static_cast<float>(*a)); };
  const Value huge = abs(x) > reductionLimit(x);
  return select(huge, call({.real = isWide(x.type()) ? +wide : +narrow}, &x, 1, huge), result);
}

Value sineIn(Value quadrant, const Angle& angle) {
  const Value value = select((quadrant & 1) == 0, angle.sine, angle.cosine);
  return select((quadrant & 2) == 0, value, -value);
}

// The angle in [0, pi/2] of the point (x, y), neither negative. The fit is a minimax one on [0, 1].
Value firstQuadrantAngle(Value y, Value x) {
  const Value steep = y > x;
  const Value t = select(steep, x, y) / select(steep, y, x);
  const Value z = t * t;
  const Value p =
      isWide(x.type())
          ? polynomial(z, {-0.33333333333331855, 0.19999999999754128, -0.14285714271276329,
                           0.11111110677001537, -0.09090901205832502, 0.07692212611335665,
                           -0.06665857997763541, 0.05877295172370408, -0.052391832798984406,
                           0.04673801339848707, -0.04092300268132105, 0.034061894580729,
                           -0.025818855391899508, 0.01696993526837304, -0.009178393489952313,
                           0.0038525844436448115, -0.0011627996951473632, 0.00022273107719412695,
                           -2.0227836250244278e-05})
          : polynomial(z, {-0.333331525, 0.199937686, -0.142110243, 0.106658928, -0.0755199343,
                           0.0432094261, -0.0163665209, 0.00292035984});
  const Value angle = fma(z * t, p, t);
  return select(steep, pi / 2 - angle, angle);
}

Value otherLeg(Value x) { return sqrt(fma(-x, x, 1)); }

Value lengthOf(Value x, Value y) { return sqrt(fma(x, x, y * y)); }

// In units in which the larger square neither overflows nor loses bits.
Value scaledLength(Value x, Value y) {
  const Value larger = apply(Code::Larger, abs(x), abs(y));
  const auto unit = [&](double ofHuge) {
    return select(larger > 0x1p400, ofHuge, select(larger < 0x1p-400, x.like(1 / ofHuge), 1));
  };
  return lengthOf(x * unit(0x1p-600), y * unit(0x1p-600)) * unit(0x1p600);
}

}  // namespace

Value sin(Value x) {
  const Angle angle = reduce(x);
  return withHugeAngles(x, select(x == 0, x, sineIn(angle.quadrant, angle)),
                        [](auto a) { return std::sin(a); });
}

Value cos(Value x) {
  const Angle angle = reduce(x);
  return withHugeAngles(x, sineIn(angle.quadrant + 1, angle), [](auto a) { return std::cos(a); });
}

Value tan(Value x) {
  const auto [quadrant, sine, cosine] = reduce(x);
  const Value even = (quadrant & 1) == 0;
  const Value ratio = select(even, sine, -cosine) / select(even, cosine, sine);
  return withHugeAngles(x, select(x == 0, x, ratio), [](auto a) { return std::tan(a); });
}

Value sinOfSmall(Value x) { return sineSeries(x, isWide(x.type()) ? 10 : 6); }

Value asin(Value x) { return copySign(firstQuadrantAngle(abs(x), otherLeg(x)), x); }

Value acos(Value x) {
  const Value angle = firstQuadrantAngle(otherLeg(x), abs(x));
  return select(x < 0, pi - angle, angle);
}

Value atan(Value x) { return copySign(firstQuadrantAngle(abs(x), x.like(1)), x); }

Value atan2(Value y, Value x) {
  // Two zeros or two infinities have no ratio.
  const Value diagonal = select(y == 0, 0, y.like(pi / 4));
  const Value angle = select(abs(y) == abs(x), diagonal, firstQuadrantAngle(abs(y), abs(x)));
  return copySign(select(isNegative(x), pi - angle, angle), y);
}

Value hypot(Value x, Value y) {
  const Value length = isWide(x.type()) ? scaledLength(x, y) : inDouble(lengthOf, x, y);
  return select((abs(x) == INFINITY) | (abs(y) == INFINITY), INFINITY, length);
}

}  // namespace gk::vec
