// GK_PRODUCTS names the table that this compilation defines.
#include "kernels/cpu/products.h"

#include "kernels/cpu/bytes.h"
#include "kernels/cpu/formats.h"
#include "kernels/cpu/stencil.h"

namespace gk::cpu {
namespace {

template <typename T>
constexpr MicroKernels plainKernels() {
  MicroKernels table = tilesOf<Simd<T>>();
  enterReader<Plain<T>>(table, Format::Plain);
  return table;
}

constexpr MicroKernels floatKernels() {
  MicroKernels table = plainKernels<float>();
  enterReader<Halves<false>>(table, Format::Float16);
  enterReader<Halves<true>>(table, Format::BFloat16);
  enterReader<Float8s<4>>(table, Format::ScaledE4M3);
  enterReader<Float8s<5>>(table, Format::ScaledE5M2);
  enterReader<Integers<int8_t, Mapping::None>>(table, Format::Int8);
  enterReader<Integers<int8_t, Mapping::ZeroAndScale>>(table, Format::AffineInt8);
  enterReader<Integers<uint8_t, Mapping::ZeroAndScale>>(table, Format::AffineUInt8);
  enterReader<Integers<int8_t, Mapping::Scale, true>>(table, Format::ScaledNibbles);
  enterReader<Integers<int8_t, Mapping::ZeroAndScale, true>>(table, Format::AffineNibbles);
  return table;
}

}  // namespace

extern const Products GK_PRODUCTS{floatKernels(), plainKernels<double>(), byteKernels(), stencil};

}  // namespace gk::cpu
