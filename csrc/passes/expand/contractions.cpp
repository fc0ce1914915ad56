#include "passes/expand/contractions.h"

#include <algorithm>

#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// In multiply-adds. A smaller matrix is done sooner than a micro-kernel is set up for it.
constexpr int64_t kTinyMatrix = 256;

Value withRank(Value x, int rank) {
  while (x.rank() < rank) x = unsqueeze(x, 0);
  return x;
}

Value factor(const Site& s, size_t position, int rank = -1) {
  const Value x = s.tensor(position);
  require(x.rank() > 0 && (rank < 0 || x.rank() == rank), "an operand has the wrong rank");
  require(x.dtype() == s.tensor(0).dtype(), "its operands differ in dtype");
  return x;
}

// Both have one rank, and a vector's only dimension is the one summed over.
Value multiply(Value a, Value b) {
  const int rank = std::max({a.rank(), b.rank(), 2});
  Dims absent;
  if (a.rank() == 1) absent.push_back(rank - 2);
  if (b.rank() == 1) absent.push_back(rank - 1);
  b = b.rank() == 1 ? b : transpose(b, b.rank() - 2, b.rank() - 1);
  return squeeze(multiplyByTranspose(withRank(a, rank), withRank(b, rank)), absent);
}

// As `multiply`, but the batches do not broadcast.
Value multiplyAt(const Site& s, size_t position, int leftRank, int rightRank) {
  const Value a = factor(s, position, leftRank), b = factor(s, position + 1, rightRank);
  if (leftRank == 3) s.builder().requireEqual(a.shape(), 0, b.shape(), 0);
  return multiply(a, b);
}

template <int kLeftRank, int kRightRank>
Value plain(const Site& s) {
  return multiplyAt(s, 0, kLeftRank, kRightRank).to(s.tensor(0).dtype());
}

// beta * self + alpha * (a @ b), where a beta of 0 hides whatever self holds.
template <int kLeftRank, int kRightRank>
Value accumulating(const Site& s) {
  const Value self = s.tensor(0), beta = s.value(3), alpha = s.value(4);
  require(beta.constant() && alpha.constant() && !alpha.is(0), "it may scale its product by 0");
  const Value product = multiplyAt(s, 1, kLeftRank, kRightRank) * alpha;
  const Value addend = broadcast(self, product.shape());
  return (beta.is(0) ? product : product + addend * beta).to(self.dtype());
}

Value matmul(const Site& s) { return multiply(factor(s, 0), factor(s, 1)).to(s.tensor(0).dtype()); }

Value linear(const Site& s) {
  const Value x = factor(s, 0), weight = factor(s, 1);
  require(weight.rank() <= 2, "an operand has the wrong rank");
  const Value product = multiply(x, weight.rank() == 2 ? transpose(weight, 0, 1) : weight);
  if (s.isNone(2)) return product.to(x.dtype());
  require(s.tensor(2).dtype() == x.dtype(), "its operands differ in dtype");
  return (product + broadcast(s.tensor(2), product.shape())).to(x.dtype());
}

Value multiplyBytes(const Site& s) {
  const Value a = s.tensor(0), b = s.tensor(1);
  const bool isUnsigned = a.dtype() == DType::U8;
  require(a.rank() == 2 && b.rank() == 2 && s.isTraced(), "an operand has the wrong rank");
  require((isUnsigned || a.dtype() == DType::I8) && b.dtype() == DType::I8, "it is not on int8s");
  const auto rowsOf = [](Value x) { return laidOut(x, contiguousStrides(x.shape())); };
  const Value left = rowsOf(isUnsigned ? (a - 128).to(DType::I8) : a),
              right = rowsOf(transpose(b, 0, 1));
  const Value product =
      a.wrap(s.builder().contract(unsqueeze(left, 1).node(), unsqueeze(right, 0).node(), 1));
  // As torchao spells it, so that its own correction cancels this one.
  return isUnsigned ? product + sum(b, {0}) * 128 : product;
}

}  // namespace

Value multiplyByTranspose(Value a, Value b) {
  const int rank = a.rank();
  Builder& builder = a.builder();
  builder.requireEqual(a.shape(), rank - 1, b.shape(), rank - 1);
  const Size terms = a.size(rank - 1), matrix = a.size(rank - 2) * b.size(rank - 2) * terms;
  const bool isOneSum = a.size(rank - 2) == 1 && b.size(rank - 2) == 1;
  a = unsqueeze(a.wide(), rank - 1);
  b = unsqueeze(b.wide(), rank - 2);
  const bool isSmall = isOneSum || terms == 1 || provablyAtMost(matrix, kTinyMatrix);
  if (isSmall && isFloat(a.dtype())) return squeeze(sum(a * b, {rank}), {rank});
  return a.wrap(builder.contract(a.node(), b.node(), 1));
}

void addContractions(Table& t) {
  t.traits = {.level = 1, .result = Traits::Result::Contiguous, .family = "mm"};
  t.add("mm", plain<2, 2>);
  t.add("mv", plain<2, 1>);
  t.add("addmm", accumulating<2, 2>);
  t.add("addmv", accumulating<2, 1>);
  t.add("matmul", matmul);
  t.add("linear", linear);
  t.add("_int_mm", multiplyBytes);
  t.traits.family = "bmm";
  t.add("bmm", plain<3, 3>);
  t.add("baddbmm", accumulating<3, 3>);
}

}  // namespace gk::expanders
