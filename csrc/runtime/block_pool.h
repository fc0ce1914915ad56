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

  // The least that it maps at a time. Pages cost nothing until they are touched.
  explicit BlockPool(size_t arenaBytes) : arenaBytes_(arenaBytes) {}
  BlockPool(const BlockPool&) = delete;
  // Every block must have been released.
  ~BlockPool() { trim(); }

  // Null if it would have to grow and the system has little to spare. It has then been trimmed.
  void* acquire(size_t bytes);
  void release(void* block);
  bool owns(void* block) const;

  // The most that free blocks may hold after a release, wherever they lie; at first, nothing.
  void setFreeLimit(size_t bytes);
  // Gives the system back every page that is not in use.
  void trim();
  size_t freeBytes() const;

 private:
  struct Block {
    size_t bytes;
    bool isFree = false;
  };
  using Blocks = std::map<char*, Block>;

  bool addArena(size_t bytes);
  void shrinkFreeTo(size_t bytes);
  // Leaves only the parts of pages that a free block shares with its neighbours.
  void unmap(Blocks::iterator block);
  void addFree(char* begin, char* end);
  void markFree(Blocks::iterator block);
  void markUsed(Blocks::iterator block);
  // The blocks that touch it, or the end.
  Blocks::iterator below(Blocks::iterator block);
  Blocks::iterator above(Blocks::iterator block);

  const size_t arenaBytes_;
  mutable ForkSafeMutex mutex_;
  Blocks blocks_;
  std::set<std::pair<size_t, char*>> free_;
  size_t freeBytes_ = 0, freeLimit_ = 0;
};

}  // namespace gk
