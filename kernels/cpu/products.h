#pragma once

#include <cstdint>

#include "vector/program.h"

// The micro-kernels of contractions. Each adds up one *chain* of terms for a small tile of results,
// in registers. Steps are in bytes.
namespace gk::cpu {

inline constexpr int kMostTileRows = 8, kMostTileVectors = 4, kMostDotColumns = 4;

// Walks over the memory that will be needed next: runs of pairs of cache lines, with gaps between.
struct Prefetcher {
  intptr_t at = 0;
  int64_t pairsLeft = 0, runPairs = 0, gap = 0;
  // How many pairs to ask for during each panel.
  int64_t pairs = 0;
};

// sums[row][lane] (+)= the sum over terms of rows[row][term] * lanes[term][lane]. A *panel* is as
// many lanes as the kernel holds in registers, and is contiguous within a term.
struct BroadcastTile {
  const char* rows[kMostTileRows];
  int64_t rowTermStep;
  const char* lanes;
  int64_t laneTermStep, panelStep, panels;
  int64_t terms;
  char* sums;
  int64_t sumRowStep;
  bool accumulates;
  // For the next rows, and for the next block of lanes.
  Prefetcher ahead[2];
  // A streaming kernel instead fetches this far past each term of a panel.
  int64_t streamAhead;
};

// How a factor that lies along its terms is stored. An affine one is (stored - zero) * scale, with
// a zero of the stored type and a float scale for each *group* of terms.
enum class Format : uint8_t {
  Plain,
  Float16,
  BFloat16,
  ScaledE4M3,
  ScaledE5M2,
  Int8,
  AffineInt8,
  AffineUInt8,
  // Signed. The first half of a step is in the low bits of its bytes, and the second in the high.
  ScaledNibbles,
  AffineNibbles,
};
inline constexpr int kFormats = static_cast<int>(Format::AffineNibbles) + 1;

// Groups and nibbles come in whole steps of this many terms, and are read from the start of one.
inline constexpr int kTermsOfAStep = 32;

// Rows of terms in some Format.
struct Rows {
  struct ByGroup {
    const char* data;
    int64_t rowStep, groupStep;
  };

  const char* data;
  int64_t step, count, terms;
  ByGroup scales, zeros;
  int64_t termsOfFirstGroup, termsOfAGroup;
};

// sums[column][row] (+)= the dot product of a row and a column, which is contiguous and plain.
struct DotTile {
  Rows rows;
  const char* columns[kMostDotColumns];
  char* sums;
  int64_t sumColumnStep;
  bool accumulates;
};

struct Reader {
  // Makes the rows plain.
  void (*decode)(const Rows& rows, char* to, int64_t toStep);
  // By columns, less one.
  void (*dot[kMostDotColumns])(const DotTile&);
};

struct MicroKernels {
  const Reader& readerOf(Format format) const { return readers[static_cast<int>(format)]; }

  // The elements of a vector, and the widest tile. Narrower ones have up to kMostTileRows.
  int lanes, tileRows, tileVectors;
  // A plain element of integers holds several terms. A BroadcastTile counts such elements.
  int termsPerElement;
  // By rows and vectors, each less one.
  void (*broadcast[kMostTileRows][kMostTileVectors])(BroadcastTile&);
  // Whole panels that are read from memory once. By rows, less one.
  void (*stream[kMostTileRows])(BroadcastTile&);
  Reader readers[kFormats];
};

// sums[row][column] = the sum over taps, in their order, of pixels[row][column] *
// weights[row][column]. All are floats.
struct StencilTile {
  // The pixels and then the weights of each.
  const vec::Cursor* taps;
  int64_t count;
  // A row has one weight for all its columns.
  bool repeatsWeights;
  vec::Cursor sums;
  int64_t rows, columns;
};

struct Products {
  MicroKernels floats, doubles, bytes;
  void (*stencil)(const StencilTile&);
};

// products.cpp, compiled once for each instruction set. The baseline of ARM is NEON.
extern const Products kBaselineProducts, kAvx2Products, kAvx512Products;
// vnni.cpp, likewise.
extern const MicroKernels kAvx2VnniProducts, kAvx512VnniProducts;

}  // namespace gk::cpu
