#include "codegen/cpu/target.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

#include "codegen/cpu/jit/jit.h"
#include "codegen/cpu/loop.h"
#include "codegen/cpu/multipliers.h"
#include "codegen/cpu/vm.h"

#ifdef GK_JIT
#include <xbyak/xbyak.h>
#endif

namespace gk::cpu {
namespace {

// As under SELinux, or systemd's MemoryDenyWriteExecute.
bool refusesExecutableMemory() {
  void* page = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (page == MAP_FAILED) return false;
  const bool refuses = mprotect(page, 1, PROT_READ | PROT_EXEC) != 0 && errno != ENOMEM;
  munmap(page, 1);
  return refuses;
}

// A process may also give up the right later.
std::atomic<bool> isJitRefused = refusesExecutableMemory();

}  // namespace

std::vector<Isa> supportedIsas() {
  std::vector<Isa> isas{Isa::Baseline};
#ifdef GK_X86
  // Every processor with these also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2"))
    return isas;
  isas.push_back(Isa::Avx2);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl"))
    isas.push_back(Isa::Avx512);
#endif
  return isas;
}

bool hasJit([[maybe_unused]] Isa isa) {
#ifdef GK_JIT
  return isa != Isa::Baseline;
#else
  return false;
#endif
}

int64_t secondCacheBytes() {
  // The C library gives 0 where it cannot tell, and the whole of a cache that cores share.
  constexpr int64_t kLeast = 256 << 10, kMost = 1 << 20;
  static const int64_t bytes = std::clamp<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), kLeast, kMost);
  return bytes;
}

Target hostTarget() {
  Isa isa = supportedIsas().back();
  const char* setting = std::getenv("ATEN_CPU_CAPABILITY");
  const std::string_view limit = setting != nullptr ? setting : "";
  if (limit == "default") isa = Isa::Baseline;
  if (limit == "avx2") isa = std::min(isa, Isa::Avx2);
  return {isa, hasJit(isa) && !isJitRefused};
}

std::string_view nameOf(Isa isa) {
  constexpr std::string_view kNames[] = {"baseline", "AVX2", "AVX-512"};
  return kNames[static_cast<int>(isa)];
}

const Routines& routinesFor([[maybe_unused]] Isa isa) {
#ifdef GK_X86
  if (isa == Isa::Avx512) return kAvx512Routines;
  if (isa == Isa::Avx2) return kAvx2Routines;
#endif
  return kBaselineRoutines;
}

const Products& productsFor([[maybe_unused]] Isa isa) {
#ifdef GK_X86
  const auto withVnni = [](Products products, Isa set, const MicroKernels& bytes) {
    if (multipliersOf(set).bytes) products.bytes = bytes;
    return products;
  };
  static const Products avx512 = withVnni(kAvx512Products, Isa::Avx512, kAvx512VnniProducts);
  static const Products avx2 = withVnni(kAvx2Products, Isa::Avx2, kAvx2VnniProducts);
  if (isa != Isa::Baseline) return isa == Isa::Avx512 ? avx512 : avx2;
#endif
  return kBaselineProducts;
}

std::vector<std::unique_ptr<Loop>> makeLoops(std::span<const vec::Program* const> programs,
                                             Target target) {
#ifdef GK_JIT
  try {
    if (target.jit && !isJitRefused) return jit::compile(programs, target.isa);
  } catch (const Xbyak::Error& error) {
    if (error != Xbyak::ERR_CANT_ALLOC && error != Xbyak::ERR_CANT_PROTECT) throw;
    if (!refusesExecutableMemory()) throw std::bad_alloc();
    isJitRefused = true;
  }
#endif
  std::vector<std::unique_ptr<Loop>> loops;
  for (const vec::Program* program : programs)
    loops.push_back(interpret(*program, routinesFor(target.isa)));
  return loops;
}

}  // namespace gk::cpu
