// A convolution is a contraction over taps and channels, of a view of its image. With channels last
// the micro-kernels read that where it lies. Otherwise they read the filters so, and pack the
// pixels.
#include <algorithm>
#include <numeric>

#include "passes/expand/table.h"
#include "passes/expand/windows.h"

namespace gk::expanders {
namespace {

// Each phase of a transposed convolution is a nest.
constexpr int64_t kMostPhases = 16;
// Lanes run along the channels only if a group has this many, and along rows of this many pixels.
constexpr int64_t kFewestChannelLanes = 16, kShortestPixelRow = 32;

// [G * a, b, taps...] as [G, a, b, taps...].
Value byGroup(Value x, int dim, const Size& groups) {
  const std::optional<Size> each = divideExactly(x.size(dim), groups);
  require(each.has_value(), "its groups do not share the channels evenly");
  return splitDim(x, dim, groups, *each);
}

// Filters are [groups, outputs, inputs, taps...].
int spatialRankOf(Value filters) { return filters.rank() - 3; }
Size tapCountOf(Value filters) { return extent(filters, dimRange(3, filters.rank())); }
bool isDepthwise(Value filters) {
  return filters.size(1) == 1 && filters.size(2) == 1 && filters.size(0) != 1;
}

// Whether the taps of each filter's channel lie together, as PyTorch has them by default.
bool hasTapsLast(Value filters) {
  const std::optional<Layout>& layout = filters.node()->type.layout;
  return layout && tapCountOf(filters) != 1 && layout->strides[2] == tapCountOf(filters);
}

bool prefersChannelsLast(Value image, Value filters) {
  const bool isSo = hasChannelsLast(image, spatialRankOf(filters));
  if (isDepthwise(filters)) {
    return isSo || (image.shape().back().hint() < kShortestPixelRow &&
                    filters.size(0).hint() >= kFewestChannelLanes);
  }
  if (filters.size(0) != 1 && filters.size(1).hint() < kFewestChannelLanes) return false;
  // The smaller of the two is laid out anew.
  return isSo && !(hasTapsLast(filters) && filters.numel().hint() > image.numel().hint());
}

// Sums over the last `termRank` dimensions, and stores the others in `order`.
Value contract(Value a, Value b, int termRank, Dims order) {
  const int rank = a.rank() - termRank;
  const Dims terms = dimRange(rank, a.rank());
  if (extent(a, terms) == 1) return squeeze(sum(a.wide() * b.wide(), terms), terms);
  const Dims back = inverseOf(order);
  order.insert(order.end(), terms.begin(), terms.end());
  const auto factor = [&](Value x) { return permute(x.wide(), order).node(); };
  return permute(a.wrap(a.builder().contract(factor(a), factor(b), termRank)), back);
}

Dims joined(std::initializer_list<Dims> parts) {
  Dims dims;
  for (const Dims& part : parts) dims.insert(dims.end(), part.begin(), part.end());
  return dims;
}

Value stencil(Value patches, Value filters, bool channelsLast) {
  const int n = spatialRankOf(filters);
  require(fitsAStencil(tapCountOf(filters)), "it is a library op, with many or dynamic taps");
  filters = squeeze(filters, {1, 2});
  if (channelsLast && !hasChannelsLast(filters, n))
    filters = staged(filters.wide(), orderOf(filters, n, true));
  const Values pixels = tapsOf(patches, n), weights = tapsOf(filters, n);
  Value total = 0;
  for (size_t i = 0; i < pixels.size(); ++i)
    total = fma(pixels[i], along(weights[i], 0, n + 1), total);
  return total;
}

// `patches` is an unfolded image.
Value convolve(Value patches, Value filters, bool channelsLast) {
  if (isDepthwise(filters)) return stencil(patches, filters, channelsLast);
  const int n = spatialRankOf(filters);
  const Dims pixels = dimRange(3, 3 + n);
  if (channelsLast && hasTapsLast(filters))
    filters = staged(filters, joined({{0, 1}, pixels, {2}}));
  // Both as [batch, group, output, positions..., input, taps...].
  patches = permute(byGroup(patches, 1, filters.size(0)),
                    joined({{0, 1, -1}, pixels, {2}, dimRange(3 + n, 3 + 2 * n)}));
  filters = permute(filters, joined({{-1, 0, 1}, Dims(n, -1), {2}, pixels}));
  const Dims order = channelsLast ? joined({{0}, pixels, {1, 2}}) : dimRange(0, 3 + n);
  return mergeDims(contract(patches, filters, 1 + n, order), 1);
}

// The results of a transposed convolution whose positions leave one remainder by the stride. They
// are a plain convolution, backwards, with some of the taps.
struct Phase {
  Phase(const Window& forward, int64_t remainder, const Size& positions) {
    const int64_t stride = forward.stride.constant(), count = forward.taps.constant();
    const int64_t common = std::gcd(stride, forward.dilation);
    const auto offsetOf = [&](int64_t tap) {
      return remainder + forward.before - tap * forward.dilation;
    };
    int64_t first = 0;
    while (first < count && offsetOf(first) % stride != 0) ++first;
    taps = {first, ceilDiv(count - first, stride / common), stride / common};
    window = {.taps = taps.length,
              .stride = 1,
              .positions = positions,
              .dilation = forward.dilation / common};
    window.before = window.span().constant() - 1 - offsetOf(first) / stride;
  }

