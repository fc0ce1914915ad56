#include "runtime/libraries.h"

#include <ATen/Context.h>

#include "codegen/cpu/loop.h"
#include "codegen/cpu/multipliers.h"
#include "driver/devices.h"

namespace gk {

Libraries installedLibraries() {
  const bool hasOneDnn = at::hasMKLDNN() && at::globalContext().userEnabledMkldnn();
  cpu::Multipliers multipliers = cpu::multipliersOf(cpu::hostTarget().isa);
  bool isEmulating = false;
#ifdef GK_WITH_CUDA
  isEmulating = cuda::isEmulating();
#endif
  // The emulator gives CPU tensors to the CUDA back end, which has no contractions or scatters.
  if (isEmulating) multipliers = {};
  const at::Float32Precision precision =
      at::globalContext().float32Precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL);
  const bool narrowsFloat32 =
      (precision == at::Float32Precision::BF16 && multipliers.bfloat16) ||
      (precision == at::Float32Precision::TF32 && multipliers.tensorFloat32);
  const cpu::MicroKernels& kernels = cpu::productsFor(cpu::hostTarget().isa).floats;
  return {.hasOneDnn = hasOneDnn,
          .strengths = {.always = !multipliers.fused,
                        .halves = hasOneDnn && multipliers.bfloat16,
                        .float32 = hasOneDnn && narrowsFloat32,
                        .atScatters = isEmulating,
                        .atInt64 = cpu::hostTarget().isa == cpu::Isa::Avx2},
          .panelBytes = int64_t{sizeof(float)} * kernels.lanes * kernels.tileVectors};
}

}  // namespace gk
