// Pooling reduces the taps of a window, and its gradient gathers from the windows over a position.
#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/expand/table.h"
#include "passes/expand/windows.h"
#include "passes/expand/writing.h"

namespace gk::expanders {
namespace {

// More taps than this are reduced in a loop.
constexpr int64_t kMostUnrolled = 25;

void requireFewOver(const Size& windows) {
  require(windows.isConstant() && windows.constant() <= kMostUnrolled,
          "it is a library op, whose windows may overlap much");
}

Value quotient(Value a, const Size& b) { return compute(Op::TruncDiv, {a, a.number(b)}); }

// One spatial dimension. The windows of an *uneven* one start and end at whole fractions of `size`.
struct Axis {
  Value start(Value position) const {
    return isUneven
               ? quotient(position * position.number(size), window.positions)
               : position * position.number(window.stride) - static_cast<double>(window.before);
  }
  Value end(Value position) const {
    return isUneven ? quotient((position + 1) * position.number(size) +
                                   position.number(window.positions - 1),
                               window.positions)
                    : start(position) + position.number(window.span());
  }

  // The first and the last window that reach `element`, and a bound on how many do.
  Value firstOver(Value element) const {
    return isUneven ? quotient(element * element.number(window.positions), size)
                    : maximum(quotient(element + element.number(window.before + window.stride -
                                                                window.span()),
                                       window.stride),
                              0);
  }
  Value lastOver(Value element) const {
    return isUneven ? quotient((element + 1) * element.number(window.positions) - 1, size)
                    : minimum(quotient(element + static_cast<double>(window.before), window.stride),
                              element.number(window.positions - 1));
  }
  Size mostOver() const {
    if (!isUneven)
      return window.stride == window.span() ? 1 : ceilDiv(window.span(), window.stride);
    return provablyAtMost(window.positions, size) ? 2 : ceilDiv(window.positions, size) + 1;
  }

  Window window;
  Size size;
  bool isUneven = false;
};

class Pooling {
 public:
  // With the kernel size at `first`, and the stride and the padding after it.
  static Pooling regular(const Site& s, int rank, Value large, const Sizes& small, size_t first,
                         const std::vector<int64_t>& dilations, bool ceilMode) {
    Pooling pooling(s, rank, large, small);
    const auto taps = integersAt(s, first, rank), margins = integersAt(s, first + 2, rank),
               strides = integersAt(s, s.sizes(first + 1).empty() ? first : first + 1, rank);
    for (int i = 0; i < rank; ++i) {
      require(taps[i] > 0 && strides[i] > 0 && dilations[i] > 0 && margins[i] >= 0,
              "an argument is not positive");
      Window& window = pooling.axes_[i].window;
      const int64_t overhang = ceilMode ? strides[i] - 1 : 0;
      window = {taps[i],      strides[i], window.positions,
                dilations[i], margins[i], margins[i] + overhang};
    }
    return pooling;
  }

  static Pooling adaptive(const Site& s, int rank, Value large, const Sizes& small) {
    Pooling pooling(s, rank, large, small);
    for (auto& [window, size, isUneven] : pooling.axes_) {
      const std::optional<Size> each = divideExactly(size, window.positions);
      isUneven = !each;
      window.stride = window.taps = each.value_or(ceilDiv(size, window.positions) + 1);
    }
    return pooling;
  }

  Value sum() const {
    const Value samples = sampled(0);
    if (!isUnrolled()) return squeeze(expanders::sum(samples, tapDims()), tapDims());
    const Values taps = tapsOf(samples, rank());
    return std::accumulate(taps.begin(), taps.end(), Value(0));
  }

  // The first of the largest elements, or the last NaN, and where in the image it is.
  Values maximum() const { return isUnrolled() ? unrolledMaximum() : loopedMaximum(); }

  // Divides by the number of elements in each window, as ATen counts them for average pooling.
  Value averaged(Value total, bool countsMargins) const {
    Value count = 1;
    for (int i = 0; i < rank(); ++i) {
      const auto& [window, size, isUneven] = axes_[i];
      const int64_t margin = countsMargins ? window.before : 0;
      const Value position = positions(i);
      const bool isWhole =
          margin == window.before &&
          provablyAtMost((window.positions - 1) * window.stride + window.taps, size + 2 * margin);
      count =
          count * (isWhole ? s_.number(window.taps)
                           : minimum(axes_[i].end(position), s_.number(size + margin)) -
                                 expanders::maximum(axes_[i].start(position), s_.number(-margin)));
    }
    return total / count.to(computeType(total.dtype()));
  }

