#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ir/graph.h"

// The text form, which is also how front ends hand over a graph:
//
//   symbol s0 min=2 max=4096 multiple=2 hint=128    # optional, as is each fact
//   graph(%x: f32[s0, 8], %w: f32[8, 8]{1, 8}@cuda:0 frozen, %n: int(s0), %object) {
//     require s0 = s1 for "aten.add.Tensor" [s0, 8] [s1, 8]    # may end in: else unfused
//     %a: f32[s0, 8] = aten.add.Tensor(%x, 2.5, 1) from "model.py:3: x + 2.5"
//     %t = aten.native_dropout.default(%a, 0.1, true) ordered
//     %b: f32[s0, 8] = item(%t) dims=[0]
//     %c: f32[s0, 1] = sum(%b) dims=[1]
//     %v: f32[s0 // 2] = view(%b) dims=[0] starts=[0, 3] steps=[2]
//     %k: f32[] = constant() value=0.5
//     %i: i64[4] = check(%j, %inRange) fault=index
//     %f = fused(%b) dims=[0] graph(%p: f32[s0, 8]) { ... }
//     return %c, %v
//   }
//
// A type is dtype[shape], then {strides} or {strides; offset} unless the tensor is contiguous or a
// view that inherits its layout, then @cuda:N or @other unless it is on the CPU. A value without a
// type is opaque. Sizes use + - * // % min() max() and parentheses.
//
// A name with dots is a Call. Its arguments are %values, none, true, false, integers, floats (with
// a point or an exponent, or inf, -inf, nan), "strings" (escaping only \" \\ and \n) and [lists].
// After them come any of: ordered, barrier, aliases, keep, because "reason", from "line".
// A graph of calls and items alone is an ATen transcription.
namespace gk {

// Parsing fails past these limits, so that hostile text costs little.
inline constexpr size_t kMaxTextBytes = size_t{1} << 26;
inline constexpr int kMaxNesting = 64;
inline constexpr size_t kMaxRank = 64;

// Bare text has calls and items alone, with no symbol, type, requirement or clause to be trusted.
enum class Syntax : uint8_t { Full, Bare };

// Throws BadInput, with the line and column. The result is verified.
Graph parseGraph(std::string_view text, Syntax syntax = Syntax::Full);

// By Fault.
inline constexpr std::array<std::string_view, 6> kFaultNames{
    "none", "index", "gather_index", "target", "zero_division", "domain"};

std::string toText(const Graph& graph);
// The shortest text that reads back as the same value.
std::string toText(Scalar value);
std::ostream& operator<<(std::ostream& out, const Type& type);
std::ostream& operator<<(std::ostream& out, const Device& device);

}  // namespace gk
