#include "codegen/cpu/multipliers.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace gk::cpu {

Multipliers multipliersOf([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  // PyTorch asks for AMX-FP16 before it lets oneDNN multiply in TensorFloat-32.
  constexpr unsigned kAvxVnni = 1 << 4, kAvx512Bf16 = 1 << 5, kAmxFp16 = 1 << 21;
  unsigned features = 0, unused = 0;
  if (isa == Isa::Baseline) return {};
  __get_cpuid_count(7, 1, &features, &unused, &unused, &unused);
  if (isa == Isa::Avx2) return {.fused = true, .bytes = (features & kAvxVnni) != 0};
  return {.fused = true,
          .bfloat16 = (features & kAvx512Bf16) != 0,
          .float16 = (features & kAmxFp16) != 0,
          .tensorFloat32 = (features & kAmxFp16) != 0,
          .bytes = __builtin_cpu_supports("avx512vnni") != 0};
#elif defined(__aarch64__)
  return {.fused = true, .bfloat16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0};
#else
  return {};
#endif
}

}  // namespace gk::cpu
