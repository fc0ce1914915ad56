#include "runtime/libraries.h"

#include <ATen/Context.h>

#include "codegen/cpu/loop.h"
#include "codegen/cpu/multipliers.h"

namespace gk {

Libraries installedLibraries() {
  const bool hasOneDnn = at::hasMKLDNN() && at::globalContext().userEnabledMkldnn();
  const cpu::Multipliers multipliers = cpu::multipliersOf(cpu::hostTarget().isa);
  const at::Float32Precision precision =
      at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
  const bool narrowsFloat32 =
      (precision == at::Float32Precision::BF16 && multipliers.bfloat16) ||
      (precision == at::Float32Precision::TF32 && multipliers.tensorFloat32);
  const cpu::MicroKernels& kernels = cpu::productsFor(cpu::hostTarget().isa).floats;
  return {.hasOneDnn = hasOneDnn,
          .strengths = {.always = !multipliers.fused,
                        .bfloat16 = hasOneDnn && multipliers.bfloat16,
                        .float16 = hasOneDnn && multipliers.float16,
                        .float32 = hasOneDnn && narrowsFloat32,
                        .atInt64 = cpu::hostTarget().isa == cpu::Isa::Avx2},
          .panelBytes = int64_t{sizeof(float)} * kernels.lanes * kernels.tileVectors};
}

}  // namespace gk
