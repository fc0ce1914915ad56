#include "plan/plan.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "fusion/fuse.h"
#include "ir/text.h"
#include "plan/describe.h"
#include "support/error.h"

namespace gk {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using enum Step::Kind;

Plan planOf(std::string_view text, const Options& options = {}) {
  Graph graph = parseGraph(text);
  fuse(graph, options);
  graph.removeDeadNodes();
  return makePlan(std::move(graph), options);
}

std::vector<Step::Kind> kindsOf(const Plan& plan) {
  std::vector<Step::Kind> kinds;
  for (const Step& step : plan.steps) kinds.push_back(step.kind);
  return kinds;
}

std::vector<Link> linksOf(const Plan& plan, Link::Kind kind) {
  std::vector<Link> links = plan.links;
  std::erase_if(links, [&](const Link& link) { return link.kind != kind; });
  return links;
}

const Step& lastKernel(const Plan& plan) {
  return *std::find_if(plan.steps.rbegin(), plan.steps.rend(),
                       [](const Step& step) { return step.kind == Kernel; });
}

constexpr auto kShapeArithmetic = R"(
  graph(%x: f32[s0]) {
    %n: int(s0) = aten.sym_size.int(%x, 0)
    %twice: int(2 * s0) = py.mul(%n, 2)
    %y: f32[2 * s0] = aten.upsample.default(%x, [%twice])
    return %y
  })";

TEST(Packets, FoldShapeArithmeticIntoTheCallThatItFeeds) {
  const Plan plan = planOf(kShapeArithmetic);
  EXPECT_THAT(kindsOf(plan), ElementsAre(Input, Call, Return));
  EXPECT_THAT(toText(plan), HasSubstr("packet {r1: int(2*s0)}"));
}

TEST(Packets, LeaveShapeArithmeticAloneWhereTheFlagsSaySo) {
  for (const Options& options :
       {Options{.kernelPacket = false}, Options{.packetOps = {.disable = {"upsample"}}},
        Options{.packetOps = {.only = {"mm"}}}}) {
    const Plan plan = planOf(kShapeArithmetic, options);
    EXPECT_GT(std::ranges::count(kindsOf(plan), Call), 1);
    EXPECT_THAT(toText(plan), Not(HasSubstr("packet {r1: int(2*s0)}")));
  }
}

TEST(Packets, MakeATensorOfAViewOnlyForCallsAndOutputs) {
  const Plan plan = planOf(R"(
    graph(%x: f32[4, 6]) {
      %flat: f32[24] = reshape(%x)
      %y: f32[24] = exp(%flat)
      %again: f32[2, 12] = reshape(%flat)
      return %y, %again
    })");
  EXPECT_THAT(kindsOf(plan), ElementsAre(Input, Kernel, View, Return));
  EXPECT_THAT(plan.steps[2].operands, ElementsAre(0));
}

TEST(Packets, ShareOneKernelAmongEqualClusters) {
  const Plan plan = planOf(R"(
    graph(%x: f32[s0]) {
      %a: f32[s0] = exp(%x)
      %b: f32[s0] = aten.library.default(%a)
      %c: f32[s0] = exp(%b)
      return %c
    })");
  EXPECT_THAT(kindsOf(plan), ElementsAre(Input, Kernel, Call, Kernel, Return));
  EXPECT_EQ(plan.kernels.size(), 1);
}

constexpr auto kDataDependent = R"(
  graph(%x: f32[s0], %count: i64[]) {
    %a: f32[s0] = exp(%x)
    %b: f32[s0] = aten.library.default(%a)
    %kept: f32[u0] = aten.masked_select.default(%b, %b) barrier
    %c: f32[u0] = neg(%kept)
    %n: int(u1) = aten._local_scalar_dense.default(%count) barrier
    %d: i64[u1] = iota()
    %e: f32[s0] = aten.library.default(%b, %d)
    return %c, %d, %e
  })";

TEST(Links, AreAbsentFromAStaticPlan) {
  const Plan plan = planOf("graph(%x: f32[8]) { %y: f32[8] = exp(%x) return %y }");
  EXPECT_THAT(plan.links, IsEmpty());
  ASSERT_EQ(plan.segments.size(), 1);
  EXPECT_THAT(plan.segments[0].kernels, ElementsAre(0));
}

TEST(Links, OrderInferInitAndLaunchOfADynamicKernel) {
  const Plan plan = planOf("graph(%x: f32[s0]) { %y: f32[s0] = exp(%x) return %y }");
  EXPECT_THAT(toText(plan), HasSubstr("link #1.infer -> #1.init internal\n"
                                      "link #1.init -> #1.launch internal\n"
                                      "link #0.launch -> #1.infer graph-input\n"
                                      "segment 0\n  #1.infer\n  #1.init\n  #1.launch\n"));
}

TEST(Links, ComeInEveryKindAndNeverTwice) {
  const Plan plan = planOf(kDataDependent);
  using enum Link::Kind;
  for (const Link::Kind kind : {Internal, Link::Kind::Input, GraphInput, Shape, DependSync}) {
    EXPECT_THAT(linksOf(plan, kind), Not(IsEmpty())) << static_cast<int>(kind);
  }
  std::set<std::pair<Action, Action>> pairs;
  for (const Link& link : plan.links) EXPECT_TRUE(pairs.emplace(link.from, link.to).second);
}

