#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string_view>
#include <variant>

namespace gk {

// Other covers what only ATen handles: complex, quantized, wide unsigned integers. The 8-bit floats
// after it are only ever viewed, and widened by a Cast on the CPU.
enum class DType : uint8_t { Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, Other, E4M3, E5M2 };

constexpr bool isFloat8(DType dtype) { return dtype > DType::Other; }
constexpr bool isFloat(DType dtype) { return dtype >= DType::F16 && dtype <= DType::F64; }
constexpr bool isHalf(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }
constexpr bool isInteger(DType dtype) { return dtype >= DType::U8 && dtype <= DType::I64; }

// The dtype that arithmetic on `dtype` runs in: Bool, I32, I64, F32 or F64. It holds every value of
// `dtype` exactly.
constexpr DType computeType(DType dtype) {
  if (isHalf(dtype) || isFloat8(dtype)) return DType::F32;
  return isInteger(dtype) && dtype != DType::I64 ? DType::I32 : dtype;
}

int byteWidth(DType dtype);
// Whether `to` holds every value of `from`.
bool widens(DType from, DType to);

std::string_view nameOf(DType dtype);
std::optional<DType> dtypeNamed(std::string_view name);
std::ostream& operator<<(std::ostream& out, DType dtype);

// To and from c10::ScalarType's numbers, which are how ATen calls spell a dtype. Since no kernel
// makes an 8-bit float, its number reads as Other.
DType dtypeFromAten(int64_t code);
int atenCodeOf(DType dtype);

// A value of a float dtype is a double; any other, bool too, is an int64.
using Scalar = std::variant<int64_t, double>;

// Converts as ATen's cast does: floats round, integers wrap, bool tests for nonzero.
Scalar convert(Scalar value, DType to);
// Tells 0.0 from -0.0, and finds a NaN equal to itself.
uint64_t bitsOf(Scalar value);

}  // namespace gk
