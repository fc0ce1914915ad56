#include <gmock/gmock.h>

#include "ir/text.h"
#include "options/flags.h"
#include "passes/op_names.h"
#include "passes/pipeline.h"
#include "support/text.h"

namespace gk {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

Graph lower(std::string_view text, std::string_view flags = "",
            const LibraryStrengths& libraries = {}) {
  Graph graph = parseGraph(text);
  makeOptimizer(parseOptions(splitFlags(flags), resolveOpName), {}, {}, libraries).run(graph);
  return graph;
}

// "target: reason" for each call that stayed.
std::vector<std::string> fallbacks(const Graph& graph) {
  std::vector<std::string> found;
  for (const Node* node : graph.nodesOf(Op::Call)) {
    found.push_back(node->call->target + ": " + node->call->reason);
  }
  return found;
}

std::string outputTypes(const Graph& graph) {
  return join(graph.outputs, " ", [](const Node* output) { return str(output->type); });
}

constexpr auto kMixed = R"(graph(%x: f32[s0, 8]) {
  %a: f32[s0, 8] = aten.tanh.default(%x)
  %b: f32[s0, 8] = aten.gelu.default(%a, "none")
  %c: f32[s0] = aten.sum.dim_IntList(%b, [1], false, none)
  return %c
})";

TEST(Expand, ObeysTheOpFlags) {
  const auto under = [](const char* flags) { return fallbacks(lower(kMixed, flags)); };
  EXPECT_THAT(under(""), IsEmpty());
  EXPECT_THAT(under("--fusion_ops_level=0"),
              ElementsAre("aten.sum.dim_IntList: it needs fusion_ops_level=1"));
  EXPECT_THAT(under("--fusion_ops_level=0 --enable_cluster_ops=ReduceSum"), IsEmpty());
  EXPECT_THAT(under("--enable_cluster_ops=tanh --disable_cluster_ops=tanh"),
              ElementsAre("aten.tanh.default: disable_cluster_ops names it"));
  EXPECT_THAT(under("--enable_cluster_ops_only=tanh,sum --disable_cluster_ops=tanh"),
              ElementsAre("aten.gelu.default: enable_cluster_ops_only does not name it"));
  EXPECT_THAT(under("--enable_expand_ops_only=softmax"),
              ElementsAre("aten.gelu.default: enable_expand_ops_only does not name it"));
  EXPECT_THAT(under("--disable_expand_ops=tanh"),
              ElementsAre("aten.tanh.default: disable_expand_ops names it"));
  EXPECT_EQ(under("--opt_level=0").size(), 3);
  EXPECT_EQ(under("--enable_dynamic_shape_fusion=off").size(), 3);
}

TEST(Expand, InfersTypesAndStridesWhereNoneAreGiven) {
  const Graph graph = lower(R"(symbol s0 min=2
  graph(%x: f16[s0, s1, 8], %i: i32[4, 6]{1, 4}, %w: f16[8]) {
    %n = aten.layer_norm.default(%x, [8], %w, none, 1e-05, true)
    %rows = aten.size.int(%n, 0)
    %flat = aten.reshape.default(%n, [%rows, -1])
    %p = aten.softmax.int(%flat, -1, 6)
    %same = aten.dropout.default(%p, 0.1, false) ordered
    %scaled = aten.mul.Scalar(%i, 2.5)
    %pieces = aten.chunk.default(%scaled, 2, 1) aliases
    %right = item(%pieces) dims=[1]
    %dense = aten.contiguous.default(%right, 0) aliases
    return %same, %scaled, %dense
  })");
  EXPECT_THAT(fallbacks(graph), IsEmpty());
  EXPECT_EQ(outputTypes(graph), "f32[s0, 8*s1] f32[4, 6]{1, 4} f32[4, 3]");
}

TEST(Expand, LeavesWhatEagerRejectsAndRollsBack) {
  for (const char* call : {
           "aten.sub.Tensor(%b, %b, 1)",
           "aten.add.Tensor(%i, %i, 0.5)",
           "aten.add.Tensor(%h, %e, 1)",
           "aten.masked_fill.Scalar(%h, %b, -1e9)",
           "aten.pow.Tensor_Scalar(%i, -1)",
           "aten.sum.dim_IntList(%h, [0, -1], false, none)",
           "aten.amax.default(%e, [0], false)",
           "aten.select.int(%h, 0, 4)",
           "aten.index_select.default(%e, 0, %i)",
           "aten._softmax.default(%i, 0, false)",
           "aten.transpose.int(%h, 0, 1)",
       }) {
    const Graph graph = lower(str(
        "graph(%b: bool[4], %i: i64[4], %h: f16[4], %e: f16[0]) {\n%y = ", call, "\nreturn %y}"));
    EXPECT_EQ(graph.size(), 5) << call;
    EXPECT_EQ(fallbacks(graph).size(), 1) << call;
  }
}