TEST(Links, WaitForALaunchOnlyWhereASizeDependsOnData) {
  const Plan plan = planOf(kDataDependent);
  for (const Link& link : plan.links) {
    const Step& producer = plan.steps[link.from.step];
    if (link.from.phase != Phase::Launch || producer.kind == Input) continue;
    EXPECT_EQ(producer.node->call->target, link.kind == Link::Kind::Shape
                                               ? "aten.masked_select.default"
                                               : "aten._local_scalar_dense.default");
  }
}

TEST(Segments, RunInferenceAheadOfEveryLaunchThatItDoesNotNeed) {
  const Plan plan = planOf(R"(
    graph(%x: f32[s0]) {
      %kept: f32[u0] = aten.masked_select.default(%x, %x) barrier
      %a: f32[u0] = aten.library.default(%kept)
      %b: f32[s0] = aten.library.default(%x)
      return %a, %b
    })");
  ASSERT_EQ(plan.segments.size(), 2);
  EXPECT_THAT(plan.segments[0].prologue, ElementsAre(Action{3, Phase::Infer}));
  EXPECT_THAT(plan.segments[1].prologue, ElementsAre(Action{2, Phase::Infer}));
}

TEST(Segments, CheckARequirementAsSoonAsItsSymbolsAreKnown) {
  const Plan plan = planOf(R"(
    graph(%x: f32[s0], %y: f32[s1]) {
      require s0 = s1 for "early" [s0] [s1]
      require s0 = u0 for "late" [s0] [u0]
      %kept: f32[u0] = aten.masked_select.default(%x, %y) barrier
      return %kept
    })");
  ASSERT_EQ(plan.segments.size(), 2);
  EXPECT_EQ(plan.segments[0].constraints.at(0).requirement->op, "early");
  EXPECT_EQ(plan.segments[1].constraints.at(0).requirement->op, "late");
}

TEST(Segments, RefuseASizeThatNothingDefines) {
  EXPECT_THROW(planOf("graph(%x: f32[2 * s0]) { return %x }"), Unsupported);
  EXPECT_THROW(planOf("graph() { %y: i64[s0] = iota() return %y }"), Unsupported);
}

TEST(Memory, ReleasesEachValueAtItsLastUse) {
  const Plan plan = planOf(R"(
    graph(%x: f32[8], %w: f32[8]) {
      %a: f32[8] = aten.library.default(%x, %w)
      %b: f32[8] = aten.library.default(%a, %w)
      return %b
    })");
  EXPECT_THAT(plan.steps[2].releases, ElementsAre(0));
  EXPECT_THAT(plan.steps[3].releases, ElementsAre(1, 2));
}

constexpr auto kDeadOperand = R"(
  graph(%x: f32[s0, s0]) {
    %a: f32[s0, s0] = aten.library.default(%x)
    %y: f32[s0, s0] = exp(%a)
    return %y
  })";

TEST(Memory, OffersADyingOperandToTheResult) {
  const Plan plan = planOf(kDeadOperand);
  EXPECT_EQ(lastKernel(plan).results[0].donor, plan.steps[1].results[0].target);
  EXPECT_EQ(lastKernel(planOf(kDeadOperand, {.autoTensorInplace = false})).results[0].donor,
            kNoRegister);
}

TEST(Memory, KeepsOperandsThatLiveOnOrAreReadElsewhereThanWritten) {
  for (const char* rest :
       {"%y: f32[s0, s0] = exp(%a) return %y, %a", "%y: f32[s0, s0] = exp(%x) return %y",
        "%y: f64[s0, s0] = cast(%a) return %y",
        "%t: f32[s0, s0] = view(%a) dims=[1, 0] starts=[0, 0] steps=[1, 1] "
        "%y: f32[s0, s0] = exp(%t) return %y"}) {
    const Plan plan =
        planOf(str("graph(%x: f32[s0, s0]) { %a: f32[s0, s0] = aten.f.default(%x) ", rest, "}"));
    EXPECT_EQ(lastKernel(plan).results[0].donor, kNoRegister) << rest;
  }
}

TEST(Describe, FoldsViewsAndItemsIntoEdges) {
  const Plan plan = planOf(R"(
    graph(%x: f32[4, 6]) {
      %flat: f32[24] = reshape(%x)
      %pair = aten.sort.default(%flat) because "it sorts" from "a.py:1: sort"
      %values: f32[24] = item(%pair) dims=[0]
      return %values
    })");
  const Description boxes = describe(plan, [](const Step&, StepDescription&) {});
  ASSERT_EQ(boxes.size(), 3);
  EXPECT_EQ(boxes[1].reason, "it sorts");
  EXPECT_THAT(boxes[1].lines, Contains("a.py:1: sort"));
  EXPECT_THAT(boxes[1].types, ElementsAre("f32[24]"));
  EXPECT_THAT(boxes[1].inputs, ElementsAre(0));
  EXPECT_THAT(boxes[2].inputs, ElementsAre(1));
}

}  // namespace
}  // namespace gk
