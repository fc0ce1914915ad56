#pragma once

#include <vector>

#include "loops/kernel.h"

namespace gk::cpu {

// One term of a *stencil*: a long chain of multiply-adds, from 0, of loaded floats.
// A loop would have too few registers for all their addresses, so a micro-kernel adds them up.
struct Tap {
  const Instr *pixel, *weight;
  // Of the terms before it.
  ValueId sumSoFar;
};

// In the order of adding. There are none unless `value` is a stencil.
std::vector<Tap> findTaps(const LoopNest& nest, ValueId value);

}  // namespace gk::cpu
