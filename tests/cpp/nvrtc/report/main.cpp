// Compiles the transcription on standard input for an H100, at its symbols' hints, with no GPU.
//
//   cuda_report FOLDER [ARCHITECTURE...]
//
// Prints a line for each library call and each launch. FOLDER gets the launches' sources and, for
// each architecture, their binaries and what ptxas said of them.

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <span>

#include "codegen/cuda/planner.h"
#include "driver/compiler.h"
#include "fusion/fuse.h"
#include "ir/text.h"
#include "passes/library/library.h"
#include "passes/pipeline.h"
#include "plan/plan.h"
#include "support/text.h"

namespace gk {
namespace {

namespace fs = std::filesystem;

Plan planOf(const std::string& transcription) {
  const Options options;
  Preparation preparation;
  Graph graph = parseGraph(transcription);
  makeOptimizer(options, {makeLibraryStage(options, {}, preparation)}).run(graph);
  fuse(graph, options);
  return makePlan(std::move(graph), options);
}

cuda::LaunchPlan launchesOf(const std::shared_ptr<const Kernel>& kernel) {
  std::vector<Geometry> geometries;
  for (const LoopNest& nest : kernel->nests)
    geometries.push_back(normalize(*kernel, nest, nest.geometry.map(std::mem_fn(&Size::hint))));
  return cuda::Planner(kernel, {}, {}).plan(geometries);
}

// Returns the name that its files start with.
std::string compile(const std::string& source, const fs::path& folder,
                    std::span<char*> architectures) {
  static const cuda::Compiler nvrtc(cuda::Library({GK_NVRTC_LIBRARY}));
  std::string stem = str(std::hex, std::hash<std::string>()(source));
  static std::set<std::string> done;
  if (!done.insert(stem).second) return stem;
  std::ofstream(folder / (stem + ".cu")) << source;
  for (const char* architecture : architectures) {
    std::vector<std::string> options = nvrtc.optionsFor(std::stoi(architecture), false);
    options.emplace_back("--ptxas-options=--verbose");
    const auto [image, log] = nvrtc.compile(source, options);
    std::ofstream(folder / str(stem, ".sm_", architecture, ".cubin")) << image;
    std::ofstream(folder / str(stem, ".sm_", architecture, ".log")) << log;
  }
  return stem;
}

void report(const Plan& plan, const fs::path& folder, std::span<char*> architectures) {
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::Call) std::cout << "call\t" << step.node->call->target << '\n';
    if (step.kind != Step::Kind::Kernel) continue;
    const cuda::LaunchPlan launches = launchesOf(plan.kernels[step.kernel].kernel);
    for (const cuda::GridLaunch& launch : launches.launches) {
      std::cout << "launch\t" << launch.name << '\t' << launches.description << '\t'
                << launch.blocks << '\t' << compile(launch.source, folder, architectures) << '\n';
    }
  }
}

}  // namespace
}  // namespace gk

int main(int count, char** words) {
  const std::span arguments(words, count);
  // Where there is a driver, NVRTC caches its results, and a hit has no log.
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  try {
    if (count < 2) throw std::invalid_argument("usage: cuda_report FOLDER [ARCHITECTURE...]");
    gk::report(gk::planOf(gk::str(std::cin.rdbuf())), arguments[1], arguments.subspan(2));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
