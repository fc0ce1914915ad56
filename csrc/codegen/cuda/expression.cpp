#include "codegen/cuda/expression.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>

#include "codegen/cuda/writer.h"

namespace gk::cuda {
namespace {

using Kind = Instr::Kind;

template <typename Real>
std::string shortestDigits(Real value) {
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value).ptr;
  const std::string number(digits.data(), end);
  return number.find_first_of(".e") == std::string::npos ? number + ".0" : number;
}

std::string realLiteral(double value, DType dtype) {
  const auto single = static_cast<float>(value);
  if (dtype == DType::F64) {
    return std::isfinite(value)
               ? shortestDigits(value)
               : text("gk::hardware::doubleFromBits(", std::bit_cast<uint64_t>(value), "ULL)");
  }
  return std::isfinite(single)
             ? shortestDigits(single) + "F"
             : text("gk::hardware::floatFromBits(", std::bit_cast<uint32_t>(single), "U)");
}

std::string_view messageOf(Fault fault) {
  switch (fault) {
    case Fault::Index:
    case Fault::GatherIndex:
      return "index out of bounds";
    case Fault::Target:
      return "target class out of bounds";
    case Fault::ZeroDivision:
      return "integer division by zero";
    default:
      return "value outside the domain of its operator";
  }
}

std::string substitute(std::string_view pattern, std::span<const std::string> operands) {
  std::string code;
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '{') {
      code += pattern[i];
      continue;
    }
    code += operands[pattern[i + 1] - '0'];
    i += 2;
  }
  return code;
}

bool isRounding(const Instr& instr) {
  return instr.kind == Kind::Compute && instr.op == Op::Cast && isHalf(instr.dtype);
}

// Whether a small error in an operand stays a small error in the result.
bool isContinuous(const Instr& instr) {
  constexpr std::array kSteps{Op::Floor, Op::Ceil, Op::Trunc, Op::Round, Op::Fmod};
  return instr.dtype == DType::F32 && !isStore(instr) && std::ranges::count(kSteps, instr.op) == 0;
}

bool isWidenedHalf(const std::vector<Instr>& body, ValueId id) {
  return body[id].op == Op::Cast && isHalf(body[body[id].operands[0]].dtype);
}

// The terms of a softmax's denominator over halves. The large ones are those that coarse::exp gets
// almost exactly, and at two bytes an element the exact function would halve the kernel's speed.
bool isTermOfHalfSoftmax(const std::vector<Instr>& body, ValueId id) {
  if (isOnlineSum(body[id])) return isWidenedHalf(body, body[id].operands[0]);
  if (body[id].op != Op::Exp) return false;
  const Instr& shifted = body[body[id].operands[0]];
  if (shifted.op != Op::Sub || body[shifted.operands[1]].op != Op::ReduceMax) return false;
  return isWidenedHalf(body, shifted.operands[0]) &&
         std::ranges::all_of(body, [&](const Instr& user) {
           return user.op == Op::Sum || std::ranges::count(user.operands, id) == 0;
         });
}

}  // namespace

std::string typeOf(DType dtype) {
  if (dtype == DType::Bool) return "gk::Bool";
  std::string name(nameOf(dtype));
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return "gk::" + name;
}

std::string literalOf(Scalar value, DType dtype) {
  value = convert(value, dtype);
  if (isFloat(dtype)) {
    const std::string real = realLiteral(std::get<double>(value), dtype);
    return isHalf(dtype) ? text("gk::cast<", typeOf(dtype), ">(", real, ")") : real;
  }
  const int64_t integer = std::get<int64_t>(value);
  // The lowest value is the negation of no literal.
  const bool lowest = integer == std::numeric_limits<int64_t>::min();
  return text(typeOf(dtype), "(", lowest ? text(integer + 1, " - 1") : text(integer), ")");
}

std::string expressionOf(const Instr& instr, std::span<const std::string> operands, bool coarse) {
  if (instr.op == Op::Cast) return text("gk::cast<", typeOf(instr.dtype), ">(", operands[0], ")");
  if (instr.op == Op::Check) {
    return text("gk::check(", operands[0], ", ", operands[1], ", \"", messageOf(instr.fault),
                "\")");
  }
  const OpDef& def = defOf(instr.op);
  if (!coarse) return substitute(def.cuda, operands);
  return substitute(text("gk::coarse::", def.name, def.arity == 1 ? "({0})" : "({0}, {1})"),
                    operands);
}

std::string combinationOf(const Instr& instr, const std::string& a, const std::string& b) {
  return substitute(defOf(*defOf(instr.op).combiner).cuda, std::array{a, b});
}

std::string combinerOf(const Instr& instr) {
  const std::string type = typeOf(instr.dtype);
  return text("[](", type, " a, ", type, " b) { return ", combinationOf(instr, "a", "b"), "; }");
}

std::vector<bool> coarseInstructions(const Routine& routine, bool fastMath) {
  const std::vector<Instr>& body = routine.body;
  std::vector<bool> roundedAway(body.size(), true);
  for (auto id = std::ssize(body) - 1; id >= 0; --id) {
    const bool forgiving = isRounding(body[id]) || (isContinuous(body[id]) && roundedAway[id]);
    for (ValueId operand : body[id].operands) {
      if (operand != kNoValue && !forgiving) roundedAway[operand] = false;
    }
  }
  std::vector<bool> inexact, coarse;
  for (const Instr& instr : body) {
    const bool computes = instr.kind == Kind::Compute && instr.dtype == DType::F32;
    constexpr std::array kApproximated{Op::Exp, Op::Sigmoid, Op::Tanh, Op::Erf};
    const bool approximates = (computes && std::ranges::count(kApproximated, instr.op) > 0) ||
                              (isOnlineSum(instr) && instr.dtype == DType::F32);
    const bool inherits = std::ranges::any_of(
        instr.operands, [&](ValueId operand) { return operand != kNoValue && inexact[operand]; });
    inexact.push_back(instr.dtype == DType::F32 && (approximates || inherits));
    const bool divides = computes && instr.op == Op::Div && (inherits || fastMath);
    const auto id = static_cast<ValueId>(coarse.size());
    coarse.push_back((instr.perElement || isOnlineSum(instr)) && (approximates || divides) &&
                     (roundedAway[id] || isTermOfHalfSoftmax(body, id)));
  }
  return coarse;
}

}  // namespace gk::cuda
