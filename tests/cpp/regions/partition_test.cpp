#include "regions/partition.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "ir/text.h"
#include "regions/format.h"
#include "support/text.h"

namespace gk {
namespace {

// Names that start with n are integers, and those that start with t are tuples.
ValueKind valueKindOf(const Node* node) {
  if (node->name.starts_with('n')) return ValueKind::Integer;
  return node->name.starts_with('t') ? ValueKind::Other : ValueKind::Tensor;
}

struct Cut {
  explicit Cut(const std::string& text, Scope scope = {}, const Options& options = {})
      : graph(parseGraph(text)) {
    std::vector<ValueKind> kinds;
    std::ranges::transform(graph.nodes(), std::back_inserter(kinds), valueKindOf);
    result = partition(graph, kinds, scope, options);
  }

  std::string names(const std::vector<int>& ids) const {
    return join(ids, " ", [&](int id) { return graph.nodes()[id]->name; });
  }

  // The new graph, with each region as (inputs | members | outputs).
  std::string order() const {
    return join(result.order, " ", [&](size_t entry) {
      if (entry < graph.size()) return graph.nodes()[entry]->name;
      const Outline& region = result.regions[entry - graph.size()];
      return str('(', names(region.inputs()), " | ", names(region.members), " | ",
                 names(region.outputs), ')');
    });
  }

  Graph graph;
  Partition result;
};

TEST(Partition, FusesAChainAndSaysWhatItHolds) {
  const Cut cut(R"(graph(%x, %y) {
    %a = aten.add.Tensor(%x, %y, 1)
    %b = aten.gelu.default(%a, "none") from "model.py:3"
    return %b })");
  EXPECT_EQ(cut.order(), "x y (x y | a b | b)");
  EXPECT_EQ(cut.result.regions[0].name, "fused_add_gelu");
  EXPECT_EQ(cut.result.regions[0].transcription, R"(gk transcription 1
graph(%0, %1) {
  %2 = aten.add.Tensor(%0, %1, 1)
  %3 = aten.gelu.default(%2, "none")
  return %3
}
)");
}

constexpr auto kResidual = R"(graph(%x, %w) {
  %a = aten.relu.default(%x)
  %m = aten.mm.default(%a, %w)
  %b = aten.add.Tensor(%a, %m, 1)
  return %b })";

TEST(Partition, DoesNotWrapAroundACallThatStaysOutside) {
  EXPECT_EQ(Cut(kResidual).order(), "x w (x | a | a) m (a m | b | b)");
}

TEST(Partition, TakesInMatmulsWhereAsked) {
  EXPECT_EQ(Cut(kResidual, {.takesMatmuls = true}).order(), "x w (x w | a m b | b)");
}

TEST(Partition, ObeysTheOpFlags) {
  const Options options{.clusterOps = {.disable = {"relu"}}};
  EXPECT_EQ(Cut(kResidual, {}, options).order(), "x w a m (a m | b | b)");
}

TEST(Partition, MovesNothingAcrossAMutation) {
  const Cut cut(R"(graph(%x) {
    %a = aten.sin.default(%x)
    %w = aten.add_.Tensor(%x, 1, 1) barrier aliases
    %b = aten.mul.Tensor(%a, %x)
    return %b })");
  EXPECT_EQ(cut.order(), "x (x | a | a) w (a x | b | b)");
}

TEST(Partition, KnowsThatBatchNormWritesItsStatistics) {
  const auto order = [](const char* training) {
    return Cut(str("graph(%x, %m, %v) { %a = aten.batch_norm.default(%x, none, none, %m, %v, ",
                   training, ", 0.1, 1e-5, true) %b = aten.mul.Tensor(%a, %m) return %b }"))
        .order();
  };
  EXPECT_EQ(order("true"), "x m v a (a m | b | b)");
  EXPECT_EQ(order("false"), "x m v (x m v | a b | b)");
}

TEST(Partition, AbsorbsAWriteOnlyIfNothingCanSeeIt) {
  const auto order = [](const char* outputs) {
    return Cut(str("graph(%x) { %a = aten.neg.default(%x)",
                   " %b = aten.relu_.default(%a) barrier aliases return ", outputs, " }"))
        .order();
  };
  EXPECT_EQ(order("%b"), "x (x | a b | b)");
  EXPECT_EQ(order("%a, %b"), "x (x | a | a) b");
}

