#pragma once

#include <tuple>

#include "kernels/cpu/routines.h"
#include "kernels/cpu/scalar.h"

// The routines themselves. A result never overlaps an input.
namespace gk::cpu {
namespace {

template <typename T>
inline const T* input(const Arguments& arguments, int position) {
  return static_cast<const T*>(arguments.inputs[position]);
}

inline const int32_t* maskOf(const Arguments& arguments) { return input<int32_t>(arguments, 3); }

template <typename Result, typename Lane>
inline void generate(Result* result, int64_t count, Lane lane) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) result[i] = lane(i);
}

// An input that is the same in every lane, which the compiler keeps in a register.
template <typename T>
struct Repeated {
  T operator[](int64_t /*lane*/) const { return value; }
  T value;
};

// Applies `function` to operands of the given types. Each call settles one more of them as an
// array or as a Repeated, so every combination gets a loop of its own.
template <auto function, typename... Operand, typename... Settled>
inline void mapSettled(const Arguments& arguments, Settled... settled) {
  constexpr int kNext = sizeof...(Settled);
  if constexpr (kNext == sizeof...(Operand)) {
    auto* result = static_cast<decltype(function(settled[0]...))*>(arguments.result);
    const int64_t count = arguments.count;
    int64_t done = 0;
    const auto lane = [&](int64_t i) { return function(settled[done + i]...); };
    // A loop of one vector is a third slower. Other types are too rare to be worth the code.
    if constexpr ((std::is_same_v<Operand, float> && ...)) {
      for (; done + 4 * kLanes <= count; done += 4 * kLanes)
        generate(result + done, 4 * kLanes, lane);
    }
    generate(result + done, count - done, lane);
  } else {
    using T = std::tuple_element_t<kNext, std::tuple<Operand...>>;
    const T* next = input<T>(arguments, kNext);
    if ((arguments.repeated >> kNext & 1) != 0)
      return mapSettled<function, Operand...>(arguments, settled..., Repeated<T>{*next});
    mapSettled<function, Operand...>(arguments, settled..., next);
  }
}

template <auto function, typename... Operand>
void map(const Arguments& arguments) {
  mapSettled<function, Operand...>(arguments);
}

inline void column(const Arguments& arguments) {
  const auto first = static_cast<int32_t>(reinterpret_cast<intptr_t>(arguments.memory));
  generate(static_cast<int32_t*>(arguments.result), arguments.count,
           [=](int64_t i) { return first + static_cast<int32_t>(i); });
}

template <typename Element>
void prefetch(const Arguments& arguments) {
  const auto* memory = static_cast<const Element*>(arguments.memory);
  for (int64_t i = 0; i < arguments.count; i += 64 / sizeof(Element))
    __builtin_prefetch(memory + i, 0, 2);
}

template <typename Element>
using Loaded = std::conditional_t<sizeof(Element) == 8, int64_t, int32_t>;

template <typename Element>
void load(const Arguments& arguments) {
  auto* result = static_cast<Loaded<Element>*>(arguments.result);
  const auto* memory = static_cast<const Element*>(arguments.memory);
  if (const auto* offset = input<int64_t>(arguments, 0)) memory += *offset;
  if (const int32_t* mask = maskOf(arguments)) {
    return generate(result, arguments.count,
                    [=](int64_t i) { return mask[i] != 0 ? memory[i] : 0; });
  }
  generate(result, arguments.count, [=](int64_t i) { return memory[i]; });
}

template <typename Element>
void loadUniform(const Arguments& arguments) {
  const Element value = *static_cast<const Element*>(arguments.memory);
  generate(static_cast<Loaded<Element>*>(arguments.result), arguments.count,
           [=](int64_t) { return value; });
}

template <typename Element>
void gather(const Arguments& arguments) {
  const auto* memory = static_cast<const Element*>(arguments.memory);
  const auto* offsets = input<int64_t>(arguments, 0);
  const int32_t* mask = maskOf(arguments);
  generate(static_cast<Loaded<Element>*>(arguments.result), arguments.count,
           [=](int64_t i) { return mask == nullptr || mask[i] != 0 ? memory[offsets[i]] : 0; });
}

// The value may be the stream's own memory, read in place.
template <typename Element>
void store(const Arguments& arguments) {
  auto* memory = static_cast<Element*>(arguments.memory);
  const auto* values = input<Loaded<Element>>(arguments, 0);
  for (int64_t i = 0, count = arguments.count; i < count; ++i)
    memory[i] = static_cast<Element>(values[i]);
}

// `result` may be null.
template <Code combiner, typename T>
void accumulate(const Arguments& arguments) {
  T* __restrict totals = static_cast<T*>(arguments.memory);
  const T* values = input<T>(arguments, 0);
  const int64_t count = arguments.count;
  for (int64_t i = 0; i < count; ++i) totals[i] = binary<combiner>(totals[i], values[i]);
  if (arguments.result != nullptr) __builtin_memcpy(arguments.result, totals, count * sizeof(T));
}