  Span taps;
  Window window;
};

class Transposition {
 public:
  // `windows` are those of the convolution that would take a tensor of `shape` to `image`.
  Transposition(const Site& s, Value image, Value filters, const Windows& windows, Sizes shape)
      : s_(s),
        filters_(transpose(filters, 1, 2)),
        shape_(std::move(shape)),
        channelsLast_(prefersChannelsLast(image, filters_)),
        order_(orderOf(image, spatialRankOf(filters), channelsLast_)) {
    Windows margins;
    Size count = 1;
    for (const Window& window : windows) {
      count = count * window.stride;
      require(window.taps.isConstant() && provablyAtMost(count, kMostPhases),
              "it is a library op, with long strides");
      margins.push_back(addPhases(window, shape_.at(2 + margins.size())));
    }
    const Windows wanted = margins;
    image_ = withMargins(image.wide(), margins, 0, order_);
    for (size_t i = 0; i < wanted.size(); ++i) {
      for (Phase& phase : phases_[i]) phase.window.before -= wanted[i].before;
    }
  }

  Value result() const {
    Value result = interleaved({});
    if (result.node()->op == Op::Concat) result = staged(result, allDims(result));
    Sizes whole;
    for (const int dim : order_)
      whole.push_back(dim < 2
                          ? shape_[dim]
                          : phases_[dim - 2][0].window.positions * std::ssize(phases_[dim - 2]));
    result = permute(reshape(result, whole), inverseOf(order_));
    for (const int dim : dimRange(2, result.rank())) {
      s_.requireAtMost(shape_[dim], result.size(dim));
      result = slice(result, dim, 0, shape_[dim]);
    }
    return result;
  }

 private:
  // Returns a window with the margins that all the phases need.
  Window addPhases(const Window& forward, const Size& size) {
    const int64_t stride = forward.stride.constant();
    // How far the result reaches past the last stride.
    Size tail = size - (forward.positions - 1) * stride;
    if (!tail.isConstant()) tail = forward.span() - 2 * forward.before + stride - 1;
    const Size positions = forward.positions - 1 + ceilDiv(tail, stride);
    int64_t before = 0, reach = 0;
    std::vector<Phase>& phases = phases_.emplace_back();
    for (int64_t remainder = 0; remainder < stride; ++remainder) {
      const Window& window = phases.emplace_back(forward, remainder, positions).window;
      if (window.taps == 0) continue;
      before = std::max(before, window.before);
      reach = std::max(reach, window.span().constant() - window.before);
    }
    return {.taps = before + reach, .stride = 1, .positions = positions, .before = before};
  }

  // In the order of memory, with a dimension of remainders after each of positions.
  Value interleaved(const std::vector<Phase>& chosen) const {
    const int dim = static_cast<int>(chosen.size());
    if (dim == std::ssize(phases_)) {
      Dims order;
      for (const int next : order_) order = joined({order, next < 2 ? Dims{next} : Dims{next, -1}});
      return permute(phase(chosen), order);
    }
    Values parts;
    for (const Phase& next : phases_[dim]) {
      std::vector<Phase> longer = chosen;
      longer.push_back(next);
      parts.push_back(interleaved(longer));
    }
    return concat(parts, (channelsLast_ ? 2 : 3) + 2 * dim);
  }

  Value phase(const std::vector<Phase>& phases) const {
    Windows windows;
    Sizes shape{shape_[0], shape_[1]};
    Value filters = filters_;
    for (const auto& [taps, window] : phases) {
      filters =
          slice(filters, 3 + static_cast<int>(windows.size()), taps.start, taps.length, taps.step);
      windows.push_back(window);
      shape.push_back(window.positions);
    }
    if (tapCountOf(filters) == 0) return broadcast(image_.like(0.0), shape);
    // Whichever keeps its runs through memory is the one that is not reversed.
    Value patches = unfold(s_, image_, windows);
    const Dims taps = dimRange(3, filters.rank());
    for (const int dim : taps) {
      if (channelsLast_) filters = flip(filters, dim);
      if (!channelsLast_) patches = flip(patches, dim + patches.rank() - filters.rank());
    }
    if (channelsLast_ && tapCountOf(filters_) != 1 && !isDepthwise(filters))
      filters = staged(filters, joined({{0}, taps, {2, 1}}));
    return convolve(patches, filters, channelsLast_);
  }

