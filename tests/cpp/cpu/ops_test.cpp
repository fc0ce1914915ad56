#include <gtest/gtest.h>

#include <cmath>

#include "cpu/sketch.h"
#include "support/reference.h"
#include "support/text.h"

namespace gk::testing {
namespace {

constexpr std::array kDTypes{DType::Bool, DType::U8,  DType::I8,   DType::I16, DType::I32,
                             DType::I64,  DType::F16, DType::BF16, DType::F32, DType::F64};

std::vector<Scalar> awkwardValues(DType dtype) {
  std::vector<Scalar> values;
  if (isFloat(dtype)) {
    for (const double x : {0.0,
                           0.3,
                           0.5,
                           1.0,
                           1.5,
                           2.0,
                           2.5,
                           3.0,
                           77.7,
                           255.9,
                           300.0,
                           65519.0,
                           65520.0,
                           3e9,
                           1e19,
                           1e-7,
                           1e-30,
                           3e38,
                           double{INFINITY},
                           double{NAN}}) {
      values.insert(values.end(), {x, -x});
    }
    values.pop_back();
    return values;
  }
  for (const int64_t x : Numbers{0, 1, 2, 3, 7, 31, 32, 63, 64, 127, 200, 32767, 16777217,
                                 INT32_MAX, int64_t{1} << 31, (int64_t{1} << 53) + 1, INT64_MAX}) {
    values.insert(values.end(), {x, ~x});
  }
  values.emplace_back(int64_t{5});
  return values;
}

// Every combination of awkward operands. The last runs along the columns, and past a whole vector.
void checkOp(Op op, DType dtype) {
  SCOPED_TRACE(str(op, " of ", dtype));
  const OpDef& def = defOf(op);
  const std::vector<Scalar> values = awkwardValues(dtype);
  const int64_t count = std::ssize(values);
  for (const bool broadcast : {false, true}) {
    Sketch sketch(Numbers(def.arity, count), def.arity);
    std::array operands{kNoValue, kNoValue, kNoValue};
    for (int i = 0; i < def.arity; ++i) {
      const int64_t period = broadcast ? 1 : sketch.dense()[i];
      operands[i] = sketch.load(op == Op::Where && i == 0 ? DType::Bool : dtype,
                                broadcast ? sketch.dense({i}) : sketch.dense(),
                                [&](int64_t at) { return values[at / period % count]; });
    }
    sketch.store(sketch.compute(op, operands[0], operands[1], operands[2]), sketch.dense());
    // The reference rounds twice where it works in f64 for an f32.
    const bool exact = def.cost < kTranscendental && op != Op::Rsqrt && op != Op::Fma;
    sketch.expectRight(exact ? 0 : (dtype == DType::F32 ? 0x1p-21 : 0x1p-50));
  }
}

TEST(Ops, FollowTheirDefinitionsInEveryComputeType) {
  for (const Op op : allOps()) {
    const OpDef& def = defOf(op);
    if (def.kind != OpKind::Pointwise || (def.real == nullptr && def.integer == nullptr)) continue;
    for (const DType dtype : {DType::Bool, DType::I32, DType::I64, DType::F32, DType::F64}) {
      const Domain domain = isFloat(dtype) ? kFloats : (isInteger(dtype) ? kIntegers : kBools);
      if ((def.domain & domain) != 0) checkOp(op, dtype);
    }
  }
}

// Of either sign and of any length.
Sketch::Fill anyIntegers(uint64_t seed) {
  return [seed](int64_t i) {
    const auto bits = [&](int word) {
      return static_cast<uint64_t>(uniformValue(seed + word, i) * 0x1p24);
    };
    return static_cast<int64_t>(bits(0) << 40 ^ bits(1) << 20 ^ bits(2)) >> bits(3) % 64;
  };
}

TEST(Ops, DivideIntegersOfAnyLength) {
  Sketch sketch({1 << 15}, 1);
  const ValueId a = sketch.load(DType::I64, {1}, anyIntegers(0));
  const ValueId narrow = sketch.cast(sketch.cast(a, DType::I32), DType::I64);
  std::vector<ValueId> divisors{sketch.load(DType::I64, {1}, anyIntegers(8))}, results;
  for (const int64_t constant : Numbers{1, 3, 37, 1 << 30, (1 << 30) - 1, (1 << 30) + 1, -1, -7})
    divisors.push_back(sketch.constant(constant, DType::I64));
  for (const ValueId b : divisors) {
    const ValueId multiple = sketch.compute(Op::Sub, a, sketch.compute(Op::Fmod, a, b));
    for (const ValueId dividend : {a, narrow, multiple}) {
      for (const Op op : {Op::TruncDiv, Op::Fmod})
        results.push_back(sketch.compute(op, dividend, b));
    }
  }
  for (const ValueId result : results) sketch.store(result, {1});
  sketch.expectRight();
}

TEST(Casts, RoundAnInt64Once) {
  Sketch sketch({1 << 12}, 1);
  const ValueId x = sketch.load(DType::I64, {1}, [](int64_t i) {
    const int64_t tie = ((int64_t{1} << 24) + 1 + (i & 2)) << (i / 12 % 39);
    return (i % 2 == 0 ? tie : -tie) + i % 3 - 1;
  });
  const std::array results{sketch.cast(x, DType::F32), sketch.cast(x, DType::F64)};
  for (const ValueId result : results) sketch.store(result, {1});
  sketch.expectRight();
}

TEST(Ops, UniformIsSplitMix) { checkOp(Op::Uniform, DType::I64); }

TEST(Casts, MatchTheScalarConversionBetweenAllDTypes) {
  for (const DType from : kDTypes) {
    const std::vector<Scalar> values = awkwardValues(from);
    Sketch sketch({3 * std::ssize(values)}, 1);
    const ValueId x = sketch.load(from, {1}, [&](int64_t i) { return values[i % values.size()]; });
    std::vector<ValueId> results;
    for (const DType to : kDTypes) {
      results.push_back(sketch.cast(x, to));
      // A store would hide a value that was not wrapped or rounded in its register.
      results.push_back(sketch.cast(results.back(), DType::F64));
    }
    for (const ValueId result : results) sketch.store(result, {1});
    sketch.expectRight();
  }
}

// Each half value, and the floats at and on either side of the tie above it.
TEST(Casts, RoundEveryHalfValueAndTie) {
  for (const DType dtype : {DType::F16, DType::BF16}) {
    const auto valueOf = [&](int64_t bits) {
      return std::get<double>(readElement(&bits, dtype, 0));
    };
    Sketch sketch({4 << 16}, 1);
    const ValueId half = sketch.load(dtype, {1}, [&](int64_t i) { return valueOf(i / 4); });
    const ValueId single = sketch.load(DType::F32, {1}, [&](int64_t i) -> Scalar {
      const auto tie = static_cast<float>((valueOf(i / 4) + valueOf(i / 4 + 1)) / 2);
      const std::array<double, 4> choices{valueOf(i / 4), tie, std::nextafter(tie, 0.0F),
                                          std::nextafter(tie, 2 * tie)};
      return choices[i % 4];
    });
    const ValueId widened = sketch.cast(half, DType::F32);
    sketch.store(sketch.cast(single, dtype), {1});
    sketch.store(widened, {1});
    sketch.expectRight();
  }
}

TEST(Registers, SpillWhenManyValuesAndMasksAreLive) {
  for (const DType dtype : {DType::F32, DType::I64}) {
    Sketch sketch({3, 150}, 2);
    std::vector<ValueId> values;
    std::vector<ValueId> masks;
    for (int i = 0; i < 40; ++i) {
      values.push_back(
          sketch.load(dtype, i % 5 == 0 ? Numbers{1, 0} : sketch.dense(), wholeNumbers(9, i)));
      masks.push_back(sketch.compute(Op::Lt, values[i], values[i / 2]));
    }
    ValueId sum = values[0];
    for (int i = 0; i < 80; ++i) {
      const ValueId next = sketch.compute(i % 8 == 0 ? Op::Fmod : Op::Add, sum, values[i * 7 % 40]);
      sum = sketch.compute(Op::Where, masks[i % 40], next,
                           sketch.compute(Op::Sub, sum, sketch.constant(int64_t{i}, dtype)));
    }
    sketch.store(sum, sketch.dense());
    sketch.expectRight();
  }
}

}  // namespace
}  // namespace gk::testing
