#include "passes/expand/reductions.h"

#include <cmath>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// What a reduction runs over, read from its dim and keepdim arguments.
struct Axes {
  // No dimension means all of them.
  Axes(const Site& s, size_t dim, size_t keepdim)
      : dims(s.dims(dim, s.tensor(0).rank())), keep(s.flag(keepdim)) {
    if (dims.empty()) dims = allDims(s.tensor(0));
  }
  Axes(const Site& s, size_t dim) : Axes(s, dim, dim + 1) {}
  explicit Axes(Value x) : dims(allDims(x)) {}

  Value finish(Value reduced, DType dtype) const {
    return keep ? reduced.to(dtype) : squeeze(reduced.to(dtype), dims);
  }

  Dims dims;
  bool keep = false;
};

void requireElements(Value x, const Dims& dims) {
  for (const int dim : dims) require(provablyAtMost(1, x.size(dim)), "it may have no elements");
}

// The operand of a sum or product, in the dtype that argument `i` asks for.
Value summand(const Site& s, size_t i) {
  const Value x = s.tensor(0);
  return x.to(s.dtype(i, isFloat(x.dtype()) ? x.dtype() : DType::I64));
}

Value accumulate(Op op, Value x, const Axes& axes) {
  if (x.dtype() == DType::Bool) op = op == Op::Sum ? Op::ReduceMax : Op::ReduceMin;
  return axes.finish(reduce(op, x, axes.dims), x.dtype());
}

Value nansum(const Site& s) {
  const Value x = s.tensor(0), clean = where(isNan(x), x.like(0.0), x);
  return accumulate(Op::Sum, clean.to(summand(s, 3).dtype()), {s, 1});
}

Value average(const Site& s, const Axes& axes, size_t dtypeArgument) {
  const Value x = s.tensor(0);
  const DType dtype = s.dtype(dtypeArgument, x.dtype());
  require(isFloat(dtype), "its result is not floating");
  // Eager on CPU does not round the operand to a half result's dtype.
  return axes.finish(mean(x.to(s.onCpu() ? computeType(dtype) : dtype), axes.dims), dtype);
}

Value extreme(Op op, Value x, const Axes& axes) {
  requireElements(x, axes.dims);
  return axes.finish(reduce(op, x, axes.dims), x.dtype());
}

// The first position that holds the extreme. A NaN is the extreme wherever there is one.
Value argExtreme(Op op, Value x, const Axes& axes) {
  requireElements(x, axes.dims);
  const Size count = extent(x, axes.dims);
  Value position = axes.dims.size() == 1 ? coordinate(x, axes.dims[0])
                                         : reshape(iota(x.builder(), count), x.shape());
  if (provablyAtMost(count, INT32_MAX)) position = position.to(DType::I32);
  Value isExtreme = x == reduce(op, x, axes.dims);
  if (isFloat(x.dtype())) isExtreme = isExtreme || isNan(x);
  return axes.finish(amin(where(isExtreme, position, x.number(count)), axes.dims), DType::I64);
}

void addExtremes(Table& t, const std::string& name, Op op, Op running) {
  t.traits.level = 1;
  t.add(name, [op](const Site& s) { return extreme(op, s.tensor(0), Axes(s.tensor(0))); });
  t.add(str("a", name), [op](const Site& s) { return extreme(op, s.tensor(0), {s, 1}); });

  t.traits.level = 2;
  t.add("arg" + name, [op](const Site& s) {
    require(s.tensor(0).dtype() != DType::Bool, "it is on bool");
    return argExtreme(op, s.tensor(0), {s, 1});
  });
  t.addTuple(name + ".dim", [op](const Site& s) {
    return Values{extreme(op, s.tensor(0), {s, 1}), argExtreme(op, s.tensor(0), {s, 1})};
  });
  t.addTuple("cum" + name, [running](const Site& s) {
    const Value x = s.tensor(0);
    const int dim = s.dim(1, x.rank());
    const Value best =
        scan(running, x.dtype() == DType::Bool ? x.to(DType::I32) : x, dim).to(x.dtype());
    if (x.rank() == 0) return Values{best, s.number(0)};
    Value position = coordinate(x, dim);
    if (provablyAtMost(x.size(dim), INT32_MAX)) position = position.to(DType::I32);
    position = where(x == best || isNan(x), position, 0);
    return Values{best, scan(Op::ScanMax, position, dim).to(DType::I64)};
  });
}

