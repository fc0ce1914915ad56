#pragma once

#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "support/fork_safe_mutex.h"

namespace gk {

// Host memory that stays mapped after it is released, because touching a fresh page costs more than
// most kernels spend on it. Blocks are cut by best fit from arenas of huge pages and merge again
// when released, so changing sizes reuse memory as well as repeated ones do. Thread-safe.
class BlockPool {
 public:
  static constexpr size_t kAlignment = 64;
  static constexpr size_t kHugePage = size_t{2} << 20;

  // Pages of an arena cost nothing until they are touched, and blocks merge only within an arena.
  explicit BlockPool(size_t arenaBytes) : arenaBytes_(arenaBytes) {}
  BlockPool(const BlockPool&) = delete;
  // Every block must have been released.
  ~BlockPool() { setIdleLimit(0); }

  // Null if the system has no more.
  void* acquire(size_t bytes);
  void release(void* block);
  bool owns(void* block) const;

  // The most that unused arenas may hold; at first, nothing.
  void setIdleLimit(size_t bytes);
  // Gives the system back every page that is not in use.
  void trim();
  size_t mappedBytes() const;

 private:
  struct Block {
    size_t bytes;
    char* arena;
    bool isFree;
  };
  using Blocks = std::map<char*, Block>;

  bool addArena(size_t bytes);
  // Returns unused arenas to the system, smallest first, until they hold at most `bytes`.
  void shrinkIdleTo(size_t bytes);
  void markFree(Blocks::iterator block);
  void markUsed(Blocks::iterator block);
  bool isWholeArena(Blocks::const_iterator block) const;

  const size_t arenaBytes_;
  mutable ForkSafeMutex mutex_;
  Blocks blocks_;
  std::set<std::pair<size_t, char*>> free_;
  size_t mapped_ = 0, idle_ = 0, idleLimit_ = 0;
};

}  // namespace gk
