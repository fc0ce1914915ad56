#include "passes/expand/indexing.h"
#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// ATen's numbers for what a bag does with its rows.
enum Pooling : uint8_t { kSum, kMean };

Value rowsOf(Value weight, Value index, Fault fault) {
  require(weight.rank() == 2, "its weight is no matrix");
  return take(weight, 0,
              broadcast(checkedIndex(wideIndex(index), weight.size(0), fault), index.shape()));
}

Value embedding(const Site& s) { return rowsOf(s.tensor(0), s.tensor(1), Fault::Index); }

// Row i of a matrix with `width` columns lands on row index[i].
Landing onRows(Value index, const Size& width) {
  return {{-1, 1}, {unsqueeze(index, 1)}, {index.size(0), width}};
}

Value sumIntoRows(const Site& s, Value rows, Value index, const Size& count) {
  const Value zeros = broadcast(rows.like(0.0), {count, rows.size(1)});
  return scatterInto(s, Op::ScatterSum, zeros, onRows(index, rows.size(1)), rows);
}

// A vector of `count`: how often `index` names each position.
Value histogram(Value index, const Size& count) {
  return countArrivals({count}, {{-1}, {index}, index.shape()});
}

// The gradient of a table of `count` rows, from that of the rows which `index` picked.
Value tableGradient(const Site& s, Value rows, Value index, const Size& count, Value padding,
                    bool perUse) {
  require(s.onCpu(), "it is a library op");
  const Value isUsed = index != padding;
  index = checkedIndex(where(isUsed, index, 0), count, Fault::Index);
  if (perUse) {
    const Value uses = histogram(where(isUsed, index, index.number(count)), count + 1);
    rows = rows / unsqueeze(take(uses, 0, index).to(computeType(rows.dtype())), 1);
  }
  rows = where(unsqueeze(isUsed, 1), rows, rows.like(0.0));
  return sumIntoRows(s, rows, index, count);
}

Value embeddingBackward(const Site& s) {
  const Value grad = s.floats(0), index = reshape(s.tensor(1), {s.tensor(1).numel()});
  const Value rows = reshape(grad, {index.size(0), grad.size(grad.rank() - 1)});
  return tableGradient(s, rows, index, s.size(2), s.value(3), s.flag(4)).to(grad.dtype());
}

// n, if `node` is 0, n, 2n, ..., as the offsets of bags that were given as the rows of a matrix
// are.
std::optional<Size> stepOf(const Node* node) {
  const auto number = [](const Node* x) -> std::optional<Size> {
    if (x->op == Op::SizeValue) return x->starts[0];
    return x->op == Op::Constant ? std::optional(std::get<int64_t>(x->value)) : std::nullopt;
  };
  if (!isInteger(node->dtype())) return std::nullopt;
  if (node->op == Op::Iota) return 1;
  if (node->op == Op::Copy || (node->op == Op::Cast && byteWidth(node->dtype()) >= 4) ||
      (node->op == Op::Add && number(node->input(1)) == Size(0))) {
    return stepOf(node->input(0));
  }
  return node->op == Op::Mul && node->input(0)->op == Op::Iota ? number(node->input(1))
                                                               : std::nullopt;
}

// Which of a vector of indices make up each bag.
class Bags {
 public:
  Bags(const Site& s, Value indices, Value offsets, Size count, Value padding)
      : count(std::move(count)), total_(indices.size(0)) {
    require(indices.rank() == 1 && offsets.rank() == 1, "its indices are no vector");
    s.requireAtMost(1, this->count);
    s.requireAtMost(1, total_);
    length_ = stepOf(offsets.node());
    if (length_ && *length_ * this->count != total_) length_.reset();
    if (length_) {
      ofIndex = repeatEach(iota(s.builder(), this->count), 0, *length_);
    } else {
      findBags(offsets.to(DType::I64));
    }
    if ((padding < 0).is(1)) return;
    isMember_ = isMember_.exists() ? isMember_ && indices != padding : indices != padding;
  }

  // `rows` has a row for each index. Those that are in no bag become 0.
  Value members(Value rows) const {
    return isMember_.exists() ? where(unsqueeze(isMember_, 1), rows, rows.like(0.0)) : rows;
  }

