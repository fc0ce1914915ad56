#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "ir/fold.h"
#include "loops/kernel.h"

// The meaning of a Kernel, one scalar at a time, for tests to compare back ends with.
namespace gk::testing {

inline double halfValue(uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double special = fraction != 0 ? NAN : INFINITY;
  const double finite =
      std::ldexp(fraction + (exponent != 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  return std::copysign(exponent == 31 ? special : finite, bits >> 15 != 0 ? -1 : 1);
}

// `value` is one that f16 holds exactly.
inline uint16_t halfBits(double value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7e00 : 0x7c00);
  const int exponent = std::max(std::ilogb(value), -14);
  return sign |
         (((exponent + 14) << 10) + static_cast<int>(std::ldexp(std::fabs(value), 10 - exponent)));
}

inline Scalar readElement(const void* buffer, DType dtype, int64_t index) {
  const auto at = [&](auto tag) { return static_cast<const decltype(tag)*>(buffer)[index]; };
  switch (dtype) {
    case DType::Bool:
      return int64_t{at(uint8_t{}) != 0};
    case DType::U8:
      return int64_t{at(uint8_t{})};
    case DType::I8:
      return int64_t{at(int8_t{})};
    case DType::I16:
      return int64_t{at(int16_t{})};
    case DType::I32:
      return int64_t{at(int32_t{})};
    case DType::I64:
      return at(int64_t{});
    case DType::F16:
      return halfValue(at(uint16_t{}));
    case DType::BF16:
      return double{std::bit_cast<float>(uint32_t{at(uint16_t{})} << 16)};
    case DType::F32:
      return double{at(float{})};
    default:
      return at(double{});
  }
}

// Converts `value` to `dtype` first.
inline void writeElement(void* buffer, DType dtype, int64_t index, Scalar value) {
  const auto put = [&](auto element) { static_cast<decltype(element)*>(buffer)[index] = element; };
  value = convert(value, dtype);
  const int64_t integer = isFloat(dtype) ? 0 : std::get<int64_t>(value);
  const double real = isFloat(dtype) ? std::get<double>(value) : 0;
  switch (dtype) {
    case DType::I16:
      return put(static_cast<int16_t>(integer));
    case DType::I32:
      return put(static_cast<int32_t>(integer));
    case DType::I64:
      return put(integer);
    case DType::F16:
      return put(halfBits(real));
    case DType::BF16:
      return put(static_cast<uint16_t>(std::bit_cast<uint32_t>(static_cast<float>(real)) >> 16));
    case DType::F32:
      return put(static_cast<float>(real));
    case DType::F64:
      return put(real);
    default:
      return put(static_cast<uint8_t>(integer));
  }
}

// The top 24 bits of SplitMix64's output number `counter`.
inline double uniformValue(uint64_t seed, uint64_t counter) {
  uint64_t z = seed + counter * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return static_cast<double>(z >> 40) * 0x1p-24;
}

// Float reductions and scans accumulate in f64, so compare those with a tolerance.
class ReferenceNest {
 public:
  ReferenceNest(const Kernel& kernel, const LoopNest& nest, const Geometry& geometry,
                std::span<void* const> buffers)
      : kernel_(kernel),
        body_(nest.body),
        geometry_(geometry),
        buffers_(buffers),
        length_(geometry.rowLength()),
        values_(body_.size()) {}

  Fault run() {
    for (row_ = 0; row_ < geometry_.rows(); ++row_) {
      for (size_t id = 0; id < body_.size(); ++id) evaluate(body_[id], values_[id]);
    }
    row_ = 0;
    for (size_t id = 0; id < body_.size(); ++id) {
      if (body_[id].kind != Kind::StoreSum) continue;
      for (size_t e = 0; e < values_[id].size(); ++e)
        store(body_[id], static_cast<int64_t>(e), values_[id][e]);
    }
    return fault_;
  }

 private:
  using Kind = Instr::Kind;

  static DType accumulatorOf(DType dtype) { return isFloat(dtype) ? DType::F64 : dtype; }

  void evaluate(const Instr& instr, std::vector<Scalar>& values) {
    if (instr.kind == Kind::StoreSum) {
      const DType dtype = isFloat(body_[instr.operands[0]].dtype) ? DType::F64 : DType::I64;
      values.resize(length_, identityOf(Op::Sum, dtype));
      for (int64_t e = 0; e < length_; ++e)
        values[e] = fold(Op::Add, dtype, std::array{values[e], operand(instr, 0, e)}).value();
      return;
    }
    values.clear();
    if (instr.kind == Kind::Reduce || instr.kind == Kind::Scan) return accumulate(instr, values);
    for (int64_t e = 0; e < (instr.perElement ? length_ : 1); ++e) {
      if (instr.kind == Kind::Store) {
        store(instr, e, operand(instr, 0, e));
      } else if (instr.kind == Kind::Scatter) {
        scatter(instr, e);
      } else {
        values.push_back(element(instr, e));
      }
    }
  }

  void accumulate(const Instr& instr, std::vector<Scalar>& values) const {
    Scalar total = identityOf(instr.op, instr.dtype);
    for (int64_t e = 0; e < length_; ++e) {
      total = fold(defOf(instr.op).combiner.value(), accumulatorOf(instr.dtype),
                   std::array{total, operand(instr, 0, e)})
                  .value();
      if (instr.kind == Kind::Scan) values.push_back(convert(total, instr.dtype));
    }
    if (instr.kind == Kind::Reduce) values.push_back(convert(total, instr.dtype));
  }

  Scalar element(const Instr& instr, int64_t e) {
    switch (instr.kind) {
      case Kind::Constant:
        return convert(instr.value, instr.dtype);
      case Kind::Index:
        return indexAt(instr, e);
      case Kind::BelowZero:
        return int64_t{indexAt(instr, e) < 0};
      case Kind::Load:
        if (instr.operands[1] != kNoValue && integer(instr, 1, e) == 0)
          return convert(int64_t{0}, instr.dtype);
        return readElement(
            buffers_[instr.buffer], kernel_.buffers[instr.buffer].dtype,
            indexAt(instr, e) + (instr.operands[0] != kNoValue ? integer(instr, 0, e) : 0));
      default:
        return compute(instr, e);
    }
  }

  Scalar compute(const Instr& instr, int64_t e) {
    switch (instr.op) {
      case Op::Cast:
        return convert(operand(instr, 0, e), instr.dtype);
      case Op::Where:
        return operand(instr, integer(instr, 0, e) != 0 ? 1 : 2, e);
      case Op::Uniform:
        return uniformValue(integer(instr, 0, e), integer(instr, 1, e));
      case Op::Check:
        if (integer(instr, 1, e) != 0) return operand(instr, 0, e);
        fault_ = instr.fault;
        return convert(int64_t{0}, instr.dtype);
      default:
        break;
    }
    std::array<Scalar, 3> operands;
    const int arity = defOf(instr.op).arity;
    for (int i = 0; i < arity; ++i) operands[i] = operand(instr, i, e);
    return fold(instr.op, instr.dtype, std::span(operands).first(arity)).value();
  }

  void store(const Instr& instr, int64_t e, Scalar value) const {
    writeElement(buffers_[instr.buffer], kernel_.buffers[instr.buffer].dtype, indexAt(instr, e),
                 value);
  }

  void scatter(const Instr& instr, int64_t e) const {
    void* buffer = buffers_[instr.buffer];
    const int64_t at = indexAt(instr, e) + integer(instr, 1, e);
    const std::array both{operand(instr, 0, e), readElement(buffer, instr.dtype, at)};
    const auto combiner = defOf(instr.op).combiner;
    writeElement(buffer, instr.dtype, at,
                 combiner ? fold(*combiner, instr.dtype, both).value() : both[0]);
  }

  Scalar operand(const Instr& instr, int position, int64_t e) const {
    const std::vector<Scalar>& values = values_[instr.operands[position]];
    return values[values.size() == 1 ? 0 : e];
  }

  int64_t integer(const Instr& instr, int position, int64_t e) const {
    return std::get<int64_t>(operand(instr, position, e));
  }

  int64_t indexAt(const Instr& instr, int64_t e) const {
    const Index& index = geometry_.indices[instr.index];
    int64_t value = index.offset;
    int64_t row = row_;
    for (int axis = geometry_.rank() - 1; axis >= 0; --axis) {
      int64_t& rest = axis < geometry_.keptRank ? row : e;
      if (rest == 0) continue;
      value += rest % geometry_.extents[axis] * index.strides[axis];
      rest /= geometry_.extents[axis];
    }
    return value;
  }

  const Kernel& kernel_;
  const std::vector<Instr>& body_;
  const Geometry& geometry_;
  std::span<void* const> buffers_;
  int64_t length_;
  // Of the current row: one value, or one per element.
  std::vector<std::vector<Scalar>> values_;
  int64_t row_ = 0;
  Fault fault_ = Fault::None;
};

// Takes one geometry per nest, normalized or not.
inline Fault runReference(const Kernel& kernel, const std::vector<Geometry>& geometries,
                          std::span<void* const> buffers) {
  Fault fault = Fault::None;
  for (size_t i = 0; i < kernel.nests.size(); ++i) {
    const Fault raised = ReferenceNest(kernel, kernel.nests[i], geometries[i], buffers).run();
    if (raised != Fault::None) fault = raised;
  }
  return fault;
}

}  // namespace gk::testing
