#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace gk::cpu {

enum class Isa : uint8_t { Baseline, Avx2, Avx512 };

// What runs a kernel. For one instruction set, the JIT and the VM give the same bits.
struct Target {
  Isa isa = Isa::Baseline;
  bool jit = false;
};

// Those that this processor runs, the best last.
std::vector<Isa> supportedIsas();
// Whether this build can generate machine code for `isa`.
bool hasJit(Isa isa);
// The best target that goes no further than ATen does: ATEN_CPU_CAPABILITY limits both. It is the
// VM where the system refuses to make memory executable.
Target hostTarget();
// The size of one core's second-level cache.
int64_t secondCacheBytes();

std::string_view nameOf(Isa isa);

}  // namespace gk::cpu