  Value add(const Site& s, Value rows) const {
    rows = members(rows.wide());
    if (!length_) return sumIntoRows(s, rows, ofIndex, count);
    return squeeze(sum(splitDim(rows, 0, count, *length_), {1}), {1});
  }

  Value sizes(const Site& s) const {
    if (spans_.exists() && !isMember_.exists()) return spans_;
    return squeeze(add(s, broadcast(ofIndex.like(1.0), {total_, 1})), {1});
  }

  const Size count;
  Value ofIndex;

 private:
  // A bag starts at each offset. Where there is one more, it ends the last bag.
  void findBags(Value offsets) {
    const Size& given = offsets.size(0);
    const Value next =
        concat({slice(offsets, 0, 1, given - 1), broadcast(offsets.number(total_), {1})}, 0);
    const Value fits = offsets <= next && offsets >= 0 && offsets <= offsets.number(total_) &&
                       (offsets == 0 || coordinate(offsets, 0) > 0);
    const Value starts = histogram(check(offsets, fits, Fault::Domain), total_ + 1);
    const Value bag = scan(Op::ScanSum, slice(starts, 0, 0, total_), 0) - 1;
    spans_ = next - offsets;
    if (given != count) isMember_ = bag < bag.number(count);
    ofIndex = clamp(bag, 0, bag.number(count - 1));
  }

  Size total_;
  // Of every bag, if they are known to be alike.
  std::optional<Size> length_;
  Value isMember_;
  // From each offset to the next.
  Value spans_;
};

Pooling poolingAt(const Site& s, size_t i) {
  require(s.onCpu() && (s.integer(i) == kSum || s.integer(i) == kMean), "it is a library op");
  return static_cast<Pooling>(s.integer(i));
}

Value perMember(const Site& s, const Bags& bags, Value totals) {
  return totals / unsqueeze(maximum(bags.sizes(s), 1).to(computeType(totals.dtype())), 1);
}

// The last three results are for ATen's backward, which computes the first of them if it is empty
// and reads the last only for maxima.
Values embeddingBag(const Site& s) {
  const Value weight = s.floats(0), indices = s.tensor(1);
  const Pooling pooling = poolingAt(s, 4);
  require(s.isTraced() && s.expected(), "it is a library op");
  const Bags bags(s, indices, s.tensor(2), s.expected()->shape.at(0), s.value(8));
  Value rows = rowsOf(weight, indices, Fault::GatherIndex);
  if (!s.isNone(6)) rows = rows * along(s.floats(6), 0, 2);
  const Value totals = bags.add(s, rows);
  Values results{(pooling == kMean ? perMember(s, bags, totals) : totals).to(weight.dtype()),
                 bags.ofIndex, bags.sizes(s), indices.like(0.0)};
  for (size_t i = 1; i < results.size(); ++i) {
    const Type* type = s.expected(i);
    if (!type) continue;
    const Value known = results[i].to(type->dtype);
    results[i] = known.rank() == 1 && type->rank() == 1 ? padDim(known, 0, 0, type->shape[0])
                                                        : broadcast(known.like(0.0), type->shape);
  }
  return results;
}

Value embeddingBagBackward(const Site& s) {
  Value grad = s.floats(0);
  const Value indices = s.tensor(1);
  const Pooling pooling = poolingAt(s, 8);
  require(!s.flag(7) && !s.flag(9), "it is a library op");
  const Bags bags(s, indices, s.tensor(2), grad.size(0), s.value(11));
  const DType dtype = grad.dtype();
  if (pooling == kMean) grad = perMember(s, bags, grad);
  Value rows = take(grad, 0, bags.ofIndex).wide();
  if (!s.isNone(10)) rows = rows * along(s.floats(10), 0, 2);
  return tableGradient(s, bags.members(rows), indices, s.size(6), s.number(-1), false).to(dtype);
}

}  // namespace

void addEmbeddings(Table& t) {
  t.traits = {.level = 1, .result = Traits::Result::Contiguous};
  t.add("embedding", embedding);
  t.add("embedding_dense_backward", embeddingBackward);
  t.addTuple("_embedding_bag _embedding_bag_forward_only", embeddingBag);
  t.add("_embedding_bag_backward", embeddingBagBackward);
}

}  // namespace gk::expanders
