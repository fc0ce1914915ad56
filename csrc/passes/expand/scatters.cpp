#include <algorithm>
#include <map>

#include "ir/fold.h"
#include "passes/expand/indexing.h"
#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

void requireScatters(const Site& s) {
  require(s.canScatter(), "it is a library op, which follows use_deterministic_algorithms");
}

// For the sums that eager makes repeatable on CUDA too, by sorting their indices.
void requireOrderedScatters(const Site& s) {
  require(s.onCpu(), "it is a library op, which adds in the same order on every run");
}

// The argument at `i`, which must have the dtype of what it is written into.
Value source(const Site& s, size_t i) {
  const Value values = s.value(i);
  if (!values.isTensor()) return values.checkedTo(s.tensor(0).dtype());
  require(values.dtype() == s.tensor(0).dtype(), "its operands differ in dtype");
  return values;
}

Op combinerNamed(const std::string& name) {
  static const std::map<std::string, Op> kOps = {
      {"add", Op::ScatterSum},          {"sum", Op::ScatterSum},      {"mean", Op::ScatterSum},
      {"multiply", Op::ScatterProduct}, {"prod", Op::ScatterProduct}, {"amax", Op::ScatterMax},
      {"max", Op::ScatterMax},          {"amin", Op::ScatterMin},     {"min", Op::ScatterMin}};
  require(kOps.contains(name), "its reduction is unknown");
  return kOps.at(name);
}

Value divideDown(Value total, Value count) {
  count = count.to(computeType(total.dtype()));
  if (isFloat(total.dtype())) return total / count;
  const Value quotient = compute(Op::TruncDiv, {total, count});
  return where(quotient * count > total, quotient - 1, quotient);
}

// scatter_reduce and index_reduce, whose last arguments are the reduction and include_self.
Value reduceInto(const Site& s, const Landing& landing, Value values) {
  Value x = s.tensor(0);
  const Op op = combinerNamed(s.text(4));
  const bool includesSelf = s.flag(5), averages = s.text(4) == "mean";
  require(!averages || isFloat(x.dtype()) || byteWidth(x.dtype()) >= 4,
          "it counts in a narrow integer");
  const auto count = [&] {
    const Value arrivals = countArrivals(atLeastVector(x).shape(), landing);
    return x.rank() == 0 ? reshape(arrivals, {}) : arrivals;
  };
  const DType dtype = x.dtype();
  if (averages && isHalf(dtype) && s.destination() != Destination::Input) x = x.wide();
  const Value identity = x.like(identityOf(op, x.dtype()));
  const bool areFew = product(landing.shape).hint() < x.numel().hint();
  if (!includesSelf && (areFew || s.destination() == Destination::Input)) {
    x = scatterInto(s, Op::Scatter, x, landing, identity);
  } else if (!includesSelf) {
    x = where(count() > 0, identity, x);
  }
  const Value total = scatterInto(s, op, x, landing, values);
  if (!averages) return total;
  return divideDown(total, includesSelf ? count() + 1 : maximum(count(), 1)).to(dtype);
}

// --- With an index for each value

std::pair<Landing, Value> alongDim(const Site& s) {
  requireScatters(s);
  const Landing landing = indexingAlong(s, atLeastVector(s.tensor(0)));
  Value values = source(s, 3);
  if (!s.value(3).isTensor()) return {landing, values};
  values = atLeastVector(values);
  require(values.rank() == std::ssize(landing.shape), "its ranks differ");
  for (const int dim : allDims(values)) {
    s.requireAtMost(landing.shape[dim], values.size(dim));
    values = slice(values, dim, 0, landing.shape[dim]);
  }
  return {landing, values};
}

Value scatterAlong(const Site& s, Op op) {
  if (s.tensor(2).numel() == 0 && s.isTraced()) return s.tensor(0);
  const auto [landing, values] = alongDim(s);
  return scatterInto(s, op, s.tensor(0), landing, values);
}

Value scatterReduce(const Site& s) {
  if (s.tensor(2).numel() == 0 && s.isTraced()) return s.tensor(0);
  const auto [landing, values] = alongDim(s);
  return reduceInto(s, landing, values);
}

