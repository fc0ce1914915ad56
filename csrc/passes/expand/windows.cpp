#include "passes/expand/windows.h"

#include <algorithm>
#include <utility>

namespace gk::expanders {
namespace {

bool isInnermost(Value x, int dim) {
  const std::optional<Layout>& layout = x.node()->type.layout;
  return layout && layout->strides[dim] == 1;
}

// What the windows reach of the margin after the image.
int64_t reachedAfter(const Window& window, const Size& size) {
  const Size reach = (window.positions - 1) * window.stride + window.span() - window.before - size;
  return std::max<int64_t>(reach.isConstant() ? reach.constant() : window.after, 0);
}

}  // namespace

std::vector<int64_t> integersAt(const Site& s, size_t i, int count) {
  const Sizes given = s.sizes(i);
  require(given.size() == 1 || std::ssize(given) == count, "its arguments do not fit its rank");
  std::vector<int64_t> integers;
  for (int dim = 0; dim < count; ++dim) {
    const Size& size = given[dim % given.size()];
    require(size.isConstant(), "an argument is known only at run time");
    integers.push_back(size.constant());
  }
  return integers;
}

bool hasChannelsLast(Value image, int spatialRank) {
  const int channels = image.rank() - spatialRank - 1;
  return channels >= 0 && image.size(channels) != 1 && isInnermost(image, channels);
}

Dims orderOf(Value image, int spatialRank, bool channelsLast) {
  Dims order = allDims(image);
  if (channelsLast)
    std::rotate(order.end() - spatialRank - 1, order.end() - spatialRank, order.end());
  return order;
}

Dims inverseOf(const Dims& order) {
  Dims inverse(order.size());
  for (int place = 0; place < std::ssize(order); ++place) inverse[order[place]] = place;
  return inverse;
}

bool fitsAStencil(const Size& taps) {
  constexpr int64_t kMostTaps = 64;
  return taps.isConstant() && taps.constant() <= kMostTaps;
}

Value staged(Value x, const Dims& order) {
  const Value copy = laidOut(x, denseStrides(x.shape(), order));
  copy.node()->dims = order;
  return copy;
}

Value withMargins(Value image, Windows& windows, double fill, const Dims& order) {
  const int first = image.rank() - static_cast<int>(windows.size());
  const bool isStored = image.node()->type.device.kind == Device::Kind::Cpu;
  const Value filler = image.like(fill), dense = permute(image, order);
  Value padded = dense;
  for (int dim = image.rank() - 1; dim >= 0; --dim) {
    if (order[dim] < first) continue;
    Window& window = windows[order[dim] - first];
    const Size& size = dense.size(dim);
    const int64_t before = std::max<int64_t>(window.before, 0), after = reachedAfter(window, size);
    window.before -= before, window.after = 0;
    const auto margin = [&](int64_t width) {
      return broadcast(filler, withSize(padded.shape(), dim, width));
    };
    if (before == 0 && after == 0) continue;
    padded = isStored
                 ? concat({margin(before), padded, margin(after)}, dim)
                 : image.wrap(image.builder().pad(
                       padded.node(), filler.node(), withSize(Sizes(image.rank(), 0), dim, before),
                       withSize(padded.shape(), dim, size + before + after)));
  }
  if (padded.node() == dense.node()) {
    const bool liesWell =
        !isStored || image.size(order.back()) == 1 || isInnermost(image, order.back());
    return liesWell ? image : staged(image, order);
  }
  return permute(isStored ? staged(padded, allDims(padded)) : padded, inverseOf(order));
}

Value unfold(const Site& s, Value image, const Windows& windows) {
  Sizes shape = image.shape(), steps(image.rank(), 1), starts(image.rank(), 0);
  Dims dims = allDims(image);
  int dim = image.rank() - static_cast<int>(windows.size());
  for (const Window& window : windows) {
    s.requireAtMost(1, min(window.positions, window.taps));
    s.requireAtMost((window.positions - 1) * window.stride + window.span() - window.before,
                    image.size(dim));
    shape[dim] = window.positions, steps[dim] = window.stride, starts[dim] = -window.before;
    shape.push_back(window.taps), steps.emplace_back(window.dilation), dims.push_back(dim++);
  }
  return image.wrap(s.builder().view(image.node(), shape, dims, steps, starts));
}

Values tapsOf(Value x, int rank) {
  require(extent(x, dimRange(x.rank() - rank, x.rank())).isConstant(), "its window is dynamic");
  Values taps{x};
  for (const int dim : Dims(rank, x.rank() - rank)) {
    for (const Value& outer : std::exchange(taps, {})) {
      for (int64_t i = 0; i < outer.size(dim).constant(); ++i)
        taps.push_back(select(outer, dim, i));
    }
  }
  return taps;
}

}  // namespace gk::expanders