Value quantify(const Site& s, Op op) {
  const Value x = s.tensor(0);
  Axes axes(s, 1);
  if (s.isList(1) && s.sizes(1).empty()) axes.dims.clear();
  return axes.finish(reduce(op, x.to(DType::Bool), axes.dims),
                     x.dtype() == DType::U8 ? DType::U8 : DType::Bool);
}

Value countNonzero(const Site& s) {
  return accumulate(Op::Sum, s.tensor(0).to(DType::Bool).to(DType::I64), {s, 1});
}

// The spread, then the mean. `correction` is a number, or true for the usual 1.
Values spreadAndMean(const Site& s, bool takesRoot, const Axes& axes, Value correction) {
  const Value x = s.floats(0);
  require(!correction.exists() || !(correction > -0x1p62).is(0), "its correction is out of range");
  const Moments moments(x, axes.dims);
  const Value variance = moments.variance(correction.exists() ? correction : 1);
  return {axes.finish(takesRoot ? sqrt(variance) : variance, x.dtype()),
          axes.finish(moments.mean, x.dtype())};
}

void addSpread(Table& t, const std::string& name, bool takesRoot) {
  const auto whole = [=](const Site& s) {
    return spreadAndMean(s, takesRoot, Axes(s.tensor(0)), s.value(1));
  };
  const auto alongDims = [=](const Site& s) {
    return spreadAndMean(s, takesRoot, {s, 1, 3}, s.value(2));
  };
  t.add(name, [=](const Site& s) { return whole(s)[0]; });
  t.add(str(name, ".dim ", name, ".correction"), [=](const Site& s) { return alongDims(s)[0]; });
  t.addTuple(name + "_mean", whole);
  t.addTuple(str(name, "_mean.dim ", name, "_mean.correction"), alongDims);
}

Value norm(const Site& s, const Axes& axes, size_t dtypeArgument) {
  const Value x = s.tensor(0);
  const DType dtype = s.dtype(dtypeArgument, x.dtype());
  require(isFloat(x.dtype()) && widens(x.dtype(), dtype), "its dtypes do not fit");
  return axes.finish(vectorNorm(x.to(dtype), s.isNone(1) ? 2 : s.real(1), axes.dims), dtype);
}

Value distance(const Site& s) {
  const Value difference =
      (s.floats(0) - s.floats(1)).to(resultType(s, Typing::Floats, {s.tensor(0), s.tensor(1)}));
  const Axes axes(difference);
  return axes.finish(vectorNorm(difference, s.real(2), axes.dims), difference.dtype());
}

Value logSumExp(const Site& s) {
  const DType dtype = resultType(s, Typing::IntToFloat, {s.tensor(0)});
  const Value x = s.tensor(0).to(dtype);
  require(!s.sizes(1).empty(), "it names no dimension");
  const Axes axes(s, 1);
  const Value peak = amax(x, axes.dims), shift = where(isInf(peak), 0, peak);
  return axes.finish(log(sum(exp(x - shift), axes.dims)) + shift, dtype);
}

Value dot(const Site& s) {
  const Value a = s.tensor(0), b = s.tensor(1);
  require(a.rank() == 1 && b.rank() == 1 && a.dtype() == b.dtype(), "its operands do not fit");
  s.builder().requireEqual(a.shape(), 0, b.shape(), 0);
  return Axes(a).finish(sum(a * b, {0}), a.dtype());
}

Value cumulate(const Site& s, Op op) {
  const Value x = summand(s, 2);
  require(x.dtype() != DType::Bool, "its result is bool");
  // Eager on CPU carries a float32 total in float64.
  const bool widen = s.onCpu() && x.dtype() == DType::F32;
  return scan(op, widen ? x.to(DType::F64) : x, s.dim(1, x.rank())).to(x.dtype());
}

}  // namespace

