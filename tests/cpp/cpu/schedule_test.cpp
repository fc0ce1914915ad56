#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cmath>
#include <thread>

#include "cpu/sketch.h"
#include "support/reference.h"

namespace gk::testing {
namespace {

using Kind = Instr::Kind;
using ::testing::HasSubstr;
using ::testing::Not;

std::string scheduleOf(const Sketch& sketch, int threads = 1) {
  return sketch.init(allTargets().back(), threads).schedule();
}
std::string sourceOf(const Sketch& sketch) { return sketch.init(allTargets().back()).source(); }

Sketch softmax(int64_t rows, int64_t length, const std::vector<int>& order = {0, 1},
               bool inPlace = false) {
  Sketch sketch({rows, length}, 1);
  const ValueId x = sketch.load(DType::F32, sketch.dense(order), fractions());
  const ValueId e =
      sketch.compute(Op::Exp, sketch.compute(Op::Sub, x, sketch.combine(Op::ReduceMax, x)));
  const ValueId y = sketch.compute(Op::Div, e, sketch.combine(Op::Sum, e));
  inPlace ? sketch.overwrite(x, y) : static_cast<void>(sketch.store(y, sketch.dense(order)));
  return sketch;
}

TEST(Schedules, PutTheLanesAlongTheContiguousAxis) {
  EXPECT_THAT(scheduleOf(softmax(300, 200)), HasSubstr("inner"));
  EXPECT_THAT(scheduleOf(softmax(300, 200, {1, 0})), HasSubstr("outer"));
  EXPECT_THAT(scheduleOf(softmax(3000, 2)), HasSubstr("outer"));
}

TEST(Schedules, SplitRowsOnlyWhereThreadsWouldIdle) {
  EXPECT_THAT(scheduleOf(softmax(1, 200'000), 4), HasSubstr("split"));
  EXPECT_THAT(scheduleOf(softmax(1, 200'000), 1), Not(HasSubstr("split")));
  EXPECT_THAT(scheduleOf(softmax(4, 70'000), 4), Not(HasSubstr("split")));
}

TEST(Schedules, KeepCostlyValuesWhileTheRowIsInCache) {
  EXPECT_THAT(sourceOf(softmax(8, 1000)), HasSubstr("kept value 0"));
  EXPECT_THAT(sourceOf(softmax(8, 1000)), Not(HasSubstr("kept value 1")));
  EXPECT_THAT(sourceOf(softmax(1, 1'000'000)), Not(HasSubstr("kept value")));
}

TEST(Schedules, HoistCostlyValuesThatAllRowsShare) {
  for (const Op op : {Op::Sqrt, Op::Neg}) {
    Sketch sketch({700, 100}, 2);
    const ValueId channel = sketch.compute(op, sketch.load(DType::F32, {0, 1}, fractions()));
    sketch.store(
        sketch.compute(Op::Mul, sketch.load(DType::F32, sketch.dense(), fractions()), channel),
        sketch.dense());
    EXPECT_THAT(scheduleOf(sketch), HasSubstr(op == Op::Sqrt ? "outer" : "pointwise"));
    sketch.expectRight();
  }
}

Sketch weightedSum(const Numbers& extents, const Numbers& weightStrides, int taps, double start = 0,
                   bool rounds = false) {
  Sketch sketch(extents, 2);
  const auto fill = [&](int seed) { return rounds ? fractions(seed) : wholeNumbers(9, seed); };
  ValueId sum = sketch.constant(start, DType::F32);
  for (int tap = 0; tap < taps; ++tap) {
    const ValueId pixel = sketch.load(DType::F32, sketch.dense(), fill(tap));
    const ValueId weight = sketch.load(DType::F32, weightStrides, fill(taps + tap));
    sum = sketch.compute(Op::Fma, pixel, weight, sum);
  }
  sketch.store(sum, sketch.dense());
  return sketch;
}

TEST(Stencils, TakeTilesOfAnyShapeWithWeightsThatLieAnyWay) {
  for (const int64_t columns : {2, 5, 9, 16, 31, 75}) {
    for (const int64_t rows : {1, 2, 7, 23}) {
      for (const Numbers& weights : {Numbers{0, 1}, {0, 0}, {1, 0}, {columns, 1}})
        weightedSum({rows, columns}, weights, 5).expectRight();
    }
  }
}

TEST(Stencils, GiveTheSameBitsOnAnyNumberOfThreads) {
  const Sketch sketch = weightedSum({7, 3001}, {0, 1}, 25, 0, true);
  for (const cpu::Target target : allTargets()) {
    for (const int threads : {2, 7})
      sketch.expectSame(sketch.run(target, threads), sketch.run(target));
  }
}

TEST(Stencils, AreLongSumsFromZero) {
  EXPECT_THAT(sourceOf(weightedSum({9, 40}, {0, 1}, 9)), HasSubstr("9 taps"));
  EXPECT_THAT(sourceOf(weightedSum({9, 40}, {0, 1}, 3)), Not(HasSubstr("stencil")));
  EXPECT_THAT(sourceOf(weightedSum({9, 40}, {0, 1}, 9, 1)), Not(HasSubstr("stencil")));
}

TEST(Schedules, TransposeEveryWidthInBothDirections) {
  for (const DType dtype : {DType::I8, DType::I16, DType::F32, DType::F64}) {
    Sketch sketch({150, 77}, 2);
    const ValueId straight = sketch.load(dtype, sketch.dense(), wholeNumbers(99));
    const ValueId turned = sketch.load(dtype, sketch.dense({1, 0}), wholeNumbers(99));
    sketch.store(turned, sketch.dense());
    sketch.store(straight, sketch.dense({1, 0}));
    sketch.expectRight();
  }
}

TEST(Reductions, GiveTheSameBitsOnAnyNumberOfThreads) {
  for (const Sketch& sketch : {softmax(1, 300'001), softmax(3, 70'000), softmax(500, 197),
                               softmax(100, 3000, {1, 0}), softmax(1000, 100, {1, 0}),
                               softmax(3, 70'000, {0, 1}, true), softmax(50, 300, {0, 1}, true)}) {
    sketch.expectRight(1e-6);
    const cpu::Target target = allTargets().back();
    for (const int threads : {2, 7, 64})
      sketch.expectSame(sketch.run(target, threads), sketch.run(target));
  }
}

TEST(Reductions, SumAcrossRowsAlikeOnAnyNumberOfThreads) {
  for (const Numbers& extents : {Numbers{700, 130}, Numbers{2, 90'000}, Numbers{40'000, 3}}) {
    Sketch sketch(extents, 1);
    const ValueId x = sketch.compute(Op::Abs, sketch.load(DType::F64, sketch.dense(), fractions()));
    sketch.store(sketch.compute(Op::Div, x, sketch.combine(Op::Sum, x)), {0, 1}, Kind::StoreSum);
    sketch.expectRight(1e-13);
  }
}

// Summed one after another in f32, these would be off by one part in a hundred.
TEST(Reductions, SumMillionsOfFloatsToTheLastBit) {
  for (const int64_t rows : {1, 16}) {
    Sketch sketch({rows, 2'000'000 / rows}, 1);
    const ValueId x = sketch.load(DType::F32, sketch.dense({1, 0}), [](int64_t i) {
      return 0.1 + 1e-4 * static_cast<double>(i % 7);
    });
    sketch.store(sketch.combine(Op::Sum, x), {1, 0});
    sketch.expectRight(0x1.01p-23);
  }
}

// Equal terms all round the same way, and small ones vanish beside a large one.
TEST(Reductions, SumDoublesWithoutDrift) {
  constexpr int64_t kTerms = 1 << 17;
  const std::vector<std::pair<Sketch::Fill, double>> cases{
      {[](int64_t) { return 0.1; }, 0.1 * kTerms},
      {[](int64_t i) { return i == 0 ? 0x1p56 : 1.0; }, 0x1p56 + kTerms},
      {[](int64_t i) { return i == 0 ? HUGE_VAL : 1.0; }, HUGE_VAL}};
  for (const auto& [fill, sum] : cases) {
    for (const int64_t sums : {1, 3, 11}) {
      for (const std::vector<int>& order : {std::vector{0, 1}, std::vector{1, 0}}) {
        Sketch reduced({sums, kTerms}, 1);
        reduced.store(
            reduced.combine(Op::Sum, reduced.load(DType::F64, reduced.dense(order), fill)), {1, 0});
        Sketch stored({kTerms, sums}, 1);
        stored.store(stored.load(DType::F64, stored.dense(order), fill), {0, 1}, Kind::StoreSum);
        for (const Sketch* sketch : {&reduced, &stored}) {
          for (const cpu::Target target : allTargets()) {
            const Memory result = sketch->run(target);
            EXPECT_DOUBLE_EQ(*reinterpret_cast<const double*>(result.back().data()), sum);
            sketch->expectSame(sketch->run(target, 7), result);
          }
        }
      }
    }
  }
}

TEST(Reductions, PropagateANanFromAnyPosition) {
  Sketch sketch({151, 150}, 1);
  const ValueId x = sketch.load(DType::F32, sketch.dense(), [](int64_t i) {
    return i % 151 == 0 ? NAN : 1 - 2.0 * (i % 5 == 0);
  });
  for (const Op op : {Op::ReduceMax, Op::ReduceMin, Op::Sum, Op::Product})
    sketch.store(sketch.combine(op, x), {1, 0});
  sketch.store(sketch.combine(Op::ScanMax, x), sketch.dense());
  sketch.store(sketch.combine(Op::ScanProduct, x), sketch.dense());
  sketch.expectRight();
}

TEST(Stores, WaitForEveryLoadOfTheirMemory) {
  Sketch sketch({1000}, 1);
  const ValueId a = sketch.load(DType::F32, {1}, fractions(1));
  const ValueId b = sketch.load(DType::F32, {1}, fractions(2));
  sketch.overwrite(a, b);
  sketch.overwrite(b, a);
  sketch.expectRight();
}

// Rows of an odd length start at every alignment, and only aligned vectors can be streamed.
TEST(Stores, BypassTheCachesForLargeResultsOfEveryWidth) {
  Sketch sketch({800, 1001}, 2);
  const ValueId x =
      sketch.compute(Op::Add, sketch.load(DType::F32, sketch.dense(), wholeNumbers(50)),
                     sketch.load(DType::F32, {0, 1}, wholeNumbers(50, 2)));
  sketch.store(x, sketch.dense());
  for (const DType dtype : {DType::I8, DType::I16, DType::F16, DType::I64, DType::F64})
    sketch.store(sketch.cast(x, dtype), sketch.dense());
  EXPECT_THAT(sourceOf(sketch), HasSubstr(".streaming"));
  EXPECT_THAT(sourceOf(softmax(8, 1000)), Not(HasSubstr(".streaming")));
  sketch.expectRight();
}

TEST(Faults, ComeFromAnyThreadButNeverFromUnusedLanes) {
  constexpr int64_t kLength = 500'001;
  for (const int64_t bad : Numbers{0, kLength / 2, kLength - 1, kLength}) {
    Sketch sketch({kLength}, 1);
    const ValueId holds =
        sketch.load(DType::Bool, {1}, [&](int64_t i) { return int64_t{i != bad}; });
    sketch.store(sketch.check(sketch.constant(1.0, DType::F32), holds, Fault::Target), {1});
    const Memory expected = sketch.reference();
    for (const cpu::Target target : allTargets()) {
      sketch.expectSame(sketch.run(target, 3, bad < kLength ? Fault::Target : Fault::None),
                        expected);
    }
  }
}

// Untouched pages all share one page of zeros, so this needs next to no memory.
TEST(Sizes, ReachPastTwoToTheThirtyFirst) {
  constexpr int64_t kLength = (int64_t{1} << 31) + 1000;
  Sketch sketch({1}, 0);
  const ValueId x = sketch.cast(sketch.load(DType::U8, {1}, wholeNumbers(0)), DType::I64);
  sketch.store(
      sketch.combine(Op::Sum, sketch.compute(Op::Mul, x, sketch.index(Kind::Index, {0, {1}}))),
      {0});
  sketch.geometry.extents = {kLength};

  void* bytes = mmap(nullptr, kLength, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(bytes, MAP_FAILED);
  madvise(bytes, kLength, MADV_HUGEPAGE);
  static_cast<uint8_t*>(bytes)[kLength - 1] = 1;
  int64_t position = 0;
  sketch.init(allTargets().back(), 2).run(std::array<void*, 2>{bytes, &position});
  munmap(bytes, kLength);
  EXPECT_EQ(position, kLength - 1);
}

TEST(Launches, RunSeveralNestsFromSeveralThreads) {
  Sketch sketch = softmax(90, 1000);
  std::vector<Geometry> geometries;
  const LoopNest first = sketch.nest();
  sketch.kernel.nests.clear();
  int64_t offset = 0;
  for (const Numbers& extents : {Numbers{30, 1000}, {0, 1000}, {1, 3}, {5, 0}, {59, 1000}}) {
    sketch.kernel.nests.push_back(first);
    geometries.push_back({extents, 1, std::vector<Index>(2, {offset, {1000, 1}})});
    offset += extents[0] * extents[1];
  }
  Memory expected = sketch.memory;
  runReference(sketch.kernel, geometries, addressesOf(expected));
  const cpu::KernelCompiler compiler(std::make_shared<Kernel>(sketch.kernel), allTargets().back(),
                                     poolOf(3));
  std::vector<Memory> results(4, sketch.memory);
  {
    std::vector<std::jthread> callers;
    for (Memory& result : results)
      callers.emplace_back([&] { compiler.init(geometries).run(addressesOf(result)); });
  }
  for (const Memory& result : results) sketch.expectSame(result, expected, 1e-6);
}

std::shared_ptr<const cpu::NestCode> codeOf(const Sketch& sketch) {
  const cpu::Schedule schedule =
      cpu::chooseSchedule(sketch.kernel, sketch.nest(), sketch.geometry, 8, 1);
  return cpu::codeFor(sketch.kernel, sketch.nest(), cpu::signatureOf(sketch.kernel, sketch.nest()),
                      schedule.pattern, {});
}

TEST(CodeCache, ServesNewSizesButNotNewLayouts) {
  EXPECT_EQ(codeOf(softmax(30, 100)), codeOf(softmax(7, 4099)));
  EXPECT_NE(codeOf(softmax(30, 100)), codeOf(softmax(30, 100, {1, 0})));
}

TEST(CodeCache, ForgetsTheLeastRecentlyUsed) {
  const auto filling = [](size_t value) {
    Sketch sketch({4}, 1);
    sketch.store(sketch.constant(static_cast<int64_t>(value), DType::I32), {1});
    return sketch;
  };
  const std::weak_ptr<const cpu::NestCode> used = codeOf(filling(0));
  const std::weak_ptr<const cpu::NestCode> idle = codeOf(filling(1));
  for (size_t value = 2; value <= cpu::kCodeCacheCapacity; ++value) {
    codeOf(filling(0));
    codeOf(filling(value));
  }
  EXPECT_FALSE(used.expired());
  EXPECT_TRUE(idle.expired());
}

}  // namespace
}  // namespace gk::testing
