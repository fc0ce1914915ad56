#pragma once

#include <cstdint>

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

// sums[column][row] (+)= the dot product of a row and a column, both contiguous.
struct DotTile {
  const char* rows;
  int64_t rowStep, rowCount;
  const char* columns[kMostDotColumns];
  int64_t terms;
  char* sums;
  int64_t sumColumnStep;
  bool accumulates;
};

struct MicroKernels {
  // The elements of a vector, and the widest tile. Narrower ones have up to kMostTileRows.
  int lanes, tileRows, tileVectors;
  // By rows and vectors, each less one.
  void (*broadcast[kMostTileRows][kMostTileVectors])(BroadcastTile&);
  // Whole panels that are read from memory once. By rows, less one.
  void (*stream[kMostTileRows])(BroadcastTile&);
  // By columns, less one.
  void (*dot[kMostDotColumns])(const DotTile&);
};

struct Products {
  MicroKernels floats, doubles;
};

// products.cpp, compiled once for each instruction set. The baseline of ARM is NEON.
extern const Products kBaselineProducts, kAvx2Products, kAvx512Products;

}  // namespace gk::cpu