inline void addCompensated(double* __restrict totals, double* __restrict errors,
                           const double* __restrict terms, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) errors[i] += addWithError(totals[i], terms[i]);
}

inline void accumulateCompensated(const Arguments& arguments) {
  addCompensated(static_cast<double*>(arguments.memory), static_cast<double*>(arguments.errors),
                 input<double>(arguments, 0), arguments.count);
}

template <Code combiner, typename T>
void scan(const Arguments& arguments) {
  T total = *static_cast<T*>(arguments.memory);
  const T* values = input<T>(arguments, 0);
  T* result = static_cast<T*>(arguments.result);
  for (int64_t i = 0, count = arguments.count; i < count; ++i)
    result[i] = total = binary<combiner>(total, values[i]);
  *static_cast<T*>(arguments.memory) = total;
}

// Calls take(vector, lanes) for each vector that a Reduce combines into its totals.
template <Code combiner, typename T, typename Take>
inline void fold(const T* __restrict values, int64_t count, Take take) {
  static_assert(vec::kFoldVectors == 4);
  // One loop for each step: the compiler does not vectorise a chain of NaN-aware maxima.
  const auto combine = [](T* result, const T* a, const T* b) {
    generate(result, kLanes, [=](int64_t i) { return binary<combiner>(a[i], b[i]); });
  };
  for (; count >= 4 * kLanes; count -= 4 * kLanes, values += 4 * kLanes) {
    T low[kLanes];
    T high[kLanes];
    combine(low, values, values + kLanes);
    combine(high, values + 2 * kLanes, values + 3 * kLanes);
    combine(low, low, high);
    take(low, kLanes);
  }
  for (; count >= kLanes; count -= kLanes, values += kLanes) take(values, kLanes);
  take(values, count);
}

template <Code combiner, typename Total, typename T>
void reduce(const Arguments& arguments) {
  Total* __restrict totals = static_cast<Total*>(arguments.result);
  fold<combiner>(input<T>(arguments, 0), arguments.count, [=](const T* terms, int64_t lanes) {
    generate(totals, lanes,
             [=](int64_t i) { return binary<combiner, Total>(totals[i], terms[i]); });
  });
}

inline void reduceCompensated(const Arguments& arguments) {
  auto* totals = static_cast<double*>(arguments.result);
  fold<Code::Add>(input<double>(arguments, 0), arguments.count,
                  [=](const double* terms, int64_t lanes) {
                    addCompensated(totals, totals + kLanes, terms, lanes);
                  });
}

template <Code combiner, typename T, int Half = kLanes / 2>
inline T foldLanes(T* lanes) {
  generate(lanes, Half, [=](int64_t i) { return binary<combiner>(lanes[i], lanes[i + Half]); });
  if constexpr (Half > 1) return foldLanes<combiner, T, Half / 2>(lanes);
  return lanes[0];
}

template <Code combiner, typename T>
void finishReduce(const Arguments& arguments) {
  T* memory = static_cast<T*>(arguments.memory);
  *memory = binary<combiner>(*memory, foldLanes<combiner>(static_cast<T*>(arguments.result)));
}

inline void finishCompensated(const Arguments& arguments) {
  auto* totals = static_cast<double*>(arguments.result);
  const double error =
      addWithError(*static_cast<double*>(arguments.memory), foldLanes<Code::Add>(totals));
  *static_cast<double*>(arguments.errors) += foldLanes<Code::Add>(totals + kLanes) + error;
}

inline void require(const Arguments& arguments) {
  const auto* holds = input<int32_t>(arguments, 0);
  int32_t all = -1;
  for (int64_t i = 0; i < arguments.count; ++i) all &= holds[i];
  *static_cast<int32_t*>(arguments.result) = ~all;
}

template <typename T>
void call(const Arguments& arguments) {
  const int32_t* mask = maskOf(arguments);
  if (mask != nullptr) {
    int32_t any = 0;
    for (int64_t i = 0; i < arguments.count; ++i) any |= mask[i];
    if (any == 0) return;
  }
  for (int64_t i = 0; i < arguments.count; ++i) {
    if (mask != nullptr && mask[i] == 0) continue;
    std::conditional_t<std::is_integral_v<T>, int64_t, double> operands[3]{};
    for (int k = 0; k < 3 && arguments.inputs[k] != nullptr; ++k)
      operands[k] = input<T>(arguments, k)[i];
    T& result = static_cast<T*>(arguments.result)[i];
    if constexpr (std::is_integral_v<T>) {
      result = static_cast<T>(arguments.function->integer(operands));
    } else {
      result = static_cast<T>(arguments.function->real(operands));
    }
  }
}

inline void fill(void* to, int width, uint64_t bits, int64_t count) {
  if (width == 8) return generate(static_cast<uint64_t*>(to), count, [=](int64_t) { return bits; });
  generate(static_cast<uint32_t*>(to), count, [=](int64_t) { return static_cast<uint32_t>(bits); });
}

}  // namespace
}  // namespace gk::cpu