TEST(Partition, ReturnsAConversionOnlyIfNothingElseReadsItsOperand) {
  const auto order = [](const char* outputs) {
    return Cut(str("graph(%x, %n) { %a = aten.neg.default(%x)",
                   " %b = aten.to.dtype(%a, %n, false, false, none) aliases return ", outputs,
                   " }"))
        .order();
  };
  EXPECT_EQ(order("%b"), "x n (x n | a b | b)");
  EXPECT_EQ(order("%a, %b"), "x n (x | a | a) b");
}

TEST(Partition, CopiesViewsInAndReturnsNone) {
  constexpr auto text = R"(graph(%x) {
    %v = aten.t.default(%x) aliases
    %a = aten.exp.default(%v)
    %n = aten.size.int(%a, 0)
    %u = aten.view.default(%a, [%n, -1]) aliases
    %d = aten.dropout.default(%u, 0.5, false)
    %b = aten.neg.default(%d)
    return %b, %d })";
  EXPECT_EQ(Cut(text, {.mayNeedGradients = false}).order(), "x (x | v a n u d b | a b) n u d");
  // The caller could ask for the gradient of b by d.
  EXPECT_EQ(Cut(text).order(), "x (x | v a | a) n u d (d | b | b)");
}

TEST(Partition, LeavesRandomOpsAndChangingPositionsOutside) {
  const Cut cut(R"(graph(%x, %n) {
    %s = aten.select.int(%x, 0, %n) aliases
    %d = aten.dropout.default(%s, 0.5, true)
    %a = aten.mul.Tensor(%d, %n)
    return %a })");
  EXPECT_EQ(cut.order(), "x n s d (d n | a | a)");
}

TEST(Partition, ReturnsTheItemsOfATuple) {
  const Cut cut(R"(graph(%x) {
    %t = aten.max.dim(%x, 0, false)
    %a = item(%t) dims=[0]
    %i = item(%t) dims=[1]
    return %i })");
  EXPECT_EQ(cut.order(), "x (x | t a i | i)");
}

TEST(Partition, KeepsEveryRegionWithinTheFormatsLimits) {
  std::string text = "graph(%v0) {";
  constexpr int kCalls = 70000;
  for (int i = 0; i < kCalls; ++i) text += str(" %v", i + 1, " = aten.neg.default(%v", i, ")");
  const Cut cut(str(text, " return %v", kCalls, " }"));
  EXPECT_GT(cut.result.regions.size(), 1);
  for (const Outline& region : cut.result.regions) {
    EXPECT_NO_THROW(readTranscription(region.transcription));
  }
}

std::string randomGraph(std::mt19937& random) {
  std::string text = "graph(%v0) {";
  constexpr int kCalls = 30;
  for (int i = 1; i <= kCalls; ++i) {
    const auto any = [&] { return str("%v", i - 1 - random() % std::min(i, 5)); };
    const std::string a = any(), b = any();
    const std::string calls[] = {str("aten.mul.Tensor(", a, ", ", b, ")"),
                                 str("aten.mul.Tensor(", b, ", ", a, ")"),
                                 str("aten.mm.default(", a, ", ", b, ")"),
                                 str("aten.expand_as.default(", a, ", ", b, ") aliases"),
                                 str("aten.relu_.default(", a, ") barrier aliases")};
    text += str(" %v", i, " = ", calls[random() % (i % 4 == 0 ? 5 : 4)]);
  }
  return str(text, " return %v", kCalls, ", %v", 1 + random() % kCalls, " }");
}

TEST(Partition, OrdersRandomGraphsValidly) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const std::string text = randomGraph(random);
    SCOPED_TRACE(text);
    const Cut cut(text);
    std::set<int> made;
    for (const size_t entry : cut.result.order) {
      if (entry >= cut.graph.size()) {
        const Outline& region = cut.result.regions[entry - cut.graph.size()];
        for (const int id : region.inputs()) ASSERT_TRUE(made.contains(id));
        made.insert(region.outputs.begin(), region.outputs.end());
        continue;
      }
      const Node& node = *cut.graph.nodes()[entry];
      for (const Node* input : node.inputs) ASSERT_TRUE(made.contains(input->id));
      if (node.effect() == Effect::Barrier) {
        ASSERT_LT(*made.rbegin(), node.id);
      }
      made.insert(node.id);
    }
    for (const Node* output : cut.graph.outputs) ASSERT_TRUE(made.contains(output->id));
  }
}

}  // namespace
}  // namespace gk
