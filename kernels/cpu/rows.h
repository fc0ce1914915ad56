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
  explicit Place(const Rows& rows)
      : termsLeft_(rows.termsOfFirstGroup),
        termsOfAGroup_(rows.termsOfAGroup),
        scaleStep_(rows.scales.groupStep),
        zeroStep_(rows.zeros.groupStep) {}

  void advance() {
    data += F::kBytes;
    if constexpr (F::kScales) {
      if ((termsLeft_ -= F::kTerms) > 0) return;
      termsLeft_ = termsOfAGroup_;
      scale += scaleStep_;
      zero += zeroStep_;
    }
  }

  int64_t data = 0, scale = 0, zero = 0;

 private:
  int64_t termsLeft_, termsOfAGroup_, scaleStep_, zeroStep_;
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
    GK_EACH (v, kVectorsOfAStep<F>) {
      F::S::at(to + v * kVectorBytes) =
          F::decode(padded, v, scales + place.scale, zeros + place.zero);
    }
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
      GK_EACH (v, kVectorsOfAStep<F>) {
        step[v] = row.read(place, v);
      }
      GK_EACH (v, kVectorsOfAStep<F>) {
        F::S::at(at + v * kVectorBytes) = step[v];
      }
    }
    if (terms == 0) continue;
    char rest[kStepBytes];
    row.readRest(place, terms, rest);
    __builtin_memcpy(at, rest, Row<F>::decodedBytes(terms));
  }
}

template <typename F>
[[gnu::noinline]] auto dotOfRest(Row<F> row, Place<F> place, int64_t terms, const char* column) {
  using S = typename F::S;
  char rest[kVectorsOfAStep<F> * kVectorBytes];
  row.readRest(place, terms, rest);
  typename S::Vector sum{};
  GK_EACH (v, kVectorsOfAStep<F>)
    sum = S::addProduct(sum, S::at(rest + v * kVectorBytes), S::at(column + v * kVectorBytes));
  return S::total(sum);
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
  const char* columns[kColumns];
  char restOfColumns[kColumns][kStepBytes] = {};
  GK_EACH (c, kColumns) {
    starts[c] = S::startFor(columns[c] = tile.columns[c], elements);
    if (rest > 0)
      __builtin_memcpy(restOfColumns[c], tile.columns[c] + whole, Row<F>::decodedBytes(rest));
  }

  for (int64_t first = 0; first < tiles; ++first) {
    Row<F> rows[kRows];
    typename S::Vector sums[kRows][kColumns];
    GK_EACH (r, kRows) {
      const int64_t row = first + r * tiles;
      rows[r] = {source, row < source.count ? row : first};
      GK_EACH (c, kColumns) sums[r][c] = typename S::Vector{};
    }
    Place<F> place(source);
    for (int64_t offset = 0; offset < whole; offset += kStepBytes, place.advance()) {
      GK_EACH (r, kRows) {
        prefetch(reinterpret_cast<intptr_t>(rows[r].data) + place.data + kAhead);
        GK_EACH (v, kVectors) {
          const typename S::Vector terms = rows[r].read(place, v);
          GK_EACH (c, kColumns)
            sums[r][c] =
                S::addProduct(sums[r][c], terms, S::at(columns[c] + offset + v * kVectorBytes));
        }
      }
    }
    Element totals[kRows][kColumns];
    GK_EACH (r, kRows) {
      GK_EACH (c, kColumns) totals[r][c] = S::total(sums[r][c]) + starts[c];
    }
    GK_EACH (r, kRows) {
      const int64_t row = first + r * tiles;
      if (row >= source.count) continue;
      GK_EACH (c, kColumns) {
        if (rest > 0) totals[r][c] += dotOfRest(rows[r], place, rest, restOfColumns[c]);
        Element& sum = reinterpret_cast<Element*>(tile.sums + c * tile.sumColumnStep)[row];
        sum = tile.accumulates ? sum + totals[r][c] : totals[r][c];
      }
    }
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
