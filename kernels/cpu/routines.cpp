// Picks the routine of an instruction. GK_ROUTINES names the table that this compilation defines.
#include "kernels/cpu/routines.h"

#include "kernels/cpu/copy.h"
#include "kernels/cpu/gather.h"
#include "kernels/cpu/loops.h"
#include "kernels/cpu/scatter.h"

namespace gk::cpu {
namespace {

using vec::Instruction;
using vec::Storage;
using vec::Type;

template <typename Pick>
auto byType(Type type, Pick pick) {
  switch (type) {
    case Type::I64:
      return pick(int64_t{});
    case Type::F32:
      return pick(float{});
    case Type::F64:
      return pick(double{});
    default:
      return pick(int32_t{});
  }
}

template <typename Pick>
auto byStorage(Storage storage, Pick pick) {
  switch (storage) {
    case Storage::U8:
      return pick(uint8_t{});
    case Storage::I8:
      return pick(int8_t{});
    case Storage::U16:
      return pick(uint16_t{});
    case Storage::I16:
      return pick(int16_t{});
    case Storage::Bits32:
      return pick(int32_t{});
    default:
      return pick(int64_t{});
  }
}

template <Code code>
using Tag = std::integral_constant<Code, code>;

template <typename Pick>
auto byCombiner(const Instruction& instruction, Pick pick) {
  return byType(instruction.type, [&](auto zero) {
    switch (instruction.combiner) {
      case Code::Add:
        return pick(Tag<Code::Add>{}, zero);
      case Code::Mul:
        return pick(Tag<Code::Mul>{}, zero);
      case Code::Maximum:
        return pick(Tag<Code::Maximum>{}, zero);
      default:
        return pick(Tag<Code::Minimum>{}, zero);
    }
  });
}

template <Code code, typename T>
constexpr Routine kBinary = map<binary<code, T>, T, T>;
template <Code code, typename T>
constexpr Routine kCompare = map<compare<code, T>, T, T>;
template <Code code, typename T>
constexpr Routine kUnary = map<[](T a) { return floatUnary(code, a); }, T>;

template <typename T>
Routine findFloat(Code code) {
  switch (code) {
    case Code::Div:
      return kBinary<Code::Div, T>;
    case Code::Scale:
      return kBinary<Code::Scale, T>;
    case Code::Larger:
      return kBinary<Code::Larger, T>;
    case Code::Smaller:
      return kBinary<Code::Smaller, T>;
    case Code::Sqrt:
      return kUnary<Code::Sqrt, T>;
    case Code::Round:
      return kUnary<Code::Round, T>;
    case Code::Floor:
      return kUnary<Code::Floor, T>;
    case Code::Ceil:
      return kUnary<Code::Ceil, T>;
    case Code::Trunc:
      return kUnary<Code::Trunc, T>;
    case Code::Fma:
      return map<static_cast<T (*)(T, T, T)>(fused), T, T, T>;
    default:
      return nullptr;
  }
}

template <typename T>
T select(int32_t mask, T yes, T no) {
  return mask != 0 ? yes : no;
}

template <typename T>
Routine findBitwise(Code code) {
  switch (code) {
    case Code::And:
      return kBinary<Code::And, T>;
    case Code::Or:
      return kBinary<Code::Or, T>;
    case Code::Xor:
      return kBinary<Code::Xor, T>;
    case Code::ShiftLeft:
      return kBinary<Code::ShiftLeft, T>;
    case Code::ShiftRight:
      return kBinary<Code::ShiftRight, T>;
    case Code::ShiftRightLogical:
      return kBinary<Code::ShiftRightLogical, T>;
    case Code::Select:
      return map<select<T>, int32_t, T, T>;
    default:
      return nullptr;
  }
}

template <typename T>
Routine findArithmetic(const Instruction& instruction) {
  switch (instruction.code) {
    case Code::Add:
      return kBinary<Code::Add, T>;
    case Code::Sub:
      return kBinary<Code::Sub, T>;
    case Code::Mul:
      return kBinary<Code::Mul, T>;
    case Code::Maximum:
      return kBinary<Code::Maximum, T>;
    case Code::Minimum:
      return kBinary<Code::Minimum, T>;
    case Code::Eq:
      return kCompare<Code::Eq, T>;
    case Code::Ne:
      return kCompare<Code::Ne, T>;
    case Code::Lt:
      return kCompare<Code::Lt, T>;
    case Code::Le:
      return kCompare<Code::Le, T>;
    case Code::Call:
      return call<T>;
    case Code::Convert:
      return byType(instruction.type,
                    []<typename To>(To) -> Routine { return map<convert<To, T>, T>; });
    default:
      break;
  }
  if constexpr (!std::is_integral_v<T>) {
    if (const Routine routine = findFloat<T>(instruction.code)) return routine;
  }
  return findBitwise<std::make_signed_t<Bits<T>>>(instruction.code);
}

Routine find(const Instruction& instruction) {
  const Storage storage = instruction.storage;
  switch (instruction.code) {
    case Code::Load:
      return byStorage(storage, [&]<typename T>(T) -> Routine {
        return instruction.uniform ? loadUniform<T> : load<T>;
      });
    case Code::Gather:
      return byStorage(storage, []<typename T>(T) -> Routine { return gather<T>; });
    case Code::Store:
      return byStorage(storage, []<typename T>(T) -> Routine { return store<T>; });
    case Code::Accumulate:
      if (instruction.compensated) return accumulateCompensated;
      return byCombiner(instruction, []<Code code, typename T>(Tag<code>, T) -> Routine {
        return accumulate<code, T>;
      });
    case Code::Scan:
      return byCombiner(instruction, []<Code code, typename T>(Tag<code>, T) -> Routine {
        return scan<code, T>;
      });
    case Code::Reduce:
      if (instruction.compensated) return reduceCompensated;
      if (instruction.type != instruction.operandType) return reduce<Code::Add, double, float>;
      return byCombiner(instruction, []<Code code, typename T>(Tag<code>, T) -> Routine {
        return reduce<code, T, T>;
      });
    case Code::Column:
      return column;
    case Code::Prefetch:
      return byStorage(storage, []<typename T>(T) -> Routine { return prefetch<T>; });
    case Code::Require:
      return require;
    case Code::FromHalf:
      return map<fromHalf, uint32_t>;
    case Code::ToHalf:
      return map<toHalf, float>;
    default:
      return byType(instruction.operandType,
                    [&]<typename T>(T) { return findArithmetic<T>(instruction); });
  }
}

Routine findFinish(const Instruction& reduce) {
  if (reduce.compensated) return finishCompensated;
  return byCombiner(
      reduce, []<Code code, typename T>(Tag<code>, T) -> Routine { return finishReduce<code, T>; });
}

Scatterer findScatter(const Instruction& access) {
  if (access.code == Code::Store) {
    return byStorage(access.storage, []<typename T>(T) -> Scatterer {
      using Unsigned = std::make_unsigned_t<T>;
      return scatter<Unsigned, replace<Unsigned>>;
    });
  }
  return byCombiner(access, []<Code code, typename T>(Tag<code>, T) -> Scatterer {
    return scatter<T, combineOne<code, T>>;
  });
}

}  // namespace

const Routines GK_ROUTINES{kLanes, find, findFinish, fill, copy, gatherTile, findScatter};

}  // namespace gk::cpu
