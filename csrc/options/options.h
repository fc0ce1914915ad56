#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace gk {

// One family of op flags, holding what flagNameOf() gives.
struct OpFlags {
  // `only` overrides all else, and `disable` wins over `enable`.
  bool allows(const std::string& op, bool byDefault) const;
  // Whether `only` or `enable` names it.
  bool asksFor(const std::string& op) const;

  std::vector<std::string> only, enable, disable;
};

struct Options {
  enum class Mode : uint8_t { Default, ReduceOverhead, MaxAutotune, MaxAutotuneNoCudaGraphs };
  enum class Precision : uint8_t { Eager, Fast };
  enum class KernelGenerator : uint8_t { Auto, Vm };
  enum class Executor : uint8_t { Program, Operators };

  // A switch that is not set follows the level.
  bool isOn(std::optional<bool> flag) const { return flag.value_or(optLevel >= 2); }

  int optLevel = 2;
  int fusionOpsLevel = 2;
  OpFlags clusterOps, expandOps, packetOps;
  std::optional<bool> stitchFusion, recomputeFusion, parallelFusion, horizontalFusion;
  std::optional<bool> dynamicShapeFusion, autoTensorInplace;
  bool kernelPacket = true;
  int compositeOpLimitSize = 200;
  std::vector<std::string> enablePass, disablePass;

  Mode mode = Mode::Default;
  Precision precision = Precision::Eager;
  KernelGenerator kernelGenerator = KernelGenerator::Auto;
  Executor executor = Executor::Program;
  bool atomicAdd = false;
  bool fallbackRandom = false;
  bool freezeWeights = false;
  bool memoryPool = true;
  bool strict = false;
  bool verify = false;
  bool dumpAsText = false;
};

// Applies enable_pass and disable_pass to the pass `stage`.`name`.
bool isPassEnabled(const Options& options, const std::string& stage, const std::string& name,
                   bool byDefault);

}  // namespace gk