  const Site& s_;
  Value filters_, image_;
  Sizes shape_;
  bool channelsLast_;
  Dims order_;
  // By spatial dimension and remainder.
  std::vector<std::vector<Phase>> phases_;
};

// A convolution as it runs forward, from a large image to a small one, and its gradients.
class Convolution {
 public:
  // `first` is the position of the stride, which padding, dilation, transposed, output_padding and
  // groups follow.
  Convolution(const Site& s, Value weight, const Sizes& large, const Sizes& small, size_t first)
      : s_(s), large_(large), filters_(byGroup(weight, 0, s.size(first + 5))) {
    const int n = weight.rank() - 2;
    require(n == 1 || n == 2, "it is a library op, in three dimensions");
    require(std::ssize(large) == n + 2 && std::ssize(small) == n + 2, "its ranks differ");
    s.requireAtMost(1, min(product(large), weight.numel()));
    s.builder().requireEqual(large, 1, {filters_.size(0) * filters_.size(2)}, 0);
    s.builder().requireEqual(small, 1, weight.shape(), 0);
    s.builder().requireEqual(small, 0, large, 0);
    const auto strides = integersAt(s, first, n), margins = integersAt(s, first + 1, n),
               dilations = integersAt(s, first + 2, n);
    for (int i = 0; i < n; ++i) {
      require(strides[i] > 0 && margins[i] >= 0 && dilations[i] > 0, "an argument is not positive");
      windows_.push_back(
          {weight.size(2 + i), strides[i], small[2 + i], dilations[i], margins[i], margins[i]});
    }
  }

  Value ofLarge(Value image) const {
    const bool channelsLast = prefersChannelsLast(image, filters_);
    return convolve(patchesOf(image, channelsLast), filters_, channelsLast);
  }

  Value ofSmall(Value image) const {
    return Transposition(s_, image, filters_, windows_, large_).result();
  }

  Value weightGradient(Value large, Value small) const {
    require(!isDepthwise(filters_),
            "it is a library op, which sums a depthwise filter's gradient faster");
    const int n = spatialRankOf(filters_);
    const bool channelsLast = hasChannelsLast(large, n);
    const Dims pixels = dimRange(3, 3 + n);
    // Both as [group, output, input, taps..., batch, positions...].
    const Value patches = permute(byGroup(patchesOf(large, channelsLast), 1, filters_.size(0)),
                                  joined({{1, -1, 2}, dimRange(3 + n, 3 + 2 * n), {0}, pixels}));
    small = permute(byGroup(small, 1, filters_.size(0)),
                    joined({{1, 2}, Dims(1 + n, -1), {0}, pixels}));
    return mergeDims(contract(small, patches, 1 + n, dimRange(0, 3 + n)), 0);
  }

 private:
  Value patchesOf(Value image, bool channelsLast) const {
    Windows windows = windows_;
    image = withMargins(image.wide(), windows, 0,
                        orderOf(image, spatialRankOf(filters_), channelsLast));
    return unfold(s_, image, windows);
  }

  const Site& s_;
  Sizes large_;
  Value filters_;
  Windows windows_;
};

Value operandLike(const Site& s, size_t i) {
  require(s.tensor(i).dtype() == s.floats(0).dtype(), "its operands differ in dtype");
  return s.tensor(i);
}

Value convolution(const Site& s) {
  require(s.isTraced(), "it is a library op");
  const Value x = s.floats(0), weight = operandLike(s, 1);
  const Sizes& shape = s.expected()->shape;
  Value y = s.flag(6) ? Convolution(s, weight, shape, x.shape(), 3).ofSmall(x)
                      : Convolution(s, weight, x.shape(), shape, 3).ofLarge(x);
  if (!s.isNone(2)) y = y + along(operandLike(s, 2), 1, y.rank());
  return y.to(x.dtype());
}

Values convolutionBackward(const Site& s) {
  require(s.isTraced(), "it is a library op");
  const Value grad = s.floats(0), x = operandLike(s, 1), weight = operandLike(s, 2);
  const bool isTransposed = s.flag(7);
  const Value large = isTransposed ? grad : x, small = isTransposed ? x : grad;
  const Convolution forward(s, weight, large.shape(), small.shape(), 4);
  const Dims others = joined({{0}, dimRange(2, grad.rank())});
  Values gradients(3);
  if (s.expected(0)) gradients[0] = isTransposed ? forward.ofLarge(grad) : forward.ofSmall(grad);
  if (s.expected(1)) gradients[1] = forward.weightGradient(large, small);
  if (s.expected(2)) gradients[2] = squeeze(sum(grad, others), others);
  for (Value& gradient : gradients)
    gradient = gradient.exists() ? gradient.to(x.dtype()) : gradient;
  return gradients;
}

}  // namespace

void addConvolutions(Table& t) {
  t.traits = {.level = 1, .result = Traits::Result::Contiguous, .family = "convolution"};
  t.add("convolution", convolution);
  t.traits.family = "convolution_backward";
  t.addTuple("convolution_backward", convolutionBackward);
}

}  // namespace gk::expanders
