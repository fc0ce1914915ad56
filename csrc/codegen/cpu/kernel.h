#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/cpu/bound_nest.h"
#include "codegen/cpu/contraction/bound_contraction.h"
#include "codegen/cpu/target.h"
#include "codegen/cpu/threads.h"
#include "loops/kernel.h"

// The CPU back end's entry. Both classes may be used from many threads at once.
namespace gk::cpu {

// A kernel scheduled for one set of sizes.
class KernelLaunch {
 public:
  KernelLaunch(std::vector<BoundNest> nests, std::vector<BoundContraction> contractions,
               Target target, ThreadPool pool);

  int64_t workspaceBytes() const { return workspaceBytes_; }
  // Takes one address per Kernel::buffers entry, and a workspace that starts on a cache line.
  Fault run(std::span<void* const> buffers, std::byte* workspace = nullptr) const;

  std::string schedule() const;
  // The vector programs.
  std::string source() const;

 private:
  Fault runTogether(int64_t begin, int64_t end, std::span<void* const> buffers) const;
  Fault runContractions(std::span<void* const> buffers, std::byte* workspace) const;

  std::vector<BoundNest> nests_;
  std::vector<BoundContraction> contractions_;
  int64_t workspaceBytes_ = 0;
  int contractionThreads_ = 1;
  // Of the nests that share one run of the thread pool: all whose blocks are independent.
  int64_t sharedCycles_ = 0;
  Target target_;
  ThreadPool pool_;
};

class KernelCompiler {
 public:
  KernelCompiler(std::shared_ptr<const Kernel> kernel, Target target, ThreadPool pool);

  // Takes one normalized geometry per nest. Generates code only for a pattern not seen before.
  KernelLaunch init(std::vector<Geometry> geometries) const;

 private:
  std::shared_ptr<const Kernel> kernel_;
  // By nest. One that contracts has a dissection, and any other a signature.
  std::vector<std::string> signatures_;
  std::vector<std::shared_ptr<const Dissection>> dissections_;
  Target target_;
  ThreadPool pool_;
};

}  // namespace gk::cpu
