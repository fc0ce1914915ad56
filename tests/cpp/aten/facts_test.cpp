#include "aten/facts.h"

#include <gtest/gtest.h>

namespace gk {
namespace {

TEST(Facts, ANameCoversItsOverloadsButNoLongerName) {
  EXPECT_TRUE(isSafeToCapture("aten.sort.default"));
  EXPECT_TRUE(isSafeToCapture("aten.sort.stable"));
  EXPECT_TRUE(isSafeToCapture("aten.mm.dtype"));
  EXPECT_FALSE(isSafeToCapture("aten.linear_backward.default"));
}

TEST(Facts, AnOverloadCoversItselfAlone) {
  EXPECT_TRUE(isMatmul("aten.mm.default"));
  EXPECT_FALSE(isMatmul("aten.mm.dtype"));
  EXPECT_TRUE(hasUsefulOutOverload("aten.baddbmm.default"));
  EXPECT_FALSE(hasUsefulOutOverload("aten.linear.default"));
}

TEST(Facts, AStarCoversAnyEndingWithinItsNamespace) {
  EXPECT_TRUE(isSafeToCapture("aten.randn_like.default"));
  EXPECT_FALSE(isSafeToCapture("random_ops.draw.default"));
  EXPECT_TRUE(isCollective("c10d.allreduce_.default"));
  EXPECT_FALSE(isCollective("c10d_extras.sum.default"));
}

TEST(Facts, ACustomOperatorHasNoneOfItsNamesakes) {
  EXPECT_FALSE(isMatmul("mine.mm.default"));
  EXPECT_FALSE(isLibraryOp("mine.mm.default"));
  EXPECT_FALSE(acceptsAnyLayout("mine.convolution.default"));
}

TEST(Facts, ALibraryOpIsOneUnderEverySpelling) {
  for (const char* target : {"aten.conv2d.default", "aten.index_put_.default",
                             "aten._scaled_dot_product_efficient_attention_backward.default",
                             "aten.max_pool2d_with_indices.default"}) {
    EXPECT_TRUE(isLibraryOp(target)) << target;
  }
  EXPECT_FALSE(isLibraryOp("aten.add.Tensor"));
}

TEST(Facts, AnInPlaceOpHasATwinWithItsOverload) {
  EXPECT_EQ(outOfPlaceTwin("aten.clamp_min_.Tensor"), "aten.clamp_min.Tensor");
  EXPECT_EQ(outOfPlaceTwin("aten.copy_.default"), std::nullopt);
}

}  // namespace
}  // namespace gk