// The second sweep also finds how far the first one's mean was off. With that taken out, equal
// elements are exactly their mean, and have no spread.
Moments::Moments(Value x, const Dims& dims) : count(x.number(extent(x, dims))) {
  const Value rough = expanders::mean(x, dims);
  // In these units, even the rounding error of a huge mean has a finite square.
  const double huge = x.dtype() == DType::F64 ? 0x1p512 : 0x1p64;
  const Value unit = where(abs(rough) > huge, huge, rough.like(1.0)), perUnit = 1 / unit;
  const Value offsets = fma(x, perUnit, -rough * perUnit);
  const Value squares = sum(square(offsets), dims), drift = sum(offsets, dims);
  // Where the spread is larger than the mean, the offsets have lost more than the mean did.
  const Value isNarrow = squares <= square(rough * perUnit) * count;
  const Value error = where(isNarrow && abs(drift) < kInfinity, drift / count, 0);
  mean = fma(error, unit, rough);
  centred = x - mean;
  sumOfSquares = where(isInf(squares), squares, maximum(0, squares - drift * error)) * unit * unit;
}

Value Moments::variance(Value correction) const {
  return sumOfSquares / (correction.is(0) ? count : maximum(count - correction, 0));
}

Value vectorNorm(Value x, double order, const Dims& dims) {
  if (order < 0 || order == kInfinity) requireElements(x, dims);
  if (order == kInfinity) return amax(abs(x), dims);
  if (order == -kInfinity) return amin(abs(x), dims);
  if (order == 0) return sum((x != 0).to(x.dtype()), dims);
  if (extent(x, dims) == 1) return abs(x);
  return power(sum(power(order == 2 ? x : abs(x), order), dims), 1 / order);
}

void addReductions(Table& t) {
  t.traits.result = Traits::Result::Contiguous;
  t.add("all all.dim all.dims", [](const Site& s) { return quantify(s, Op::ReduceMin); });
  t.add("any any.dim any.dims", [](const Site& s) { return quantify(s, Op::ReduceMax); });
  addExtremes(t, "max", Op::ReduceMax, Op::ScanMax);
  addExtremes(t, "min", Op::ReduceMin, Op::ScanMin);

  t.traits.level = 1;
  t.add("sum", [](const Site& s) { return accumulate(Op::Sum, summand(s, 1), Axes(s.tensor(0))); });
  t.add("sum.dim_IntList", [](const Site& s) {
    return accumulate(Op::Sum, summand(s, 3), {s, 1});
  });
  t.add("prod",
        [](const Site& s) { return accumulate(Op::Product, summand(s, 1), Axes(s.tensor(0))); });
  t.add("prod.dim_int", [](const Site& s) {
    return accumulate(Op::Product, summand(s, 3), {s, 1});
  });
  t.add("cumsum", [](const Site& s) { return cumulate(s, Op::ScanSum); });
  t.add("cumprod", [](const Site& s) { return cumulate(s, Op::ScanProduct); });

  t.traits.composite = true;
  t.add("mean", [](const Site& s) { return average(s, Axes(s.tensor(0)), 1); });
  t.add("mean.dim", [](const Site& s) { return average(s, {s, 1}, 3); });
  t.add("nansum", nansum);
  t.add("count_nonzero.*", countNonzero);
  t.addTuple("aminmax", [](const Site& s) {
    return Values{extreme(Op::ReduceMin, s.tensor(0), {s, 1}),
                  extreme(Op::ReduceMax, s.tensor(0), {s, 1})};
  });
  addSpread(t, "var", false);
  addSpread(t, "std", true);
  t.add("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dim_dtype",
        [](const Site& s) {
          return norm(s, {s, 2}, 4);
        });
  t.add("norm.ScalarOpt_dtype", [](const Site& s) { return norm(s, Axes(s.tensor(0)), 2); });
  t.add("dist", distance);
  t.add("logsumexp", logSumExp);
  t.add("dot vdot", dot);
}

}  // namespace gk::expanders