Value put(const Site& s) {
  requireScatters(s);
  const Value x = s.tensor(0), given = s.tensor(1);
  require(given.dtype() == DType::I64, "its index is not int64");
  if (given.numel() == 0) return x;
  const Sizes shape{given.numel()};
  const Landing landing{{-1}, {wrappedIndex(reshape(given, shape), x.numel())}, shape};
  const Op op = s.flag(3) ? Op::ScatterSum : Op::Scatter;
  const Value flat = reshape(x, {x.numel()});
  require(flat.node()->type.layout || s.destination() != Destination::Input,
          "strides cannot express what it writes");
  return reshape(scatterInto(s, op, flat, landing, reshape(source(s, 2), shape)), x.shape());
}

Value maxUnpool(const Site& s, int spatialRank) {
  requireScatters(s);
  const Value x = s.floats(0), indices = s.tensor(1);
  const Sizes image = s.sizes(2);
  require(s.expected() && std::ssize(image) == spatialRank && indices.shape() == x.shape() &&
              indices.dtype() == DType::I64,
          "its operands do not fit");
  const int first = x.rank() - spatialRank;
  const Sizes shape{extent(x, dimRange(0, first)), extent(x, dimRange(first, x.rank()))};
  const Value index = checkedIndex(reshape(indices, shape), product(image), Fault::GatherIndex);
  const Sizes& whole = s.expected()->shape;
  const Value zeros = laidOut(broadcast(x.like(0.0), whole), contiguousStrides(whole));
  return scatter(Op::Scatter, reshape(zeros, {shape[0], product(image)}), {{0, -1}, {index}, shape},
                 reshape(x, shape));
}

// --- With an index for each slice

// The dimension and the vector of indices are arguments 1 and 2.
template <typename Check>
Landing slicesOf(const Site& s, Check check) {
  requireScatters(s);
  const Value x = atLeastVector(s.tensor(0)), index = atLeastVector(s.tensor(2));
  require(index.rank() == 1, "its index is no vector");
  const int dim = s.dim(1, x.rank());
  Dims dims = allDims(x);
  dims[dim] = -1;
  return {dims,
          {along(check(wideIndex(index), x.size(dim)), dim, x.rank())},
          withSize(x.shape(), dim, index.size(0))};
}

std::pair<Landing, Value> slicesFromSource(const Site& s, Fault fault) {
  const Landing landing =
      slicesOf(s, [&](Value index, const Size& size) { return checkedIndex(index, size, fault); });
  const Value values = atLeastVector(source(s, 3));
  require(values.rank() == std::ssize(landing.shape), "its ranks differ");
  for (const int dim : allDims(values))
    s.builder().requireEqual(values.shape(), dim, landing.shape, dim);
  return {landing, values};
}

Value indexAdd(const Site& s) {
  const Value x = s.tensor(0), alpha = s.value(4, 1);
  const int dim = s.dim(1, x.rank());
  // Eager then calls scatter_add, and raises what that does.
  const bool scatters = x.rank() > 1 && (dim == 0 || dim == x.rank() - 1) && alpha.is(1) &&
                        s.tensor(2).dtype() == DType::I64;
  auto [landing, values] = slicesFromSource(s, scatters ? Fault::GatherIndex : Fault::Index);
  if (!alpha.is(1)) {
    const Value factor = alpha.checkedTo(x.dtype());
    values = x.dtype() == DType::Bool ? values && factor : values * factor;
  }
  return scatterInto(s, Op::ScatterSum, x, landing, values);
}

Value indexCopy(const Site& s) {
  require(s.tensor(2).dtype() == DType::I64, "its index is not int64");
  const auto [landing, values] = slicesFromSource(s, Fault::Index);
  return scatterInto(s, Op::Scatter, s.tensor(0), landing, values);
}

Value indexReduce(const Site& s) {
  const auto [landing, values] = slicesFromSource(s, Fault::Index);
  require(s.text(4) != "sum", "its reduction is unknown");
  return reduceInto(s, landing, values);
}

