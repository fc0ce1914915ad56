#include "regions/derivations.h"

#include <gtest/gtest.h>

#include "ir/text.h"
#include "support/text.h"

namespace gk {
namespace {

// A source that gets no gradient is in brackets.
std::string sourcesOf(const Derivation& derivation) {
  return join(derivation.sources, " ", [](const Derivation::Source& source) {
    return source.getsGradient ? str(source.value) : str('[', source.value, ']');
  });
}

TEST(Derivations, StopAtOtherOutputsAndFollowThem) {
  const auto derivations = findDerivations(parseGraph(R"(graph(%x, %y) {
    %a = aten.tanh.default(%x)
    %m = aten.gt.Scalar(%y, 0)
    %b = aten.mul.Tensor(%a, %m)
    return %b, %a })"))
                               .value_or(std::vector<Derivation>{});
  ASSERT_EQ(derivations.size(), 2);
  EXPECT_EQ(derivations[0].output, 1);
  EXPECT_EQ(sourcesOf(derivations[0]), "0");
  EXPECT_EQ(sourcesOf(derivations[1]), "[1] 3");
  EXPECT_EQ(derivations[1].transcription, R"(gk transcription 1
graph(%0, %1) {
  %2 = aten.gt.Scalar(%0, 0)
  %3 = aten.mul.Tensor(%1, %2)
  return %3
}
)");
}

TEST(Derivations, AreGivenUpWhereOutputsShareMuchWork) {
  const auto fanOut = [](int outputs) {
    constexpr int kShared = 50;
    std::string text = "graph(%v0) {", results;
    for (int i = 0; i < kShared; ++i) text += str(" %v", i + 1, " = aten.neg.default(%v", i, ")");
    for (int i = 0; i < outputs; ++i) {
      text += str(" %r", i, " = aten.add.Scalar(%v", kShared, ", ", i, ", 1)");
      results += str(i > 0 ? ", %r" : "%r", i);
    }
    return parseGraph(str(text, " return ", results, " }"));
  };
  EXPECT_TRUE(findDerivations(fanOut(3)));
  EXPECT_FALSE(findDerivations(fanOut(10)));
}

}  // namespace
}  // namespace gk
