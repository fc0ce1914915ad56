// As in scalar.h, all is local to the translation unit. This file alone is compiled with
// -ffp-contract=fast, so that `sum += a * b` is one instruction wherever there is one.
#include "kernels/cpu/products.h"

#include <utility>

namespace gk::cpu {
namespace {

// A tile's sums, one term of a panel and one broadcast value just fit the registers.
#if defined(__AVX512F__) || defined(GK_WIDEST_TILE)
constexpr int kVectorBytes = 64, kTileRows = 6, kTileVectors = 4;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kTileRows = 6, kTileVectors = 2;
#elif defined(__ARM_NEON)
constexpr int kVectorBytes = 16, kTileRows = 6, kTileVectors = 4;
#else
constexpr int kVectorBytes = 16, kTileRows = 6, kTileVectors = 2;
#endif

constexpr int kLine = 64;

// Calls body(0) ... body(kCount - 1), with no loop left for the compiler to judge.
template <int kCount, typename Body>
[[gnu::always_inline]] inline void repeat(Body body) {
#pragma GCC unroll 16
  for (int i = 0; i < kCount; ++i) body(i);
}

template <typename T>
struct Simd {
  typedef T Vector __attribute__((vector_size(kVectorBytes), aligned(sizeof(T))));
  static constexpr int kLanes = kVectorBytes / sizeof(T);

  static const Vector& at(const char* address) { return *reinterpret_cast<const Vector*>(address); }
  static Vector& at(char* address) { return *reinterpret_cast<Vector*>(address); }
  static T element(const char* address) { return *reinterpret_cast<const T*>(address); }