Value indexFill(const Site& s) {
  require(s.tensor(2).dtype() == DType::I64 && s.value(3).rank() == 0, "its operands do not fit");
  return scatterInto(s, Op::Scatter, s.tensor(0), slicesOf(s, wrappedIndex), source(s, 3));
}

// --- With NumPy's indices

// x[..., mask] = scalar, which is pointwise.
std::optional<Value> putUnderMask(const Site& s) {
  const Value x = s.tensor(0), value = s.tensor(2);
  const Values indices = s.values(1);
  if (std::ranges::count_if(indices, &Value::exists) != 1 || value.numel() != 1) return {};
  const auto first =
      static_cast<int>(std::ranges::find_if(indices, &Value::exists) - indices.begin());
  Value mask = indices[first];
  if (mask.dtype() != DType::Bool) return {};
  require(first + mask.rank() <= x.rank(), "its mask has too many dimensions");
  for (const int dim : allDims(mask))
    s.builder().requireEqual(mask.shape(), dim, x.shape(), first + dim);
  while (first + mask.rank() < x.rank()) mask = unsqueeze(mask, mask.rank());
  const Value scalar = reshape(source(s, 2), {});
  if (!s.flag(3)) return where(mask, scalar, x);
  return where(mask, x.dtype() == DType::Bool ? x || scalar : (x + scalar).to(x.dtype()), x);
}

Value indexPut(const Site& s) {
  if (const auto masked = putUnderMask(s)) return *masked;
  s.flag(3) ? requireOrderedScatters(s) : requireScatters(s);
  const Value x = s.tensor(0);
  return scatterInto(s, s.flag(3) ? Op::ScatterSum : Op::Scatter, x,
                     advancedIndexing(x, s.values(1)), source(s, 2));
}

Value maskedIndexAdd(const Site& s) {
  requireOrderedScatters(s);
  const Value x = s.tensor(0);
  if (x.numel() == 0) return x;
  return scatterInto(s, Op::ScatterSum, x, advancedIndexing(x, s.values(2), true),
                     where(s.tensor(1), source(s, 3), x.like(0.0)));
}

// What gk cannot expand still need not copy: ATen has an op that does the same in place.
void addWrite(Table& t, std::string_view names, std::function<Value(const Site&)> expander) {
  t.add(names, [expander = std::move(expander)](const Site& s) {
    try {
      return expander(s);
    } catch (const Unsupported& refusal) {
      if (!s.expected() || s.expected()->shape != s.tensor(0).shape()) throw;
      return s.callInPlace(writable(s, s.tensor(0)), refusal.what());
    }
  });
}

}  // namespace

void addScatters(Table& t) {
  t.traits = {.level = 1, .result = Traits::Result::Contiguous};
  t.add("max_unpool2d", [](const Site& s) { return maxUnpool(s, 2); });
  t.add("max_unpool3d", [](const Site& s) { return maxUnpool(s, 3); });
  t.traits.result = Traits::Result::LikeOperands;
  t.traits.writes = true;
  t.add("_unsafe_masked_index_put_accumulate", maskedIndexAdd);
  addWrite(t, "index_put _unsafe_index_put", indexPut);
  addWrite(t, "index_fill.int_Scalar index_fill.int_Tensor", indexFill);
  addWrite(t, "put", put);
  t.traits.result = Traits::Result::Contiguous;
  addWrite(t, "scatter.src scatter.value scatter.reduce scatter.value_reduce", [](const Site& s) {
    return scatterAlong(s, s.isNone(4) ? Op::Scatter : combinerNamed(s.text(4)));
  });
  addWrite(t, "scatter_add", [](const Site& s) { return scatterAlong(s, Op::ScatterSum); });
  addWrite(t, "scatter_reduce.two", scatterReduce);
  addWrite(t, "index_add", indexAdd);
  addWrite(t, "index_copy", indexCopy);
  addWrite(t, "index_reduce", indexReduce);
  addWrite(t, "masked_scatter", [](const Site&) -> Value {
    throw Unsupported("ATen's one pass over its mask is faster than a scan and a gather");
  });
}

}  // namespace gk::expanders
