#include "runtime/block_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

namespace gk {
namespace {

size_t roundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

size_t bytesToHugePage(const void* pointer) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  return roundUp(address, BlockPool::kHugePage) - address;
}

// The kernel backs only aligned ranges with huge pages, so map extra and trim both ends.
char* mapHugePages(size_t bytes) {
  constexpr size_t kSlack = BlockPool::kHugePage;
  void* mapping =
      mmap(nullptr, bytes + kSlack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const size_t head = bytesToHugePage(mapping);
  char* arena = static_cast<char*>(mapping) + head;
  if (head > 0) munmap(mapping, head);
  munmap(arena + bytes, kSlack - head);
#ifdef MADV_HUGEPAGE
  madvise(arena, bytes, MADV_HUGEPAGE);
#endif
  return arena;
}

}  // namespace

void* BlockPool::acquire(size_t bytes) {
  bytes = roundUp(std::max<size_t>(bytes, 1), kAlignment);
  const std::lock_guard lock(mutex_);
  auto fit = free_.lower_bound({bytes, nullptr});
  if (fit == free_.end()) {
    if (!addArena(roundUp(std::max(bytes, arenaBytes_), kHugePage))) return nullptr;
    fit = free_.lower_bound({bytes, nullptr});
  }
  const auto block = blocks_.find(fit->second);
  markUsed(block);
  if (const size_t rest = block->second.bytes - bytes; rest > 0) {
    block->second.bytes = bytes;
    markFree(blocks_.emplace_hint(std::next(block), block->first + bytes,
                                  Block{rest, block->second.arena, false}));
  }
  return block->first;
}

void BlockPool::release(void* address) {
  const std::lock_guard lock(mutex_);
  auto block = blocks_.find(static_cast<char*>(address));
  auto canMerge = [&](Blocks::iterator other) {
    return other->second.isFree && other->second.arena == block->second.arena;
  };
  if (const auto next = std::next(block); next != blocks_.end() && canMerge(next)) {
    markUsed(next);
    block->second.bytes += next->second.bytes;
    blocks_.erase(next);
  }
  if (block != blocks_.begin() && canMerge(std::prev(block))) {
    const auto previous = std::prev(block);
    markUsed(previous);
    previous->second.bytes += block->second.bytes;
    blocks_.erase(block);
    block = previous;
  }
  markFree(block);
  shrinkIdleTo(idleLimit_);
}

bool BlockPool::owns(void* block) const {
  const std::lock_guard lock(mutex_);
  return blocks_.contains(static_cast<char*>(block));
}

void BlockPool::trim() {
  const std::lock_guard lock(mutex_);
  shrinkIdleTo(0);
  for (const auto& [bytes, address] : free_) {
    const size_t head = bytesToHugePage(address);
    if (bytes > head)
      madvise(address + head, (bytes - head) / kHugePage * kHugePage, MADV_DONTNEED);
  }
}

void BlockPool::setIdleLimit(size_t bytes) {
  const std::lock_guard lock(mutex_);
  idleLimit_ = bytes;
  shrinkIdleTo(bytes);
}

size_t BlockPool::mappedBytes() const {
  const std::lock_guard lock(mutex_);
  return mapped_;
}

// The unused arenas are all too small, so the new one takes the place of as many as it can. The
// pool thus grows only when what it holds is in use.
bool BlockPool::addArena(size_t bytes) {
  shrinkIdleTo(idle_ - std::min(idle_, bytes));
  char* arena = mapHugePages(bytes);
  if (arena == nullptr) return false;
  mapped_ += bytes;
  markFree(blocks_.emplace(arena, Block{bytes, arena, false}).first);
  return true;
}

void BlockPool::shrinkIdleTo(size_t bytes) {
  for (auto entry = free_.begin(); idle_ > bytes;) {
    const auto block = blocks_.find((entry++)->second);
    if (!isWholeArena(block)) continue;
    markUsed(block);
    munmap(block->first, block->second.bytes);
    mapped_ -= block->second.bytes;
    blocks_.erase(block);
  }
}

void BlockPool::markFree(Blocks::iterator block) {
  block->second.isFree = true;
  free_.emplace(block->second.bytes, block->first);
  if (isWholeArena(block)) idle_ += block->second.bytes;
}

void BlockPool::markUsed(Blocks::iterator block) {
  block->second.isFree = false;
  free_.erase({block->second.bytes, block->first});
  if (isWholeArena(block)) idle_ -= block->second.bytes;
}

bool BlockPool::isWholeArena(Blocks::const_iterator block) const {
  const auto next = std::next(block);
  return block->first == block->second.arena &&
         (next == blocks_.end() || next->second.arena != block->first);
}

}  // namespace gk