  // With only sixteen registers, GCC would move the sums around until it has to spill one.
  static Vector addProduct(Vector sum, Vector a, Vector b) {
#if defined(__FMA__) && !defined(__AVX512F__)
    if constexpr (sizeof(T) == 8) {
      asm("vfmadd231pd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    } else {
      asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    }
    return sum;
#else
    return sum + a * b;
#endif
  }

  static T total(const Vector& vector) {
    typedef T Quarter __attribute__((vector_size(16)));
    Quarter pieces[kVectorBytes / 16];
    __builtin_memcpy(pieces, &vector, kVectorBytes);
    repeat<kVectorBytes / 16 - 1>([&](int i) { pieces[0] += pieces[i + 1]; });
    if constexpr (sizeof(T) == 8)
      return pieces[0][0] + pieces[0][1];
    else
      return (pieces[0][0] + pieces[0][2]) + (pieces[0][1] + pieces[0][3]);
  }
};

// The second cache can wait for more lines at once than the first.
void prefetch(intptr_t address) {
  constexpr int kIntoSecondCache = 2;
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, kIntoSecondCache);
}

void fetchPair(Prefetcher& ahead) {
  repeat<2>([&](int line) { prefetch(ahead.at + line * kLine); });
  ahead.at += 2 * kLine;
  if (--ahead.pairsLeft != 0) return;
  ahead.pairsLeft = ahead.runPairs;
  ahead.at += ahead.gap;
}

template <typename T, int kRows, int kVectors, bool kStreams>
[[gnu::flatten]] void broadcast(BroadcastTile& tile) {
  using S = Simd<T>;
  constexpr int kUnroll = 4;
  const int64_t rowTermStep = tile.rowTermStep, laneTermStep = tile.laneTermStep;
  const char* rows[kRows];
  repeat<kRows>([&](int r) { rows[r] = tile.rows[r]; });
  for (int64_t panel = 0; panel < tile.panels; ++panel) {
    typename S::Vector sums[kRows][kVectors];
    repeat<kRows>(
        [&](int r) { repeat<kVectors>([&](int v) { sums[r][v] = typename S::Vector{}; }); });
    const char* lanes = tile.lanes + panel * tile.panelStep;
    int64_t offset = 0;
    const auto addTerm = [&] {
      typename S::Vector term[kVectors];
      repeat<kVectors>([&](int v) { term[v] = S::at(lanes + v * kVectorBytes); });
      repeat<kStreams ? (kVectors * kVectorBytes + kLine - 1) / kLine : 0>([&](int line) {
        prefetch(reinterpret_cast<intptr_t>(lanes) + tile.streamAhead + line * kLine);
      });
      repeat<kRows>([&](int r) {
        const typename S::Vector factor = S::element(rows[r] + offset) - typename S::Vector{};
        repeat<kVectors>([&](int v) { sums[r][v] = S::addProduct(sums[r][v], term[v], factor); });
      });
      offset += rowTermStep;
      lanes += laneTermStep;
      // Or the compiler would keep a multiple of each step, for which there are no registers.
      asm("" : "+r"(offset), "+r"(lanes));
    };
    int64_t pairs = kStreams ? 0 : tile.ahead[0].pairs + tile.ahead[1].pairs;
    int64_t terms = tile.terms;
    for (; terms >= kUnroll; terms -= kUnroll) {
      if (pairs-- > 0) fetchPair(tile.ahead[pairs < tile.ahead[1].pairs]);
      repeat<kUnroll>([&](int) { addTerm(); });
    }
    for (; terms > 0; --terms) addTerm();

    char* const first = tile.sums + panel * kVectors * kVectorBytes;
    const int64_t rowStep = tile.sumRowStep;
    const auto forEachSum = [&](auto action) {
      repeat<kRows>([&](int r) {
        repeat<kVectors>([&](int v) { action(first + r * rowStep + v * kVectorBytes, r, v); });
      });
    };
    if (tile.accumulates) forEachSum([&](char* at, int r, int v) { sums[r][v] += S::at(at); });
    forEachSum([&](char* at, int r, int v) { S::at(at) = sums[r][v]; });
  }
}

// The rows of a tile lie far apart, so that each is the head of a long stream through memory.
template <typename T, int kColumns>
[[gnu::flatten]] void dot(const DotTile& tile) {
  using S = Simd<T>;
  constexpr int kRows = kColumns == 4 ? 3 : 4;
  constexpr int kAhead = 1024;
  const int64_t tiles = (tile.rowCount + kRows - 1) / kRows;
  const int64_t bytes = tile.terms * int64_t{sizeof(T)};
  for (int64_t first = 0; first < tiles; ++first) {
    const char* rows[kRows];
    typename S::Vector sums[kRows][kColumns];
    repeat<kRows>([&](int r) {
      const int64_t row = first + r * tiles;
      rows[r] = tile.rows + (row < tile.rowCount ? row : first) * tile.rowStep;
      repeat<kColumns>([&](int c) { sums[r][c] = typename S::Vector{}; });
    });
    int64_t offset = 0;
    const auto addVector = [&] {
      repeat<kColumns>([&](int c) {
        const typename S::Vector column = S::at(tile.columns[c] + offset);
        repeat<kRows>([&](int r) { sums[r][c] += S::at(rows[r] + offset) * column; });
      });
      offset += kVectorBytes;
    };
    while (offset + kLine <= bytes) {
      repeat<kRows>(
          [&](int r) { prefetch(reinterpret_cast<intptr_t>(rows[r]) + offset + kAhead); });
      repeat<kLine / kVectorBytes>([&](int) { addVector(); });
    }
    while (offset + kVectorBytes <= bytes) addVector();

    T totals[kRows][kColumns];
    repeat<kRows>(
        [&](int r) { repeat<kColumns>([&](int c) { totals[r][c] = S::total(sums[r][c]); }); });
    for (; offset < bytes; offset += sizeof(T)) {
      repeat<kRows>([&](int r) {
        repeat<kColumns>([&](int c) {
          totals[r][c] += S::element(rows[r] + offset) * S::element(tile.columns[c] + offset);
        });
      });
    }
    repeat<kRows>([&](int r) {
      const int64_t row = first + r * tiles;
      if (row >= tile.rowCount) return;
      repeat<kColumns>([&](int c) {
        T& sum = reinterpret_cast<T*>(tile.sums + c * tile.sumColumnStep)[row];
        sum = tile.accumulates ? sum + totals[r][c] : totals[r][c];
      });
    });
  }
}

template <typename T, int kRows, int kVectors>
constexpr void enter(MicroKernels& table) {
  if constexpr (kRows <= kTileRows || kVectors < kTileVectors)
    table.broadcast[kRows - 1][kVectors - 1] = broadcast<T, kRows, kVectors, false>;
}

template <typename T, int... kTile, int... kRow, int... kColumn>
constexpr MicroKernels tableOf(std::integer_sequence<int, kTile...> /*tiles*/,
                               std::integer_sequence<int, kRow...> /*rows*/,
                               std::integer_sequence<int, kColumn...> /*columns*/) {
  MicroKernels table{Simd<T>::kLanes,
                     kTileRows,
                     kTileVectors,
                     {},
                     {broadcast<T, kRow + 1, kTileVectors, true>...},
                     {dot<T, kColumn + 1>...}};
  (enter<T, kTile / kTileVectors + 1, kTile % kTileVectors + 1>(table), ...);
  return table;
}

template <typename T>
constexpr MicroKernels kTable =
    tableOf<T>(std::make_integer_sequence<int, kMostTileRows * kTileVectors>(),
               std::make_integer_sequence<int, kTileRows>(),
               std::make_integer_sequence<int, kMostDotColumns>());

}  // namespace

extern const Products GK_PRODUCTS{kTable<float>, kTable<double>};

}  // namespace gk::cpu
