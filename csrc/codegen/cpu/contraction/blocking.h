#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "codegen/cpu/contraction/axes.h"
#include "codegen/cpu/loop.h"
#include "kernels/cpu/products.h"

// How a contraction is cut up, for the registers, the caches and the threads.
//
// One side's factors supply the micro-kernel's *rows*, and are broadcast from where they lie. The
// other side's supply its *lanes*, and are packed into panels unless they lie that way already. A
// task computes one *box* of results into a tile, and runs the epilogue on it while it is in cache.
//
// The form, the sides, the chains and the parts follow from the sizes and strides alone. Only the
// boxes depend on the thread count, and they change no bit.
namespace gk::cpu {

enum Side : uint8_t { kLeft, kRight };
constexpr Side otherThan(Side side) { return side == kLeft ? kRight : kLeft; }

struct ProductShape {
  // The factors of one side, and how the worst of them lies in memory.
  struct Factors {
    int64_t extent;
    int count = 0;
    // Along the side's own axes, and along the terms.
    Walk outer{1, 0}, terms{1, 0};
    // Of an element in memory.
    int width = 0;
    // The vector instructions that compute it; 0 for a plain load.
    int cost = 0;
    // They all lie along the terms in a Format other than plain.
    bool isNarrow = false;
    // How many of the epilogue's operands and results are contiguous along this side.
    int neighbours = 0;
  };

  int64_t batches, terms;
  std::array<Factors, 2> sides;
  int contractions;
  // Of an element of the results.
  int width;
  // The epilogue needs this many positions of the right side together.
  int64_t rowLength = 1;
  // Chains start at multiples of this.
  int64_t termUnit = 1;
  // The results must reach the epilogue in the task that computes them.
  bool staysInTask = false;
  // A box leaves out the elements that none of its rows needs.
  bool skipsElements = false;
};

// Equal shares of some positions, in whole units but for the last.
struct Division {
  int64_t largest() const { return std::min(extent, divideUp(units(), count) * unit); }
  Interval operator[](int64_t share) const { return {edge(share), edge(share + 1)}; }

  int64_t extent = 0, unit = 1, count = 1;

 private:
  int64_t units() const { return divideUp(extent, unit); }
  int64_t edge(int64_t share) const { return std::min(extent, units() * share / count * unit); }
};

struct Blocking {
  enum class Form : uint8_t {
    Broadcast,
    // With a few rows: the lanes are read once and in place, a few terms at a time.
    Stream,
    // With a few lanes: the rows are read once and in place, with vectors along the terms.
    Dot,
  };

  Side rowSide() const { return otherThan(laneSide); }
  int64_t boxes(int64_t batches) const {
    return batches * division[kLeft].count * division[kRight].count;
  }
  // The terms of consecutive chains. No chain crosses the end of a run.
  Interval termsOf(Interval chainNumbers) const {
    return {startOf(chainNumbers.begin), startOf(chainNumbers.end)};
  }
  Interval chainsOf(Interval terms) const {
    return {chainOf(terms.begin), chainOf(terms.end - 1) + 1};
  }
  int64_t chainOf(int64_t term) const { return term / run * chainsPerRun + term % run / chain; }
  int64_t startOf(int64_t number) const {
    if (chainsPerRun == chains) return std::min(number * chain, run);
    return number / chainsPerRun * run + number % chainsPerRun * chain;
  }
  std::string describe() const;

  Form form = Form::Broadcast;
  Side laneSide = kRight;
  bool packsLanes = false, packsRows = false;
  // The micro-kernel's tile. A panel is counted in lanes.
  int64_t tileRows = 0, panel = 0;
  int64_t run = 1, chain = 1, chainsPerRun = 1, chains = 0;
  // The lanes and chains that stay in the second cache while the rows go by.
  int64_t blockLanes = 0, blockChains = 1;
  // By side.
  std::array<Division, 2> division;
  // Where results are few and terms many, runs of chains are added up apart.
  int64_t parts = 1;
  // Boxes go into memory that the threads share, and the epilogue starts when all are done.
  bool shares = false;
  // How many threads it is worth.
  int threads = 1;
  double cycles = 0;
};

// The rows that are packed at a time where they need it, or that several passes of dots share.
inline constexpr int64_t kPackedRows = 48;

Blocking chooseBlocking(const ProductShape& shape, const MicroKernels& kernels, int threads);

}  // namespace gk::cpu
