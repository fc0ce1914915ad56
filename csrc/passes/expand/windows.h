#pragma once

#include "passes/expand/site.h"

// The part of the expanders' language that slides windows over the last dimensions of an image.
namespace gk::expanders {

struct Window {
  Size span() const { return (taps - 1) * dilation + 1; }

  Size taps, stride, positions;
  int64_t dilation = 1;
  // The margins that it may reach into. A negative one is skipped.
  int64_t before = 0, after = 0;
};
using Windows = std::vector<Window>;

// Argument `i` as `count` integers. One number may stand for all.
std::vector<int64_t> integersAt(const Site& s, size_t i, int count);

// Whether the dimension before the last `spatialRank` is innermost in memory, and they are not.
bool hasChannelsLast(Value image, int spatialRank);
// An image's dimensions, from outermost to innermost.
Dims orderOf(Value image, int spatialRank, bool channelsLast);

// The permutation that undoes `order`.
Dims inverseOf(const Dims& order);

// Whether a depthwise filter of this many taps can be written out tap by tap.
bool fitsAStencil(const Size& taps);

// `x` in a dense copy of that order, which is made even though only kernels read it.
Value staged(Value x, const Dims& order);

// `image` with the windows' margins, which they then lose. On the CPU it is stored, with the
// innermost dimension of `order`: what computes the image writes there, and its readers need no
// masks.
Value withMargins(Value image, Windows& windows, double fill, const Dims& order);

// A view of [..., positions..., taps...]. The windows have no margins.
Value unfold(const Site& s, Value image, const Windows& windows);

// `x` at each point of its last `rank` dimensions, which are constant, in row-major order.
Values tapsOf(Value x, int rank);

}  // namespace gk::expanders
