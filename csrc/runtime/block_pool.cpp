#include "runtime/block_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

namespace gk {
namespace {

size_t roundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

char* alignDown(char* address, size_t unit) {
  return address - reinterpret_cast<uintptr_t>(address) % unit;
}

char* alignUp(char* address, size_t unit) { return alignDown(address + unit - 1, unit); }

char* map(size_t bytes, int flags = 0) {
  void* mapping =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return mapping == MAP_FAILED ? nullptr : static_cast<char*>(mapping);
}

// Whether `ulimit` and the overcommit policy would allow this much more.
bool hasRoomFor(size_t bytes) {
  char* trial = map(bytes, MAP_NORESERVE);
  return trial != nullptr && munmap(trial, bytes) == 0;
}

// The kernel backs only aligned ranges with huge pages, so map extra and trim both ends.
char* mapHugePages(size_t bytes) {
  constexpr size_t kSlack = BlockPool::kHugePage;
  char* mapping = map(bytes + kSlack);
  if (mapping == nullptr) return nullptr;
  char* arena = alignUp(mapping, BlockPool::kHugePage);
  const size_t head = arena - mapping;
  if (head > 0) munmap(mapping, head);
  munmap(arena + bytes, kSlack - head);
  madvise(arena, bytes, MADV_HUGEPAGE);
  return arena;
}

}  // namespace

void* BlockPool::acquire(size_t bytes) {
  bytes = roundUp(std::max<size_t>(bytes, 1), kAlignment);
  const std::lock_guard lock(mutex_);
  auto fit = free_.lower_bound({bytes, nullptr});
  if (fit == free_.end()) {
    if (!addArena(roundUp(std::max(bytes, arenaBytes_), kHugePage))) {
      shrinkFreeTo(0);
      return nullptr;
    }
    fit = free_.lower_bound({bytes, nullptr});
  }
  const auto block = blocks_.find(fit->second);
  markUsed(block);
  if (const size_t rest = block->second.bytes - bytes; rest > 0) {
    block->second.bytes = bytes;
    markFree(blocks_.emplace_hint(std::next(block), block->first + bytes, Block{rest}));
  }
  return block->first;
}

void BlockPool::release(void* address) {
  const std::lock_guard lock(mutex_);
  auto block = blocks_.find(static_cast<char*>(address));
  const auto isFree = [&](auto other) { return other != blocks_.end() && other->second.isFree; };
  if (const auto next = above(block); isFree(next)) {
    markUsed(next);
    block->second.bytes += next->second.bytes;
    blocks_.erase(next);
  }
  if (const auto previous = below(block); isFree(previous)) {
    markUsed(previous);
    previous->second.bytes += block->second.bytes;
    blocks_.erase(block);
    block = previous;
  }
  markFree(block);
  if (freeBytes_ > freeLimit_) shrinkFreeTo(freeLimit_);
}

bool BlockPool::owns(void* block) const {
  const std::lock_guard lock(mutex_);
  return blocks_.contains(static_cast<char*>(block));
}

void BlockPool::trim() {
  const std::lock_guard lock(mutex_);
  shrinkFreeTo(0);
}

void BlockPool::setFreeLimit(size_t bytes) {
  const std::lock_guard lock(mutex_);
  freeLimit_ = bytes;
  shrinkFreeTo(bytes);
}

size_t BlockPool::freeBytes() const {
  const std::lock_guard lock(mutex_);
  return freeBytes_;
}

// The free blocks are all too small. The new arena takes the place of as many as it can of those
// that no neighbour will enlarge, so the pool grows only when what it holds is in use.
bool BlockPool::addArena(size_t bytes) {
  const size_t wanted = freeBytes_ - std::min(freeBytes_, bytes);
  for (auto entry = free_.begin(); entry != free_.end() && freeBytes_ > wanted;) {
    const auto block = blocks_.find((entry++)->second);
    if (below(block) == blocks_.end() && above(block) == blocks_.end()) unmap(block);
  }
  // Near a limit, what the pool kept would be missed by those who cannot ask for it back.
  char* arena = hasRoomFor(bytes + 2 * freeLimit_) ? mapHugePages(bytes) : nullptr;
  if (arena != nullptr) addFree(arena, arena + bytes);
  return arena != nullptr;
}

// Gives up the smallest block that is enough, or else the largest ones.
void BlockPool::shrinkFreeTo(size_t bytes) {
  while (freeBytes_ > bytes) {
    const size_t before = freeBytes_;
    const auto enough = free_.lower_bound({std::max(before - bytes, kHugePage), nullptr});
    unmap(blocks_.find(enough != free_.end() ? enough->second : free_.rbegin()->second));
    if (freeBytes_ == before) return;
  }
}

void BlockPool::unmap(Blocks::iterator block) {
  const size_t page = getpagesize();
  char *begin = block->first, *end = begin + block->second.bytes;
  char *pagesBegin = alignUp(begin, page), *pagesEnd = alignDown(end, page);
  if (pagesBegin >= pagesEnd || munmap(pagesBegin, pagesEnd - pagesBegin) != 0) return;
  markUsed(block);
  blocks_.erase(block);
  addFree(begin, pagesBegin);
  addFree(pagesEnd, end);
}

void BlockPool::addFree(char* begin, char* end) {
  if (begin < end) markFree(blocks_.emplace(begin, Block{static_cast<size_t>(end - begin)}).first);
}

void BlockPool::markFree(Blocks::iterator block) {
  free_.emplace(block->second.bytes, block->first);
  block->second.isFree = true;
  freeBytes_ += block->second.bytes;
}

void BlockPool::markUsed(Blocks::iterator block) {
  free_.erase({block->second.bytes, block->first});
  block->second.isFree = false;
  freeBytes_ -= block->second.bytes;
}

BlockPool::Blocks::iterator BlockPool::below(Blocks::iterator block) {
  const bool touches = block != blocks_.begin() && above(std::prev(block)) == block;
  return touches ? std::prev(block) : blocks_.end();
}

BlockPool::Blocks::iterator BlockPool::above(Blocks::iterator block) {
  const auto next = std::next(block);
  const bool touches = next != blocks_.end() && next->first == block->first + block->second.bytes;
  return touches ? next : blocks_.end();
}

}  // namespace gk
