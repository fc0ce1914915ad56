#include "manifest/checksum.h"

#include <array>
#include <bit>
#include <cstring>

namespace gk {
namespace {

static_assert(std::endian::native == std::endian::little, "a saved program is little-endian");

// Enough independent chains to hide the latency of the multiplication.
constexpr size_t kLanes = 8;
using Words = std::array<uint64_t, kLanes>;

// One to one in either argument. The rotation brings the high bits back under the multiplier.
uint64_t mix(uint64_t state, uint64_t word) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return std::rotl((state ^ word) * kGoldenRatio, 31);
}

}  // namespace

int64_t checksumOf(std::string_view bytes) {
  uint64_t total = bytes.size();
  Words lanes{};
  for (; bytes.size() >= sizeof(Words); bytes.remove_prefix(sizeof(Words))) {
#pragma GCC unroll 8
    for (size_t lane = 0; lane < kLanes; ++lane) {
      uint64_t word = 0;
      std::memcpy(&word, &bytes[lane * sizeof(word)], sizeof(word));
      lanes[lane] = mix(lanes[lane], word);
    }
  }
  for (const uint64_t lane : lanes) total = mix(total, lane);
  for (const char byte : bytes) total = mix(total, static_cast<uint8_t>(byte));
  return std::bit_cast<int64_t>(total);
}

}  // namespace gk
