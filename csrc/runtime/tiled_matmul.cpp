// A float32 matmul that hands tiles to oneDNN's microkernel. oneDNN's whole matmul repacks the
// weight on every call and takes over a millisecond to set up each new shape. This reads the weight
// where it lies, and needs the same few microkernels for any number of rows.
#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/native/CPUBlas.h>
#include <torch/library.h>

#include <algorithm>
#include <bit>

#include "codegen/cpu/host.h"
#include "runtime/torch_threads.h"
#include "support/lru_cache.h"

namespace gk {
namespace {

using cpu::divideUp;

constexpr int64_t kLanes = 16;
// The microkernel holds six rows of four vectors in registers.
constexpr int64_t kTileRows = 48, kTileColumns = 4 * kLanes;
// The microkernel adds this many products one after another, and their sums are added afterwards.
// One long chain would be several times less accurate than ATen.
constexpr int64_t kTileDepth = 256;
constexpr int64_t kMultiplyAddsPerCycle = 32;
// In elements. The microkernel addresses a tile by 32-bit offsets in bytes.
constexpr int64_t kReach = 1 << 28;

struct Matrix {
  Matrix transposed() const { return {data, columnStep, rowStep, batchStep}; }
  Matrix at(int64_t batch, int64_t row, int64_t column) const {
    return {data + batch * batchStep + row * rowStep + column * columnStep, rowStep, columnStep};
  }
  bool reaches(int64_t rows) const { return rows * rowStep <= kReach; }

  float* data;
  int64_t rowStep, columnStep, batchStep = 0;
};

Matrix matrixOf(const at::Tensor& x) {
  return {const_cast<float*>(x.const_data_ptr<float>()), x.dim() > 1 ? x.stride(-2) : 0,
          x.stride(-1), x.dim() > 2 ? x.stride(0) : 0};
}

void copy(const Matrix& to, const Matrix& from, int64_t rows, int64_t columns) {
  constexpr int64_t kWidth = sizeof(float);
  const auto inBytes = [](const Matrix& x) -> cpu::Strided {
    return {reinterpret_cast<char*>(x.data), x.rowStep * kWidth, x.columnStep * kWidth};
  };
  cpu::hostRoutines().copy(inBytes(to), inBytes(from), kWidth, rows, columns);
}

// result = left @ right + bias, where the rows of `left` are contiguous. The columns of `right` are
// cut evenly into panels, and a tile is some rows of `left` times one panel.
struct Product {
  void run() const {
    const int64_t cyclesPerTileVector =
        divideUp(std::min(rows, kTileRows) * kLanes * depth, kMultiplyAddsPerCycle);
    cpu::shareOut(kTorchThreads, batches * vectors() * blocks() * cyclesPerTileVector,
                  [&](int64_t begin, int64_t end) {
                    runTiles(divideUp(begin, cyclesPerTileVector),
                             divideUp(end, cyclesPerTileVector));
                    return Fault::None;
                  });
  }

  int64_t vectors() const { return divideUp(columns, kLanes); }
  int64_t blocks() const { return divideUp(rows, kTileRows); }

  // The tiles lie end to end, each as long as it has vectors. This runs those that start in a
  // range.
  void runTiles(int64_t begin, int64_t end) const {
    const cpu::Scratch scratch(cpu::Scratch::Use::Private,
                               (depth + 2 * kTileRows) * kTileColumns * int64_t{sizeof(float)});
    const int64_t panels = divideUp(columns, kTileColumns);
    const auto edge = [&](int64_t panel) { return vectors() * panel / panels; };
    for (int64_t panel = 0; edge(panel) * blocks() < end; ++panel) {
      const int64_t start = edge(panel) * blocks();
      const int64_t width = edge(panel + 1) - edge(panel);
      const auto blockAt = [&](int64_t position) {
        return std::min(divideUp(std::max<int64_t>(position - start, 0), width), blocks());
      };
      if (blockAt(begin) == blockAt(end)) continue;
      const int64_t column = edge(panel % panels) * kLanes;
      runPanel(panel / panels, column, width * kLanes, blockAt(begin) * kTileRows,
               std::min(blockAt(end) * kTileRows, rows), reinterpret_cast<float*>(scratch.data()));
    }
  }

  int64_t rowsAtOnce(int64_t width) const {
    if (!left.reaches(kTileRows)) return 1;
    // A narrow microkernel reads two dozen rows together. Whole pages apart, they overflow one L1
    // set.
    constexpr int64_t kPageFloats = 1024, kCacheWays = 8;
    return width == kLanes && left.rowStep % kPageFloats == 0 ? kCacheWays : kTileRows;
  }