TEST(Expand, FallsBackWherePyTorchGivesAnotherType) {
  EXPECT_THAT(fallbacks(lower(R"(graph(%x: f32[4]) {
                %y: f64[4] = aten.neg.default(%x)
                return %y
              })")),
              ElementsAre(HasSubstr("gk infers f32[4] where PyTorch has f64[4]")));
}

TEST(Expand, ChecksSizesThatItCannotProveEqual) {
  const Graph graph = lower(R"(graph(%x: f32[s0], %y: f32[s1]) {
    %z = aten.add.Tensor(%x, %y, 1)
    return %z
  })");
  ASSERT_EQ(graph.requirements.size(), 1);
  EXPECT_EQ(graph.requirements[0].op, "aten.add.Tensor");
}

TEST(Expand, LeavesAnUnguardedIndexIntoADataDependentSize) {
  EXPECT_THAT(fallbacks(lower(R"(graph(%x: bool[4]) {
                %found: i64[u0, 1] = aten.nonzero.default(%x) barrier
                %first: i64[1] = aten.select.int(%found, 0, 0) aliases
                return %first
              })")),
              ElementsAre(HasSubstr("nonzero"), HasSubstr("select.int: its sizes may be out")));
}

TEST(Expand, AssignsOnlyWhereTheInputIsNotReadAgain) {
  const auto returning = [](const char* last) {
    return lower(str(R"(graph(%x: f32[4]) {
      %y: f32[4] = aten.exp.default(%x)
      %c: f32[4] = aten.copy_.default(%x, %y, false) barrier aliases
      %z: f32[4] = aten.neg.default()",
                     last, ")\nreturn %c, %z}"));
  };
  const Graph trailing = returning("%y");
  EXPECT_EQ(trailing.nodesOf(Op::Assign).size(), 1);
  EXPECT_EQ(trailing.outputs[0], trailing.inputs()[0]);
  EXPECT_THAT(fallbacks(returning("%x")), ElementsAre(HasSubstr("read again")));
}

TEST(Expand, LeavesALibraryOnlyTheHalvesThatItMultipliesFaster) {
  const auto product = [](const char* dtype, const char* rows, const LibraryStrengths& libraries) {
    const std::string type = str(dtype, "[", rows, ", 64]");
    const std::string text = str("graph(%x: ", type, ", %w: ", dtype, "[64, 64]) { %y: ", type,
                                 " = aten.mm.default(%x, %w) return %y }");
    return fallbacks(lower(text, "", libraries));
  };
  const auto left = ElementsAre(HasSubstr("multiplies halves"));
  EXPECT_THAT(product("bf16", "100", {}), IsEmpty());
  EXPECT_THAT(product("bf16", "5", {.bfloat16 = true}), left);
  EXPECT_THAT(product("bf16", "s0", {.bfloat16 = true}), left);
  EXPECT_THAT(product("bf16", "4", {.bfloat16 = true}), IsEmpty());
  EXPECT_THAT(product("f16", "100", {.bfloat16 = true}), IsEmpty());
  EXPECT_THAT(product("f16", "100", {.float16 = true}), left);
}

TEST(Expand, DrawsEverySeedInOneCall) {
  constexpr auto kTwoDraws = R"(graph(%x: f32[4]) {
    %a: f32[4] = aten.rand_like.default(%x, none, none, none, none, none) ordered
    %b: f32[4] = aten.rand_like.default(%x, none, none, none, none, none) ordered
    return %a, %b
  })";
  const Graph graph = lower(kTwoDraws);
  EXPECT_THAT(fallbacks(graph), ElementsAre(HasSubstr("aten.randint")));
  EXPECT_EQ(graph.nodesOf(Op::Uniform).size(), 2);
  EXPECT_EQ(fallbacks(lower(kTwoDraws, "--fallback_random")).size(), 2);
}

TEST(Expand, RoundsAHalfOpsNumberAsItsDeviceDoes) {
  const auto constantOf = [](const char* device, const char* call) {
    const Graph graph = lower(str("graph(%x: bf16[4]", device, ") {\n%y = ", call, "\nreturn %y}"));
    return std::get<double>(graph.nodesOf(Op::Constant).at(0)->value);
  };
  EXPECT_EQ(constantOf("", "aten.add.Tensor(%x, 0.1, 1)"), 0.10009765625);
  EXPECT_EQ(constantOf("", "aten.mul.Tensor(%x, 0.1)"), 0.1F);
  EXPECT_EQ(constantOf("@cuda:0", "aten.add.Tensor(%x, 0.1, 1)"), 0.1F);
}

TEST(Expand, TakesACpuScalarBesideCudaTensorsButNoOtherMix) {
  const Graph graph = lower(R"(graph(%x: f16[4]@cuda:0, %scalar: f64[], %vector: f16[4]) {
    %a = aten.mul.Tensor(%scalar, %x)
    %b = aten.mul.Tensor(%vector, %x)
    return %a, %b
  })");
  EXPECT_EQ(str(graph.outputs[0]->type), "f16[4]@cuda:0");
  EXPECT_THAT(fallbacks(graph), ElementsAre(HasSubstr("several devices")));
}

}  // namespace
}  // namespace gk
