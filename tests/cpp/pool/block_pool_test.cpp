#include "runtime/block_pool.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>
#include <vector>

namespace gk {
namespace {

constexpr size_t kPage = BlockPool::kHugePage;

TEST(BlockPool, ReusesReleasedMemoryForOtherSizes) {
  BlockPool pool(kPage);
  pool.setIdleLimit(8 * kPage);
  void* whole = pool.acquire(2 * kPage);
  pool.release(whole);
  void* first = pool.acquire(kPage / 2);
  void* second = pool.acquire(kPage);
  EXPECT_EQ(first, whole);
  EXPECT_EQ(pool.mappedBytes(), 2 * kPage);
  pool.release(first);
  pool.release(second);
  EXPECT_EQ(pool.acquire(2 * kPage), whole);
  pool.release(whole);
}

TEST(BlockPool, TradesSmallArenasForALargerOne) {
  BlockPool pool(kPage);
  pool.setIdleLimit(100 * kPage);
  for (size_t pages = 1; pages <= 8; ++pages) pool.release(pool.acquire(pages * kPage));
  EXPECT_EQ(pool.mappedBytes(), 8 * kPage);
}

TEST(BlockPool, KeepsNoMoreThanItsLimit) {
  BlockPool pool(kPage);
  pool.setIdleLimit(2 * kPage);
  for (void* block : {pool.acquire(kPage), pool.acquire(kPage), pool.acquire(kPage)}) {
    pool.release(block);
  }
  EXPECT_EQ(pool.mappedBytes(), 2 * kPage);
  pool.setIdleLimit(0);
  EXPECT_EQ(pool.mappedBytes(), 0);
}

TEST(BlockPool, TrimsAroundBlocksInUse) {
  BlockPool pool(8 * kPage);
  auto* kept = static_cast<char*>(pool.acquire(100));
  auto* dropped = static_cast<char*>(pool.acquire(4 * kPage));
  kept[99] = dropped[2 * kPage] = 1;
  pool.release(dropped);
  pool.trim();
  EXPECT_EQ(kept[99], 1);
  EXPECT_EQ(dropped[2 * kPage], 0);
  EXPECT_TRUE(pool.owns(kept));
  EXPECT_FALSE(pool.owns(&pool));
  pool.release(kept);
}

TEST(BlockPool, ReturnsNullWhenTheSystemRefuses) {
  EXPECT_EQ(BlockPool(kPage).acquire(size_t{1} << 60), nullptr);
}

// Marks both ends of each block, and finds them unchanged on release.
void churn(BlockPool& pool, char mark) {
  std::mt19937 random(mark);
  std::vector<std::pair<char*, size_t>> held(8);
  for (int round = 0; round < 2008; ++round) {
    auto& [block, bytes] = held[round < 2000 ? random() % 8 : round % 8];
    if (block != nullptr) {
      EXPECT_TRUE(block[0] == mark && block[bytes - 1] == mark);
      pool.release(block);
    }
    if (round >= 2000) continue;
    bytes = 1 + random() % (kPage / 4);
    block = static_cast<char*>(pool.acquire(bytes));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % BlockPool::kAlignment, 0);
    block[0] = block[bytes - 1] = mark;
  }
}

TEST(BlockPool, ServesManyThreadsAndEndsEmpty) {
  BlockPool pool(kPage);
  pool.setIdleLimit(64 * kPage);
  {
    std::vector<std::jthread> threads;
    for (char mark = 1; mark <= 4; ++mark) threads.emplace_back(churn, std::ref(pool), mark);
  }
  pool.setIdleLimit(0);
  EXPECT_EQ(pool.mappedBytes(), 0);
}

}  // namespace
}  // namespace gk