  void runPanel(int64_t batch, int64_t column, int64_t paddedWidth, int64_t firstRow,
                int64_t endRow, float* scratch) const {
    const int64_t width = std::min(paddedWidth, columns - column);
    const Matrix tile{scratch, kTileColumns, 1};
    const Matrix partial = tile.at(0, kTileRows, 0);
    const bool isStaged =
        result.columnStep != 1 || result.rowStep < columns || !result.reaches(kTileRows);
    Matrix panel = right.at(batch, 0, column);
    // Rows that lie far apart compete for cache sets, which matters once they are read again.
    if (isStaged || panel.columnStep != 1 || panel.rowStep < width || !panel.reaches(kTileDepth) ||
        rows >= kTileRows) {
      const Matrix packed = tile.at(0, 2 * kTileRows, 0);
      if (isStaged && width < paddedWidth) std::fill_n(packed.data, depth * kTileColumns, 0.0F);
      copy(packed, std::exchange(panel, packed), depth, width);
    }
    for (int64_t row = firstRow, height = 0; row < endRow; row += height) {
      height = std::min(endRow - row, rowsAtOnce(paddedWidth));
      if (rowsVary && height < kTileRows) height = std::bit_floor(static_cast<uint32_t>(height));
      const Matrix target = result.at(batch, row, column);
      const Matrix sums = isStaged ? tile : target;
      if (bias.data != nullptr) copy(sums, bias.at(0, row, column), height, width);
      for (int64_t k = 0; k < depth; k += kTileDepth) {
        const Matrix& into = k == 0 ? sums : partial;
        at::native::cpublas::brgemm(
            height, isStaged ? paddedWidth : width, std::min(depth - k, kTileDepth), left.rowStep,
            panel.rowStep, into.rowStep, k == 0 && bias.data != nullptr,
            left.at(batch, row, k).data, panel.at(0, k, 0).data, into.data, /*is_vnni=*/false);
        for (int64_t i = 0; k > 0 && i < height; ++i)
          cpu::addFloats(sums.at(0, i, 0).data, partial.at(0, i, 0).data, width);
      }
      if (isStaged) copy(target, tile, height, width);
    }
  }

  Matrix left, right, result, bias;
  int64_t batches, rows, columns, depth;
  // Each height of tile needs a microkernel of its own, so then only powers of two are used.
  bool rowsVary = false;
};

using Bias = std::optional<at::Tensor>;

bool hasDenseRows(const at::Tensor& x) { return x.stride(-1) == 1 && x.stride(-2) >= x.size(-1); }

at::Tensor multiply(const at::Tensor& a, const at::Tensor& b, const Bias& bias, bool rowsVary) {
  const int64_t batches = a.dim() > 2 ? a.size(0) : 1;
  const int64_t m = a.size(-2), n = b.size(-1), k = a.size(-1);
  at::DimVector shape(a.sizes());
  shape.back() = n;
  at::Tensor product = at::detail::empty_cpu(shape, at::kFloat);
  if (product.numel() == 0) return product;
  const Matrix result = matrixOf(product), addend = bias ? matrixOf(*bias) : Matrix{};
  // The right operand is the one that is copied, so it should be the smaller.
  if (b.stride(-2) == 1 && b.stride(-1) >= k && (m < n || rowsVary || !hasDenseRows(a))) {
    Product{matrixOf(b).transposed(),
            matrixOf(a).transposed(),
            result.transposed(),
            addend.transposed(),
            batches,
            n,
            m,
            k}
        .run();
  } else {
    const at::Tensor left = hasDenseRows(a) ? a : a.clone(at::MemoryFormat::Contiguous);
    Product{matrixOf(left), matrixOf(b), result, addend, batches, m, n, k, rowsVary}.run();
  }
  return product;
}

// Generates every microkernel that this weight can need, so that no later shape waits for one.
void warmUp(const at::Tensor& b, const Bias& bias) {
  // Running larger weights several times would hold up the first call.
  constexpr int64_t kLargestWeight = 1 << 22, kMostColumns = 1 << 16;
  constexpr size_t kWeightShapesRemembered = 1024;
  static auto* const done = new LruCache<std::vector<int64_t>, bool>(kWeightShapesRemembered);
  const std::vector<int64_t> key{b.size(0), b.size(1), b.stride(0), bias.has_value()};
  if (b.numel() > kLargestWeight || b.size(1) > kMostColumns || done->find(key)) return;
  for (const int64_t rows : {15, 31, 47, 64, 95})
    multiply(b.new_zeros({rows, b.size(0)}), b, bias, true);
  done->insert(key, std::make_shared<const bool>(true));
}

at::Tensor tiledMatmul(const at::Tensor& a, const at::Tensor& b, const Bias& bias, bool rowsVary) {
  const bool areMatrices = a.dim() == 2 && b.dim() == 2;
  const bool areBatches = a.dim() == 3 && b.dim() == 3 && a.size(0) == b.size(0);
  TORCH_CHECK((areMatrices || areBatches) && a.size(-1) == b.size(-2) && a.size(-1) > 0 &&
                  (!bias || bias->sizes().equals({b.size(-1)})),
              "tiled_matmul: the shapes ", a.sizes(), " and ", b.sizes(),
              bias ? c10::str(" and the bias ", bias->sizes()) : "", " do not fit together");
  if (rowsVary && areMatrices) warmUp(b, bias);
  return multiply(a, b, bias, rowsVary);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(gk_library, library) {
  library.def("tiled_matmul(Tensor a, Tensor b, Tensor? bias, bool rows_vary) -> Tensor");
  library.impl("tiled_matmul", torch::dispatch(c10::DispatchKey::CPU, &tiledMatmul));
}

}  // namespace gk
