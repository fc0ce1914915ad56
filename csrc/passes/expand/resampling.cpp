#include "passes/expand/table.h"

namespace gk::expanders {
namespace {

// The factor, if every input element becomes that many in a row.
std::optional<int64_t> wholeFactor(const Size& input, const Size& output, Value scale) {
  const auto factor = input == 0 ? std::nullopt : divideExactly(output, input);
  if (!factor || !factor->isConstant() || factor->constant() < 1) return std::nullopt;
  const bool agrees = !scale.exists() || scale.is(static_cast<double>(factor->constant()));
  return agrees ? std::optional(factor->constant()) : std::nullopt;
}

// An output element reads the input element under its left edge or, with `shift` 0.5, its centre.
Value upsampleNearest(const Site& s, double shift) {
  Value x = s.tensor(0);
  const Sizes outputs = s.sizes(1);
  require(x.rank() == std::ssize(outputs) + 2, "its sizes do not fit");
  for (const int dim : dimRange(2, x.rank())) {
    const Size input = x.size(dim), output = outputs[dim - 2];
    const Value scale = s.value(dim);
    s.requireAtMost(1, min(input, output));
    require(!scale.exists() || !(scale > 0).is(0), "its scale is not positive");
    if (const auto factor = wholeFactor(input, output, scale)) {
      x = repeatEach(x, dim, *factor);
      continue;
    }
    // ATen's kernels differ on whether such sizes override a given scale.
    require(!scale.exists() || (provablyDiffer(output, input) && provablyDiffer(output, input * 2)),
            "its scale and sizes may disagree");
    const Value step = scale.exists() ? (1 / scale).to(DType::F32)
                                      : s.number(input).to(DType::F32) / s.number(output);
    const Value position = (iota(s.builder(), output).to(DType::F32) + shift) * step;
    x = take(x, dim, clamp(position.to(DType::I64), 0, s.number(input - 1)));
  }
  return x;
}

Value upsampleNearestBackward(const Site& s) {
  Value grad = s.floats(0);
  const Sizes inputs = s.sizes(2);
  Sizes split{grad.size(0), grad.size(1)};
  Dims copies;
  for (const int dim : dimRange(2, grad.rank())) {
    const auto factor = wholeFactor(inputs.at(dim), grad.size(dim), s.value(dim + 1));
    require(factor.has_value(), "it scatters, as its factor is not whole");
    split.insert(split.end(), {inputs[dim], *factor});
    copies.push_back(static_cast<int>(split.size()) - 1);
  }
  return squeeze(sum(reshape(grad, split), copies).to(grad.dtype()), copies);
}

Size quotient(const Size& size, const Size& divisor) {
  require(provablyAtMost(1, divisor), "its factor is not positive");
  return divideExactly(size, divisor).value_or(floorDiv(size, divisor));
}

// Sees the last three dimensions as `split`, permutes those, and merges them into `merged`.
Value shuffle(Value x, const Sizes& split, const Dims& order, const Sizes& merged) {
  const int batch = x.rank() - 3;
  const auto batched = [&](const Sizes& tail) {
    Sizes shape(x.shape().begin(), x.shape().begin() + batch);
    shape.insert(shape.end(), tail.begin(), tail.end());
    return shape;
  };
  Dims fullOrder = dimRange(0, batch);
  for (const int dim : order) fullOrder.push_back(batch + dim);
  return reshape(permute(reshape(x, batched(split)), fullOrder), batched(merged));
}

// Releases differ on the shape of an empty result.
Value sameEmptiness(const Site& s) {
  require(s.expected() != nullptr, "its operand is empty");
  return broadcast(s.tensor(0).like(0.0), s.expected()->shape);
}

Value pixelShuffle(const Site& s) {
  const Value x = s.tensor(0);
  const Size r = s.size(1), c = quotient(quotient(x.size(x.rank() - 3), r), r);
  const Size &h = x.size(x.rank() - 2), &w = x.size(x.rank() - 1);
  if (x.numel() == 0) return sameEmptiness(s);
  return shuffle(x, {c, r, r, h, w}, {0, 3, 1, 4, 2}, {c, h * r, w * r});
}

Value pixelUnshuffle(const Site& s) {
  const Value x = s.tensor(0);
  const Size r = s.size(1), &c = x.size(x.rank() - 3);
  const Size h = quotient(x.size(x.rank() - 2), r), w = quotient(x.size(x.rank() - 1), r);
  if (x.numel() == 0) return sameEmptiness(s);
  return shuffle(x, {c, h, r, w, r}, {0, 2, 4, 1, 3}, {c * r * r, h, w});
}

Value channelShuffle(const Site& s) {
  const Value x = s.tensor(0);
  require(x.rank() > 2, "its operand has no spatial dimension");
  return mergeDims(transpose(splitDim(x, 1, s.size(1), quotient(x.size(1), s.size(1))), 1, 2), 1);
}

}  // namespace

void addResampling(Table& t) {
  t.traits = {.level = 1, .composite = true};
  for (const int rank : {1, 2, 3}) {
    const std::string plain = str("upsample_nearest", rank, "d");
    const std::string exact = str("_upsample_nearest_exact", rank, "d");
    t.add(plain, [](const Site& s) { return upsampleNearest(s, 0); });
    t.add(exact, [](const Site& s) { return upsampleNearest(s, 0.5); });
    t.add(str(plain, "_backward ", exact, "_backward"), upsampleNearestBackward);
  }
  t.add("pixel_shuffle", pixelShuffle);
  t.add("pixel_unshuffle", pixelUnshuffle);
  t.add("channel_shuffle native_channel_shuffle", channelShuffle);
}

}  // namespace gk::expanders
