#pragma once

#include "scalar.cuh"

#define GK_EACH(i, count) GK_UNROLL for (int i = 0; i < (count); ++i)

// Registers that hold values as memory does, and their loads and stores.
namespace gk {

// kCount neighbouring values.
template <typename T, int kCount>
struct Pack {
  static constexpr int kSize = kCount * kBytes<T>;
  static constexpr int kAccess = kSize < 16 ? kSize : 16;
  static constexpr int kPerWord = kBytes<T> < 4 ? 4 / kBytes<T> : 1;

  GK_DEVICE T operator[](int i) const {
    if constexpr (kBytes<T> == 8) {
      const U64 bits = static_cast<U64>(words[2 * i + 1]) << 32 | words[2 * i];
      return kSame<T, F64> ? static_cast<T>(hardware::doubleFromBits(bits)) : static_cast<T>(bits);
    } else if constexpr (kSame<T, F32>) {
      return hardware::floatFromBits(words[i]);
    } else if constexpr (kSame<T, BF16>) {
      return {i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000U};
    } else if constexpr (kSame<T, F16>) {
      return {static_cast<unsigned short>(words[i / 2] >> shiftOf(i))};
    } else if constexpr (kSame<T, Bool>) {
      return (words[i / 4] & 0xffU << shiftOf(i)) != 0;
    } else {
      return static_cast<T>(words[i / kPerWord] >> shiftOf(i));
    }
  }

  // Values are set in order, from the first.
  GK_DEVICE void set(int i, T x) {
    if constexpr (kSame<T, F64>) {
      setBits(i, hardware::bitsOf(x));
    } else if constexpr (kSame<T, F32>) {
      words[i] = hardware::bitsOf(x);
    } else if constexpr (kSame<T, BF16>) {
      setBits(i, x.word >> 16);
    } else if constexpr (kSame<T, F16>) {
      setBits(i, x.bits);
    } else {
      setBits(i, static_cast<U64>(x) & ~0ULL >> (64 - 8 * kBytes<T>));
    }
  }

  template <bool kReadOnly>
  GK_DEVICE void load(const char* address) {
    GK_EACH (i, kSize / kAccess)
      hardware::load<kAccess, kReadOnly>(address + 16 * i, words + 4 * i);
  }

  GK_DEVICE void store(char* address) const {
    GK_EACH (i, kSize / kAccess) hardware::store<kAccess>(address + 16 * i, words + 4 * i);
  }

  U32 words[(kSize + 3) / 4];

 private:
  static GK_DEVICE int shiftOf(int i) { return i % kPerWord * 8 * kBytes<T>; }

  GK_DEVICE void setBits(int i, U64 bits) {
    const U32 low = static_cast<U32>(bits);
    if constexpr (kBytes<T> == 8) {
      words[2 * i] = low;
      words[2 * i + 1] = static_cast<U32>(bits >> 32);
    } else {
      words[i / kPerWord] = i % kPerWord == 0 ? low : words[i / kPerWord] | low << shiftOf(i);
    }
  }
};

// Floats headed for a half type are rounded two at a time.
template <typename T, typename From, int kCount>
GK_DEVICE Pack<T, kCount> pack(const From (&values)[kCount]) {
  Pack<T, kCount> packed;
  if constexpr (kIsHalf<T> && kSame<From, F32> && kCount > 1) {
    GK_EACH (i, kCount / 2) {
      packed.words[i] = kSame<T, F16> ? hardware::roundToF16(values[2 * i + 1], values[2 * i])
                                      : hardware::roundToBF16(values[2 * i + 1], values[2 * i]);
    }
  } else {
    GK_EACH (i, kCount) packed.set(i, cast<T>(values[i]));
  }
  return packed;
}

// The bits of a compute type, and back.
template <typename T>
GK_DEVICE auto wordOf(T x) {
  if constexpr (kIsReal<T>) {
    return hardware::bitsOf(x);
  } else {
    return wrapping(x);
  }
}

template <typename T, typename Word>
GK_DEVICE T fromWord(Word word) {
  if constexpr (kSame<T, F32>) return hardware::floatFromBits(word);
  if constexpr (kSame<T, F64>) return hardware::doubleFromBits(word);
  return static_cast<T>(word);
}

// A buffer of Ts. A kReadOnly one is not written while the kernel runs.
template <typename T, bool kReadOnly>
struct Buffer {
  // Elements index to index + kCount - 1, whose address must suit the access.
  template <int kCount, typename Index>
  GK_DEVICE Pack<T, kCount> loadPack(Index index) const {
    Pack<T, kCount> packed;
    packed.template load<kReadOnly>(addressOf(index));
    return packed;
  }

  template <int kCount, typename Index>
  GK_DEVICE void storePack(Index index, const Pack<T, kCount>& packed) const {
    packed.store(addressOf(index));
  }

  template <typename Index>
  GK_DEVICE T load(Index index) const {
    return loadPack<1>(index)[0];
  }

  template <typename Index>
  GK_DEVICE void store(Index index, T x) const {
    const T values[1] = {x};
    storePack(index, pack<T>(values));
  }

  // Adds to a sum that only this thread touches.
  template <typename Index>
  GK_DEVICE void accumulate(Index index, T x, bool first) const {
    store(index, add(first ? T{} : load(index), x));
  }

  template <typename Index>
  GK_DEVICE void addAtomically(Index index, T x) const {
    hardware::atomicAdd(reinterpret_cast<decltype(wrapping(x))*>(addressOf(index)), wrapping(x));
  }

  template <typename Index, typename Combine>
  GK_DEVICE void combineAtomically(Index index, T x, Combine combine) const {
    using Word = decltype(wordOf(x));
    Word* address = reinterpret_cast<Word*>(addressOf(index));
    for (Word seen = *address;;) {
      const T old = fromWord<T>(seen);
      const Word found = hardware::compareAndSwap(address, seen, wordOf(combine(old, x)));
      if (found == seen) return;
      seen = found;
    }
  }

  template <typename Index>
  GK_DEVICE void prefetch(Index index) const {
    hardware::prefetch(addressOf(index));
  }

  template <typename Index>
  GK_DEVICE char* addressOf(Index index) const {
    return base + static_cast<I64>(index) * kBytes<T>;
  }

  char* base;
};

// One element that the host read for the kernel.
template <typename T>
struct HostScalar {
  template <typename Index>
  GK_DEVICE T load(Index /*index*/) const {
    return value[0];
  }

  Pack<T, 8 / kBytes<T>> value;
};

}  // namespace gk
