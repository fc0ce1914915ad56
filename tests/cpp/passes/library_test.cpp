#include <gmock/gmock.h>

#include "ir/text.h"
#include "passes/library/routing.h"

namespace gk {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;

// The calls of a linear layer and a GELU, once routed.
std::vector<std::string> routed(const std::string& rows, const Libraries& libraries,
                                const std::string& dtype = "f32", const std::string& device = "cpu",
                                const Options& options = {}) {
  const auto type = [&](const std::string& shape) { return dtype + shape + "@" + device; };
  const std::string result = type("[" + rows + ", 512]");
  Graph graph =
      parseGraph("symbol n min=2 graph(%x: " + result + ", %w: " + type("[512, 512]{1, 512}") +
                 ", %b: " + type("[512]") + ") { %y: " + result +
                 " = aten.addmm.default(%b, %x, %w, 1, 1) %z: " + result +
                 " = aten.gelu.default(%y, \"tanh\") return %z }");
  routeToLibraries(graph, options, libraries);
  graph.removeDeadNodes();
  std::vector<std::string> targets;
  for (const Node* call : graph.nodesOf(Op::Call)) {
    if (!call->call->aliases) targets.push_back(call->call->target);
  }
  return targets;
}

const auto kUnchanged = ElementsAre("aten.addmm.default", "aten.gelu.default");

TEST(Routing, LeavesMatmulsOnTheCpuToTheExpander) {
  EXPECT_THAT(routed("512", {.hasOneDnn = true}), kUnchanged);
}

TEST(Routing, FoldsOnCudaOnlyWhereNoRoundingIsLost) {
  const auto folded = ElementsAre("aten._addmm_activation.default");
  EXPECT_THAT(routed("n", {}, "f32", "cuda"), folded);
  EXPECT_THAT(routed("n", {}, "bf16", "cuda"), kUnchanged);
  EXPECT_THAT(routed("n", {}, "bf16", "cuda", {.precision = Options::Precision::Fast}), folded);
}

}  // namespace
}  // namespace gk
