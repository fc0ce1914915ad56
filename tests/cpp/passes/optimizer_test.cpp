#include "passes/optimizer.h"

#include <gmock/gmock.h>

#include "ir/text.h"
#include "support/error.h"

namespace gk {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Graph smallGraph() {
  return parseGraph(R"(graph(%x: f32[4]) {
    %dead: f32[4] = neg(%x)
    %y: f32[4] = exp(%x)
    return %y
  })");
}

// Counts its runs, and reports a change on the first `changes` of them.
Pass countingPass(std::string name, int& runs, int changes) {
  return {std::move(name), [&runs, changes](Graph&) { return runs++ < changes; }};
}

bool run(std::vector<PassManager> managers, Rounds rounds = Rounds::One, Options options = {}) {
  GraphOptimizer optimizer(std::move(options), rounds);
  for (PassManager& manager : managers) optimizer.add(std::move(manager));
  Graph graph = smallGraph();
  return optimizer.run(graph);
}

TEST(PassManager, RoundsOnceOrUntilNothingChanges) {
  int once = 0, stable = 0, idle = 0;
  EXPECT_TRUE(run({{"stage", {countingPass("pass", once, 3)}}}));
  EXPECT_TRUE(run({{"stage", {countingPass("pass", stable, 3)}, Rounds::UntilStable}}));
  EXPECT_FALSE(run({{"stage", {countingPass("pass", idle, 0)}, Rounds::UntilStable}}));
  EXPECT_EQ(std::tuple(once, stable, idle), std::tuple(1, 4, 1));
}

TEST(PassManager, NamesThePassThatNeverSettles) {
  int calm = 0, restless = 0;
  const PassManager manager{
      "stage",
      {countingPass("restless", restless, 1000), countingPass("calm", calm, 1)},
      Rounds::UntilStable};
  EXPECT_THAT([&] { run({manager}); }, ThrowsMessage<InternalError>(HasSubstr("stage.restless")));
  EXPECT_EQ(restless, kMaxRounds);
}

TEST(PassManager, NamesThePassThatBreaksTheGraph) {
  const Pass breaks{"breaks", [](Graph& graph) {
                      graph.outputs[0]->type.dtype = DType::I32;
                      return true;
                    }};
  const PassManager manager{"stage", {breaks}};
  EXPECT_THAT([&] { run({manager}); }, ThrowsMessage<InternalError>(HasSubstr("stage.breaks")));
}

TEST(PassManager, RemovesDeadNodesAfterAChange) {
  int runs = 0;
  Graph graph = smallGraph();
  Dump dump(false);
  EXPECT_EQ((PassManager{"stage", {countingPass("pass", runs, 1)}}.run(graph, {}, dump)),
            "stage.pass");
  EXPECT_EQ(graph.size(), 2);
}

TEST(PassManager, SkipsADisabledPass) {
  int runs = 0;
  EXPECT_FALSE(run({{"simplify", {countingPass("cse", runs, 1)}}}, Rounds::One,
                   {.disablePass = {"simplify.cse"}}));
  EXPECT_EQ(runs, 0);
}

TEST(GraphOptimizer, RepeatsSeveralStagesButNeverALoneOne) {
  int lone = 0, first = 0, second = 0;
  run({{"a", {countingPass("pass", lone, 3)}}}, Rounds::UntilStable);
  run({{"a", {countingPass("pass", first, 0)}}, {"b", {countingPass("pass", second, 2)}}},
      Rounds::UntilStable);
  EXPECT_EQ(std::tuple(lone, first, second), std::tuple(1, 3, 3));
}

}  // namespace
}  // namespace gk
