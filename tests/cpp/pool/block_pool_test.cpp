#include "runtime/block_pool.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <random>
#include <thread>
#include <vector>

namespace gk {
namespace {

constexpr size_t kPage = BlockPool::kHugePage;

TEST(BlockPool, ReusesReleasedMemoryForOtherSizes) {
  BlockPool pool(kPage);
  pool.setFreeLimit(8 * kPage);
  void* whole = pool.acquire(2 * kPage);
  pool.release(whole);
  void* first = pool.acquire(kPage / 2);
  void* second = pool.acquire(kPage);
  EXPECT_EQ(first, whole);
  EXPECT_EQ(pool.freeBytes(), kPage / 2);
  pool.release(first);
  pool.release(second);
  EXPECT_EQ(pool.acquire(2 * kPage), whole);
  pool.release(whole);
}

TEST(BlockPool, TradesSmallArenasForALargerOne) {
  BlockPool pool(kPage);
  pool.setFreeLimit(100 * kPage);
  for (size_t pages = 1; pages <= 8; ++pages) pool.release(pool.acquire(pages * kPage));
  EXPECT_EQ(pool.freeBytes(), 8 * kPage);
}

TEST(BlockPool, CountsFreeBlocksBetweenUsedOnesTowardsItsLimit) {
  BlockPool pool(16 * kPage);
  pool.setFreeLimit(4 * kPage);
  std::vector<char*> kept, dropped;
  for (int i = 0; i < 12; ++i) {
    dropped.push_back(static_cast<char*>(pool.acquire(kPage)));
    kept.push_back(static_cast<char*>(pool.acquire(100)));
    kept.back()[0] = kept.back()[99] = 1;
  }
  for (char* block : dropped) {
    pool.release(block);
    EXPECT_LE(pool.freeBytes(), 4 * kPage);
  }
  EXPECT_GE(pool.freeBytes(), 2 * kPage);
  for (char* block : kept) {
    EXPECT_EQ(block[0] + block[99], 2);
    pool.release(block);
  }
  pool.trim();
  EXPECT_EQ(pool.freeBytes(), 0);
}

bool isMapped(char* page) { return msync(page, 1, MS_ASYNC) == 0; }

TEST(BlockPool, TrimsAroundBlocksInUse) {
  BlockPool pool(8 * kPage);
  pool.setFreeLimit(8 * kPage);
  auto* kept = static_cast<char*>(pool.acquire(100));
  kept[99] = 1;
  pool.release(pool.acquire(4 * kPage));
  EXPECT_TRUE(isMapped(kept + kPage / 2));
  pool.trim();
  EXPECT_EQ(kept[99], 1);
  EXPECT_FALSE(isMapped(kept + kPage / 2));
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
  pool.setFreeLimit(64 * kPage);
  {
    std::vector<std::jthread> threads;
    for (char mark = 1; mark <= 4; ++mark) threads.emplace_back(churn, std::ref(pool), mark);
  }
  pool.setFreeLimit(0);
  EXPECT_EQ(pool.freeBytes(), 0);
}

}  // namespace
}  // namespace gk
