#include "codegen/cpu/limits.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <vector>

#include "codegen/cpu/loop.h"
#include "kernels/cpu/products.h"

namespace gk::cpu {
namespace {

constexpr int kTries = 7;
constexpr int64_t kFloat = sizeof(float);

// Of work(thread) on every thread at once.
template <typename Work>
double shortestSeconds(const ThreadPool& pool, Work work) {
  const auto body = [](int64_t begin, int64_t end, void* context) {
    for (int64_t thread = begin; thread < end; ++thread) (*static_cast<Work*>(context))(thread);
  };
  std::chrono::duration<double> shortest(std::numeric_limits<double>::max());
  for (int i = 0; i < kTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    pool.run(pool.size(), 1, body, &work);
    shortest = std::min<decltype(shortest)>(shortest, std::chrono::steady_clock::now() - start);
  }
  return shortest.count();
}

// One term is read over and over, so memory plays no part.
double measureFlops(const MicroKernels& kernels, const ThreadPool& pool) {
  constexpr int64_t kTerms = 1 << 22;
  const int64_t lanes = int64_t{kernels.lanes} * kernels.tileVectors;
  const double seconds = shortestSeconds(pool, [&](int64_t) {
    const Scratch scratch(Scratch::Use::Private, (kernels.tileRows + 1) * lanes * kFloat);
    char* const term = reinterpret_cast<char*>(scratch.data());
    std::fill_n(term, lanes * kFloat, 0);
    BroadcastTile tile{};
    std::ranges::fill(tile.rows, tile.lanes = term);
    tile.panels = 1, tile.terms = kTerms;
    tile.sums = term + lanes * kFloat, tile.sumRowStep = lanes * kFloat;
    kernels.broadcast[kernels.tileRows - 1][kernels.tileVectors - 1](tile);
  });
  return static_cast<double>(2 * kTerms * lanes * kernels.tileRows * pool.size()) / seconds;
}

// A matrix that outgrows any cache, times a vector.
double measureBytes(const MicroKernels& kernels, const ThreadPool& pool) {
  constexpr int64_t kBytes = int64_t{1} << 29, kTerms = 1024;
  const int64_t rows = kBytes / (kTerms * kFloat) / pool.size();
  std::vector<std::vector<float>> parts(pool.size());
  for (std::vector<float>& part : parts) part.reserve(rows * (kTerms + 1));
  const double seconds = shortestSeconds(pool, [&](int64_t thread) {
    // The first try fills the pages, on the thread that reads them.
    parts[thread].resize(rows * (kTerms + 1), 1);
    char* const matrix = reinterpret_cast<char*>(parts[thread].data());
    DotTile tile{};
    tile.rows.data = tile.columns[0] = matrix;
    tile.rows.step = kTerms * kFloat, tile.rows.count = rows, tile.rows.terms = kTerms;
    tile.sums = matrix + rows * tile.rows.step;
    kernels.readerOf(Format::Plain).dot[0](tile);
  });
  return static_cast<double>(rows * kTerms * kFloat * pool.size()) / seconds;
}

}  // namespace

Limits measureLimits(Isa isa, const ThreadPool& pool) {
  const MicroKernels& kernels = productsFor(isa).floats;
  return {measureFlops(kernels, pool), measureBytes(kernels, pool)};
}

}  // namespace gk::cpu
