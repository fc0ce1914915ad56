#pragma once

#include <span>

#include "ir/graph.h"
#include "symbolic/host_program.h"

namespace gk {

// Eager lays a result out by comparing its operands' sizes and strides. A program with symbols has
// made those choices once, for the hints, so it serves only calls in which every such comparison
// comes out the same: `x[:, 2::4]` is column-major for a narrow x, and row-major for a wide one.
class LayoutGuards {
 public:
  // For a program without symbols.
  LayoutGuards() = default;
  // `extents` spell a signature's extents in the symbols of `expanded`.
  LayoutGuards(const Graph& expanded, const Sizes& extents);

  bool hold(std::span<const int64_t> extents) const;

 private:
  struct Guard {
    HostProgram::Slot difference;
    int sign;
  };

  void guardLayout(const Sizes& shape, const Sizes& strides);
  void guardOrder(const Size& a, const Size& b);
  void guardEquality(const Size& a, const Size& b);
  void guardSign(const Size& difference);

  HostProgram program_;
  // The position of each extent that is a symbol, and its slot.
  std::vector<std::pair<size_t, HostProgram::Slot>> symbols_;
  std::vector<Guard> guards_;
};

}  // namespace gk