  // Likewise for adaptive pooling, which divides once for each dimension.
  Value averagedInTurn(Value total) const {
    for (int i = 0; i < rank(); ++i) {
      const Axis& axis = axes_[i];
      const Value count = axis.isUneven ? axis.end(positions(i)) - axis.start(positions(i))
                                        : s_.number(axis.window.taps);
      total = total / count.to(computeType(total.dtype()));
    }
    return total;
  }

  // Each element of the image gets the sum of `small` over the windows that it is in.
  Value spread(Value small) const {
    // They end up in the row-major order of their windows, in which ATen adds them.
    Values terms{small};
    for (int i = rank() - 1; i >= 0; --i) {
      const auto& [window, size, isUneven] = axes_[i];
      const int dim = first_ + i;
      const Values inner = std::exchange(terms, {});
      if (!isUneven && window.stride == window.taps) {
        for (const Value& term : inner)
          terms.push_back(padDim(repeatEach(term, dim, window.taps), dim, -window.before, size));
        continue;
      }
      for (const auto& [position, isReal] : windowsOver(i)) {
        for (const Value& term : inner)
          terms.push_back(where(along(isReal, dim, small.rank()), take(term, dim, position), 0));
      }
      requireFewOver(std::ssize(terms));
    }
    return std::accumulate(terms.begin(), terms.end(), Value(0));
  }

  // Each element of the image gets the sum of `small` over the windows whose index names it.
  Value routed(Value small, Value indices) const {
    require(indices.dtype() == DType::I64 && indices.shape() == small.shape(),
            "its indices do not fit");
    return s_.onCpu() ? scattered(small, indices) : gathered(small, indices);
  }

 private:
  Pooling(const Site& s, int rank, Value large, const Sizes& small)
      : s_(s), large_(large), first_(large.rank() - rank) {
    require(first_ >= 1 && std::ssize(small) == large.rank(), "its ranks differ");
    s.requireAtMost(1, min(large.numel(), product(small)));
    for (const int dim : allDims(large)) {
      if (dim < first_) s.builder().requireEqual(large.shape(), dim, small, dim);
      if (dim >= first_) axes_.push_back({{.positions = small[dim]}, large.size(dim)});
    }
  }

  int rank() const { return static_cast<int>(axes_.size()); }
  Dims tapDims() const { return dimRange(large_.rank(), large_.rank() + rank()); }
  Value counting(const Size& count, int i) const {
    return along(iota(s_.builder(), count), 0, rank() - i);
  }
  Value positions(int i) const { return counting(axes_[i].window.positions, i); }

  bool isUnrolled() const {
    Size taps = 1;
    for (const Axis& axis : axes_) taps = taps * axis.window.taps;
    return taps.isConstant() && taps.constant() <= kMostUnrolled;
  }

  // A function of the positions, ready to broadcast along the taps.
  Value overTaps(Value x) const {
    for (int i = 0; i < rank(); ++i) x = unsqueeze(x, x.rank());
    return x;
  }
  Value elementsOfTaps(int i) const {
    const Window& window = axes_[i].window;
    return overTaps(axes_[i].start(positions(i))) +
           counting(window.taps, i) * static_cast<double>(window.dilation);
  }

  // [..., positions..., taps...], with `fill` where a tap is outside the image or its window.
  Value sampled(double fill) const {
    Windows windows;
    for (const Axis& axis : axes_) windows.push_back(axis.window);
    if (std::ranges::none_of(axes_, &Axis::isUneven)) {
      const Dims order = orderOf(large_, rank(), hasChannelsLast(large_, rank()));
      return unfold(s_, withMargins(large_, windows, fill, order), windows);
    }
    Sizes shape = large_.shape();
    Dims dims = dimRange(0, first_);
    Values elements;
    Value isInside = large_.wrap(s_.builder().constant(int64_t{1}, DType::Bool));
    for (int i = 0; i < rank(); ++i) {
      const Value element = elementsOfTaps(i), end = overTaps(axes_[i].end(positions(i)));
      shape[first_ + i] = windows[i].positions;
      shape.push_back(windows[i].taps);
      dims.push_back(-1);
      elements.push_back(minimum(element, end - 1));
      isInside = isInside && element < end;
    }
    return where(isInside, gather(large_, dims, elements, shape), fill);
  }

