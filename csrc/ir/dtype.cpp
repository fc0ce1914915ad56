#include "ir/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <ostream>

namespace gk {
namespace {

struct Traits {
  std::string_view name;
  int bytes;
  int atenCode;
  // Bits of magnitude that it holds exactly.
  int precision;
};

constexpr auto kTraits = std::to_array<Traits>({
    {"bool", 1, 11, 1},
    {"u8", 1, 0, 8},
    {"i8", 1, 1, 7},
    {"i16", 2, 2, 15},
    {"i32", 4, 3, 31},
    {"i64", 8, 4, 63},
    {"f16", 2, 5, 11},
    {"bf16", 2, 15, 8},
    {"f32", 4, 6, 24},
    {"f64", 8, 7, 53},
    {"other", 8, -1, 0},
    {"e4m3", 1, 24, 4},
    {"e5m2", 1, 23, 3},
});

const Traits& traitsOf(DType dtype) { return kTraits[static_cast<size_t>(dtype)]; }

template <typename Field>
std::optional<DType> dtypeWith(Field Traits::*field, Field value) {
  const auto* found = std::ranges::find(kTraits, value, field);
  if (found == kTraits.end()) return std::nullopt;
  return static_cast<DType>(found - kTraits.begin());
}

// Like ATen, this goes through float, and so may round twice.
double roundToHalf(float x, DType to) {
  if (!std::isfinite(x) || x == 0) return x;
  const int maxExponent = to == DType::F16 ? 15 : 127;
  const int exponent = std::max(std::ilogb(x), 1 - maxExponent);
  const double spacing = std::ldexp(1.0, exponent + 1 - traitsOf(to).precision);
  const double rounded = std::nearbyint(x / spacing) * spacing;
  const bool overflows = std::fabs(rounded) >= std::ldexp(1.0, maxExponent + 1);
  return overflows ? std::copysign(std::numeric_limits<double>::infinity(), x) : rounded;
}

// Out of range, and for NaN, x86 gives the lowest value.
template <typename Integer>
int64_t truncate(double x) {
  constexpr Integer kLowest = std::numeric_limits<Integer>::lowest();
  const bool fits = x >= static_cast<double>(kLowest) && x < -static_cast<double>(kLowest);
  return fits ? static_cast<Integer>(x) : kLowest;
}

}  // namespace

int byteWidth(DType dtype) { return traitsOf(dtype).bytes; }

bool widens(DType from, DType to) {
  if (from == to) return true;
  if (from == DType::Other || to >= DType::Other) return false;
  if (isFloat(from) || isFloat8(from)) return isFloat(to) && byteWidth(to) > byteWidth(from);
  if (to == DType::U8) return from == DType::Bool;
  return traitsOf(from).precision <= traitsOf(to).precision;
}

std::string_view nameOf(DType dtype) { return traitsOf(dtype).name; }
std::optional<DType> dtypeNamed(std::string_view name) { return dtypeWith(&Traits::name, name); }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << nameOf(dtype); }

DType dtypeFromAten(int64_t code) {
  const int narrowed = static_cast<int>(std::clamp<int64_t>(code, -1, 255));
  return std::min(dtypeWith(&Traits::atenCode, narrowed).value_or(DType::Other), DType::Other);
}

int atenCodeOf(DType dtype) { return traitsOf(dtype).atenCode; }

Scalar convert(Scalar value, DType to) {
  if (to == DType::Bool) return std::visit([](auto x) -> int64_t { return x != 0; }, value);
  if (to == DType::F64) return std::visit([](auto x) { return static_cast<double>(x); }, value);
  if (isFloat(to)) {
    const float single = std::visit([](auto x) { return static_cast<float>(x); }, value);
    return isHalf(to) ? roundToHalf(single, to) : single;
  }
  if (const double* real = std::get_if<double>(&value)) {
    const bool isWide = to == DType::I64 || to == DType::U8;
    value = isWide ? truncate<int64_t>(*real) : truncate<int32_t>(*real);
  }
  const int64_t integer = std::get<int64_t>(value);
  if (to == DType::U8) return integer & 0xff;
  const int unused = 64 - 8 * byteWidth(to);
  return integer << unused >> unused;
}

uint64_t bitsOf(Scalar value) {
  return std::visit([](auto x) { return std::bit_cast<uint64_t>(x); }, value);
}

}  // namespace gk
