#include <algorithm>
#include <cstdlib>

#include "loops/kernel.h"

namespace gk {
namespace {

// Positive if the accesses would rather have axis `a` outside axis `b`; negative if inside. Each
// votes with its bytes, and a store counts double because a scattered write also reads its line.
int64_t vote(const Kernel& kernel, const LoopNest& nest, const Geometry& geometry, int a, int b) {
  int64_t total = 0;
  for (const Instr& instr : nest.body) {
    if (instr.buffer < 0) continue;
    const auto& strides = geometry.indices[instr.index].strides;
    const int64_t strideA = std::abs(strides[a]);
    const int64_t strideB = std::abs(strides[b]);
    if (strideA == 0 || strideB == 0 || strideA == strideB) continue;
    const int weight =
        byteWidth(kernel.buffers[instr.buffer].dtype) * (instr.kind == Instr::Kind::Load ? 1 : 2);
    total += strideA > strideB ? weight : -weight;
  }
  return total;
}

// The votes are no strict weak order, which an insertion sort tolerates.
void sortByStride(const Kernel& kernel, const LoopNest& nest, const Geometry& geometry,
                  std::vector<int>& axes) {
  for (int next = 1; next < std::ssize(axes); ++next) {
    for (int moving = next, outer = next - 1; outer >= 0; --outer) {
      const int64_t verdict = vote(kernel, nest, geometry, axes[outer], axes[moving]);
      if (verdict > 0) break;
      if (verdict < 0) {
        std::swap(axes[outer], axes[moving]);
        moving = outer;
      }
    }
  }
}

bool continues(const Geometry& geometry, int outer, int inner) {
  return std::ranges::all_of(geometry.indices, [&](const Index& index) {
    return index.strides[outer] == index.strides[inner] * geometry.extent(inner);
  });
}

}  // namespace

Geometry normalize(const Kernel& kernel, const LoopNest& nest, Geometry geometry) {
  // The innermost axis of each merged run, whose strides the run takes.
  std::vector<int> sources;
  const auto mergeGroup = [&](int first, int end, bool keepsOrder, std::vector<int64_t>& extents) {
    std::vector<int> axes;
    for (int axis = first; axis < end; ++axis) {
      if (geometry.extent(axis) != 1) axes.push_back(axis);
    }
    if (!keepsOrder) sortByStride(kernel, nest, geometry, axes);
    for (const int axis : axes) {
      if (axis != axes.front() && continues(geometry, sources.back(), axis)) {
        extents.back() *= geometry.extent(axis);
        sources.back() = axis;
      } else {
        extents.push_back(geometry.extent(axis));
        sources.push_back(axis);
      }
    }
  };
  Geometry result;
  mergeGroup(0, geometry.keptRank, false, result.extents);
  result.keptRank = result.rank();
  mergeGroup(geometry.keptRank, geometry.rank(), nest.isOrdered(), result.extents);
  mergeGroup(geometry.rank(), geometry.axisCount(), false, result.terms);
  std::vector<int64_t> strides;
  for (Index& index : geometry.indices) {
    strides.clear();
    for (const int axis : sources) strides.push_back(index.strides[axis]);
    index.strides.swap(strides);
  }
  result.indices = std::move(geometry.indices);
  return result;
}

}  // namespace gk
