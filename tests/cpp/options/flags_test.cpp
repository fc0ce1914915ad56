#include "options/flags.h"

#include <gmock/gmock.h>

#include "aten/flag_names.h"
#include "passes/op_names.h"
#include "passes/pass.h"
#include "support/error.h"

namespace gk {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Options parse(std::string_view text) { return parseOptions(splitFlags(text), resolveOpName); }

void expectError(const char* text, const char* message) {
  EXPECT_THAT([&] { parse(text); }, ThrowsMessage<BadInput>(HasSubstr(message))) << text;
}

TEST(Flags, ParseEveryKindOfValue) {
  const Options options = parse(
      "--opt_level=1 --strict --verify=on --enable_stitch_fusion=False --precision=fast "
      "--kernel_generator=DVM --mode=reduce-overhead --disable_cluster_ops=tanh, exp");
  EXPECT_EQ(options.optLevel, 1);
  EXPECT_TRUE(options.strict && options.verify);
  EXPECT_EQ(options.stitchFusion, false);
  EXPECT_EQ(options.precision, Options::Precision::Fast);
  EXPECT_EQ(options.kernelGenerator, Options::KernelGenerator::Vm);
  EXPECT_EQ(options.mode, Options::Mode::ReduceOverhead);
  EXPECT_THAT(options.clusterOps.disable, ElementsAre("exp", "tanh"));
}

TEST(Flags, LevelsClampAndTheLaterFlagWins) {
  EXPECT_EQ(parse("--opt_level=9").optLevel, 3);
  EXPECT_EQ(parse("--opt_level=0 --opt_level=1").optLevel, 1);
}

TEST(Flags, MistakesNameTheNearestSpelling) {
  expectError("--opt_levle=1", "did you mean 'opt_level'");
  expectError("--stitch_fusion", "did you mean 'enable_stitch_fusion'");
  expectError("--disable_cluster_ops=tahn", "did you mean 'tanh'");
  expectError("--disable_cluster_ops=aten::sofmax", "did you mean 'softmax'");
  expectError("--disable_pass=fusion.stich", "did you mean 'fusion.stitch'");
  expectError("--precision=quick", "precision: expected one of eager, fast");
  expectError("--strict=maybe", "strict: expected true or false");
  expectError("--opt_level=2x", "opt_level: expected an integer");
  expectError("--composite_op_limit_size=0", "at least 1");
  expectError("opt_level=2", "write --key=value");
}

TEST(Flags, InductorsOptionsNameTheirTwins) {
  expectError("--freezing", "did you mean 'freeze_weights'");
  expectError("--max_autotune_gemm", "did you mean 'mode=max-autotune'");
  expectError("--triton.cudagraphs", "did you mean 'mode=reduce-overhead'");
  expectError("--triton.unique_kernel_names", "gk has none like it");
}

TEST(Flags, VerifyImpliesAtensRandomNumbers) {
  EXPECT_TRUE(parse("--verify --fallback_random=false").fallbackRandom);
}

TEST(Flags, TextIsCanonicalAndParsesBack) {
  EXPECT_EQ(toText(Options{}), "");
  const std::string text =
      toText(parse("--strict --disable_packet_ops=my::op,MatMul --disable_pass=cse --opt_level=2"));
  EXPECT_EQ(text, "--disable_packet_ops=mm,my::op --disable_pass=simplify.cse --strict=true");
  EXPECT_EQ(toText(parse(text)), text);
}

TEST(OpNames, AreUnderstoodAsPeopleTypeThem) {
  for (const char* typed :
       {"tanh", "aten.tanh", "aten::tanh", "torch.ops.aten.tanh", "Tanh", "torch.tanh",
        "aten.tanh.default", "tanh_", "_foreach_tanh", "torch.ops.tanh"}) {
    EXPECT_EQ(resolveOpName(typed), "tanh") << typed;
  }
  EXPECT_EQ(resolveOpName("ReduceSum"), "sum");
  EXPECT_EQ(resolveOpName("Select"), "where");
  EXPECT_EQ(resolveOpName("select"), "select");
  EXPECT_EQ(resolveOpName("LayerNorm"), flagNameOf("aten.native_layer_norm.default"));
  EXPECT_EQ(resolveOpName("Cast"), flagNameOf("aten._to_copy.default"));
  EXPECT_EQ(resolveOpName("torch.ops.my.op"), flagNameOf("my.op.default"));
}

TEST(OpFlags, OnlyOverridesAllAndDisableBeatsEnable) {
  const OpFlags both{.enable = {"sum", "exp"}, .disable = {"exp"}};
  EXPECT_TRUE(both.allows("sum", false));
  EXPECT_FALSE(both.allows("exp", true));
  const OpFlags only{.only = {"exp"}, .enable = {"sum"}, .disable = {"exp"}};
  EXPECT_TRUE(only.allows("exp", false));
  EXPECT_FALSE(only.allows("sum", true));
}

TEST(PassFlags, APassChecksOnlyTheListThatWouldChangeIt) {
  const Options options = parse("--enable_pass=stitch --disable_pass=stitch");
  EXPECT_FALSE(isPassEnabled(options, "fusion", "stitch", true));
  EXPECT_TRUE(isPassEnabled(options, "fusion", "stitch", false));
}

}  // namespace
}  // namespace gk