  // The index within an image, given the coordinate along each axis.
  template <typename Coordinate>
  Value flattened(Coordinate coordinateOf) const {
    Value index = coordinateOf(0);
    for (int i = 1; i < rank(); ++i) index = index * s_.number(axes_[i].size) + coordinateOf(i);
    return index;
  }

  // Narrow indices fill twice the lanes.
  Value narrowed(Value index) const {
    const bool fits =
        provablyAtMost(extent(large_, dimRange(first_, large_.rank())), INT32_MAX / 16);
    return fits ? index.to(DType::I32) : index;
  }

  Value firstInside() const {
    return flattened([&](int i) {
      const Value start = axes_[i].start(positions(i));
      const auto dilation = static_cast<double>(axes_[i].window.dilation);
      return where(start < 0, dilation - 1 - compute(Op::Fmod, {-start - 1, dilation}), start);
    });
  }

  Values unrolledMaximum() const {
    const Value corner = narrowed(flattened([&](int i) { return axes_[i].start(positions(i)); }));
    Sizes offsets{0};
    for (const auto& [window, size, isUneven] : axes_) {
      for (const Size& outer : std::exchange(offsets, {})) {
        for (int64_t tap = 0; tap < window.taps.constant(); ++tap)
          offsets.push_back(outer * size + tap * window.dilation);
      }
    }
    Value peak = -kInfinity, index = narrowed(firstInside());
    auto offset = offsets.begin();
    for (const Value& tap : tapsOf(sampled(-kInfinity), rank())) {
      index = where(tap > peak || isNan(tap), corner + s_.number(*offset++), index);
      peak = peak.isLiteral() ? tap.wide() : expanders::maximum(tap, peak);
    }
    return {peak, index};
  }

  Values loopedMaximum() const {
    const Value samples = sampled(-kInfinity), peak = amax(samples, tapDims());
    const Value index = narrowed(flattened([&](int i) { return elementsOfTaps(i); }));
    const auto firstWhere = [&](Value holds) {
      return amin(where(holds, index, index.like(largestOf(index.dtype()))), tapDims());
    };
    const Value largest = firstWhere(samples == peak);
    // Zeros of both signs are equal, and the first one counts.
    const Value isNegative = firstWhere(samples == peak && 1 / samples < 0) == largest;
    const Value zero = where(isNegative, peak.like(-0.0), peak.like(0.0));
    const Value found =
        where(isNan(peak), amax(where(isNan(samples), index, -1), tapDims()), largest);
    const Value result = squeeze(where(peak == 0, zero, peak), tapDims());
    return {result,
            where(result == -kInfinity, narrowed(firstInside()), squeeze(found, tapDims()))};
  }

  // By element along an axis: each window that may be over it, and whether it is.
  std::vector<std::pair<Value, Value>> windowsOver(int i) const {
    const Axis& axis = axes_[i];
    const Size most = axis.mostOver();
    requireFewOver(most);
    const Value element = iota(s_.builder(), axis.size), first = axis.firstOver(element),
                last = axis.lastOver(element);
    std::vector<std::pair<Value, Value>> windows;
    for (int64_t n = 0; n < most.constant(); ++n)
      windows.emplace_back(minimum(first + s_.number(n), last), first + s_.number(n) <= last);
    return windows;
  }

  Value gathered(Value small, Value indices) const {
    std::vector<std::pair<Values, Value>> choices{
        {{}, small.wrap(s_.builder().constant(int64_t{1}, DType::Bool))}};
    for (int i = 0; i < rank(); ++i) {
      for (const auto& [outer, areReal] : std::exchange(choices, {})) {
        for (const auto& [position, isReal] : windowsOver(i)) {
          choices.emplace_back(outer, areReal && along(isReal, 0, rank() - i));
          choices.back().first.push_back(along(position, 0, rank() - i));
        }
      }
    }
    requireFewOver(std::ssize(choices));
    Dims dims = dimRange(0, first_);
    dims.resize(large_.rank(), -1);
    const Value own = flattened([&](int i) { return counting(axes_[i].size, i); });
    Value total = 0;
    for (const auto& [window, isReal] : choices) {
      const Value isChosen = isReal && gather(indices, dims, window, large_.shape()) == own;
      total = total + where(isChosen, gather(small, dims, window, large_.shape()), 0);
    }
    return total;
  }

