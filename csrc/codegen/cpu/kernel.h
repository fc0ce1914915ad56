#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "codegen/cpu/bound_nest.h"
#include "codegen/cpu/target.h"
#include "codegen/cpu/threads.h"
#include "loops/kernel.h"

// The CPU back end's entry. Both classes may be used from many threads at once.
namespace gk::cpu {

// A kernel scheduled for one set of sizes.
class KernelLaunch {
 public:
  KernelLaunch(std::vector<BoundNest> nests, Target target, ThreadPool pool);

  // Takes one address per Kernel::buffers entry.
  Fault run(std::span<void* const> buffers) const;

  std::string schedule() const;
  // The vector programs.
  std::string source() const;

 private:
  Fault runTogether(int64_t begin, int64_t end, std::span<void* const> buffers) const;

  std::vector<BoundNest> nests_;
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
  std::vector<std::string> signatures_;
  Target target_;
  ThreadPool pool_;
};

}  // namespace gk::cpu
