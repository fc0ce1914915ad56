#pragma once

#include "loops/kernel.h"

namespace gk {

// What differs between the devices that run an instruction.
struct Prices {
  // Of a load or store, or of anything else that is no arithmetic.
  int access = kCheap;
  // The lanes that take turns in a scan; 1 if each is a thread.
  int serialLanes = 1;
};

// One run of `instr`, in the plain instructions that ir/op.h's Cost counts.
int costOf(const Instr& instr, Prices prices = {});

}  // namespace gk