  Value scattered(Value small, Value indices) const {
    const Dims image = dimRange(first_, large_.rank());
    const Dims order = orderOf(large_, rank(), hasChannelsLast(small, rank()));
    const Value zeros = laidOut(broadcast(small.wide().like(0.0), large_.shape()),
                                denseStrides(large_.shape(), order));
    Sizes flat(large_.shape().begin(), large_.shape().begin() + first_);
    flat.push_back(extent(large_, image));
    Dims dims = dimRange(0, first_);
    dims.push_back(-1);
    const Value index = checkedIndex(indices, flat.back(), Fault::GatherIndex);
    return scatter(Op::ScatterSum, reshape(zeros, flat), {dims, {index}, small.shape()},
                   small.wide());
  }

  const Site& s_;
  Value large_;
  int first_;
  std::vector<Axis> axes_;
};

const Sizes& tracedShape(const Site& s) {
  require(s.expected(0) || s.expected(1), "it is a library op");
  return (s.expected(0) ? s.expected(0) : s.expected(1))->shape;
}

Values withIndices(const Site& s, const Pooling& pooling) {
  const Values found = pooling.maximum();
  return {found[0].to(s.floats(0).dtype()), found[1].to(DType::I64)};
}

// `first` is the position of count_include_pad, which divisor_override follows.
Value averaged(const Site& s, const Pooling& pooling, Value total, size_t first) {
  if (s.isNone(first + 1)) return pooling.averaged(total, s.flag(first));
  require(s.integer(first + 1) != 0, "its divisor is 0");
  return total / s.value(first + 1);
}

void addRank(Table& t, int n) {
  const std::vector<int64_t> undilated(n, 1);
  t.addTuple(str("max_pool", n, "d_with_indices"), [=](const Site& s) {
    return withIndices(
        s, Pooling::regular(s, n, s.floats(0), tracedShape(s), 1, integersAt(s, 4, n), s.flag(5)));
  });
  t.addTuple(str("adaptive_max_pool", n, "d"), [=](const Site& s) {
    return withIndices(s, Pooling::adaptive(s, n, s.floats(0), tracedShape(s)));
  });
  t.add(str("avg_pool", n, "d"), [=](const Site& s) {
    const auto pooling =
        Pooling::regular(s, n, s.floats(0), tracedShape(s), 1, undilated, s.flag(4));
    return averaged(s, pooling, pooling.sum(), 5).to(s.floats(0).dtype());
  });
  t.add(str("_adaptive_avg_pool", n, "d"), [=](const Site& s) {
    const auto pooling = Pooling::adaptive(s, n, s.floats(0), tracedShape(s));
    return pooling.averagedInTurn(pooling.sum()).to(s.floats(0).dtype());
  });

  const auto addBackward = [&](const std::string& forward, auto formula) {
    t.add(forward + "_backward", [=](const Site& s) {
      require(s.isTraced() && s.floats(0).dtype() == s.floats(1).dtype(), "it is a library op");
      return formula(s, s.floats(0), s.floats(1)).to(s.floats(0).dtype());
    });
  };
  addBackward(str("max_pool", n, "d_with_indices"), [=](const Site& s, Value grad, Value x) {
    return Pooling::regular(s, n, x, grad.shape(), 2, integersAt(s, 5, n), s.flag(6))
        .routed(grad, s.tensor(7));
  });
  addBackward(str("adaptive_max_pool", n, "d"), [=](const Site& s, Value grad, Value x) {
    return Pooling::adaptive(s, n, x, grad.shape()).routed(grad, s.tensor(2));
  });
  addBackward(str("avg_pool", n, "d"), [=](const Site& s, Value grad, Value x) {
    const auto pooling = Pooling::regular(s, n, x, grad.shape(), 2, undilated, s.flag(5));
    return pooling.spread(averaged(s, pooling, grad, 6));
  });
  addBackward(str("_adaptive_avg_pool", n, "d"), [=](const Site& s, Value grad, Value x) {
    const auto pooling = Pooling::adaptive(s, n, x, grad.shape());
    return pooling.spread(pooling.averagedInTurn(grad));
  });
}

}  // namespace

void addPooling(Table& t) {
  t.traits = {.level = 1, .composite = true};
  for (const int rank : {2, 3}) addRank(t, rank);
}

}  // namespace gk::expanders
