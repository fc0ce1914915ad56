#pragma once

#include "kernels/cpu/products.h"
#include "kernels/cpu/simd.h"

// The micro-kernels that read rows of terms from end to end, a *step* at a time. A format `F` names
// its arithmetic `S` and the kBytes and kTerms of a step, and decodes each vector of one.
namespace gk::cpu {
namespace {

template <typename F>
constexpr int kVectorsOfAStep = F::kTerms / F::S::kTermsPerElement / F::S::kLanes;

// A place along the terms, which all rows share.
template <typename F>
struct Place {
  explicit Place(const Rows& rows) : rows_(rows), termsLeft_(rows.termsOfFirstGroup) {}

  void advance() {
    data += F::kBytes;
    if constexpr (F::kScales) {
      if ((termsLeft_ -= F::kTerms) > 0) return;
      termsLeft_ = rows_.termsOfAGroup;
      scale += rows_.scales.groupStep;
      zero += rows_.zeros.groupStep;
    }
  }

  int64_t data = 0, scale = 0, zero = 0;

 private:
  const Rows& rows_;
  int64_t termsLeft_;
};

template <typename F>
struct Row {
  using Vector = typename F::S::Vector;

  Row() = default;
  Row(const Rows& rows, int64_t row)
      : data(rows.data + row * rows.step),
        scales(rows.scales.data + row * rows.scales.rowStep),
        zeros(rows.zeros.data + row * rows.zeros.rowStep) {}

  Vector read(const Place<F>& place, int vector) const {
    return F::decode(data + place.data, vector, scales + place.scale, zeros + place.zero);
  }

  // A last step of fewer terms, followed by zeros.
  [[gnu::noinline]] void readRest(Place<F> place, int64_t terms, char* to) const {
    char padded[F::kBytes] = {};
    __builtin_memcpy(padded, data + place.data, terms * F::kBytes / F::kTerms);
    repeat<kVectorsOfAStep<F>>([&](int v) {
      F::S::at(to + v * kVectorBytes) =
          F::decode(padded, v, scales + place.scale, zeros + place.zero);
    });
    const int64_t used = decodedBytes(terms);
    __builtin_memset(to + used, 0, kVectorsOfAStep<F> * kVectorBytes - used);
  }

  static int64_t decodedBytes(int64_t terms) {
    constexpr int kEach = F::S::kTermsPerElement;
    return (terms + kEach - 1) / kEach * int64_t{sizeof(typename F::S::Element)};
  }

  const char *data, *scales, *zeros;
};

template <typename F>
[[gnu::flatten]] void decode(const Rows& rows, char* to, int64_t toStep) {
  constexpr int kStepBytes = kVectorsOfAStep<F> * kVectorBytes;
  for (int64_t r = 0; r < rows.count; ++r) {
    const Row<F> row(rows, r);
    Place<F> place(rows);
    char* at = to + r * toStep;
    int64_t terms = rows.terms;
    for (; terms >= F::kTerms; terms -= F::kTerms, at += kStepBytes, place.advance()) {
      typename F::S::Vector step[kVectorsOfAStep<F>];
      repeat<kVectorsOfAStep<F>>([&](int v) { step[v] = row.read(place, v); });
      repeat<kVectorsOfAStep<F>>([&](int v) { F::S::at(at + v * kVectorBytes) = step[v]; });
    }
    if (terms == 0) continue;
    char rest[kStepBytes];
    row.readRest(place, terms, rest);
    __builtin_memcpy(at, rest, Row<F>::decodedBytes(terms));
  }
}

// The rows of a tile lie far apart, so that each is the head of a long stream through memory.
template <typename F, int kColumns>
[[gnu::flatten]] void dot(const DotTile& tile) {
  using S = typename F::S;
  using Element = typename S::Element;
  constexpr int kRows = kColumns >= 3 ? 3 : 4, kAhead = 1024;
  constexpr int kVectors = kVectorsOfAStep<F>, kStepBytes = kVectors * kVectorBytes;
  const Rows source = tile.rows;
  const int64_t tiles = (source.count + kRows - 1) / kRows;
  const int64_t whole = source.terms / F::kTerms * kStepBytes, rest = source.terms % F::kTerms;
  const int64_t elements = Row<F>::decodedBytes(source.terms) / int64_t{sizeof(Element)};
  Element starts[kColumns];
  char restOfColumns[kColumns][kStepBytes] = {};
  repeat<kColumns>([&](int c) {
    starts[c] = S::startFor(tile.columns[c], elements);
    if (rest > 0)
      __builtin_memcpy(restOfColumns[c], tile.columns[c] + whole, Row<F>::decodedBytes(rest));
  });

  for (int64_t first = 0; first < tiles; ++first) {
    Row<F> rows[kRows];
    typename S::Vector sums[kRows][kColumns];
    repeat<kRows>([&](int r) {
      const int64_t row = first + r * tiles;
      rows[r] = {source, row < source.count ? row : first};
      repeat<kColumns>([&](int c) { sums[r][c] = typename S::Vector{}; });
    });
    const auto add = [&](int r, typename S::Vector terms, auto columnAt) {
      repeat<kColumns>(
          [&](int c) { sums[r][c] = S::addProduct(sums[r][c], terms, S::at(columnAt(c))); });
    };
    Place<F> place(source);
    for (int64_t offset = 0; offset < whole; offset += kStepBytes, place.advance()) {
      repeat<kRows>([&](int r) {
        prefetch(reinterpret_cast<intptr_t>(rows[r].data) + place.data + kAhead);
        repeat<kVectors>([&](int v) {
          add(r, rows[r].read(place, v),
              [&](int c) { return tile.columns[c] + offset + v * kVectorBytes; });
        });
      });
    }
    if (rest > 0) {
      char terms[kRows][kStepBytes];
      repeat<kRows>([&](int r) { Row<F>(rows[r]).readRest(place, rest, terms[r]); });
      repeat<kRows>([&](int r) {
        repeat<kVectors>([&](int v) {
          add(r, S::at(terms[r] + v * kVectorBytes),
              [&](int c) { return restOfColumns[c] + v * kVectorBytes; });
        });
      });
    }
    repeat<kRows>([&](int r) {
      const int64_t row = first + r * tiles;
      if (row >= source.count) return;
      repeat<kColumns>([&](int c) {
        Element& sum = reinterpret_cast<Element*>(tile.sums + c * tile.sumColumnStep)[row];
        const Element total = S::total(sums[r][c]) + starts[c];
        sum = tile.accumulates ? sum + total : total;
      });
    });
  }
}

template <typename F>
constexpr void enterReader(MicroKernels& table, Format format) {
  static_assert(kMostDotColumns == 4 && (!F::kScales || kTermsOfAStep % F::kTerms == 0));
  table.readers[static_cast<int>(format)] = {decode<F>,
                                             {dot<F, 1>, dot<F, 2>, dot<F, 3>, dot<F, 4>}};
}

}  // namespace
}  // namespace gk::cpu
