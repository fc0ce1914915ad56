#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "support/hash.h"

namespace gk {

// Maps lists of integers to shared values, and forgets the least recently used. Thread-safe.
template <typename Value>
class LruCache {
 public:
  using Key = std::vector<int64_t>;
  using Pointer = std::shared_ptr<const Value>;

  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  Pointer find(const Key& key) {
    const std::lock_guard lock(mutex_);
    if (!entries_.empty() && entries_.front().first == key) return entries_.front().second;
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
  }

  // Of two threads that race to insert one key, both get the first's value.
  Pointer insert(const Key& key, Pointer value) {
    const std::lock_guard lock(mutex_);
    const auto [position, isNew] = index_.try_emplace(key);
    if (!isNew) return position->second->second;
    position->second = entries_.emplace(entries_.begin(), key, value);
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().first);
      entries_.pop_back();
    }
    return value;
  }

  Pointer mostRecent() {
    const std::lock_guard lock(mutex_);
    return entries_.empty() ? nullptr : entries_.front().second;
  }

 private:
  struct Hash {
    size_t operator()(const Key& key) const {
      size_t hash = 0;
      for (const int64_t value : key) hash = hashCombine(hash, value);
      return hash;
    }
  };
  using Entries = std::list<std::pair<Key, Pointer>>;

  const size_t capacity_;
  std::mutex mutex_;
  Entries entries_;
  std::unordered_map<Key, typename Entries::iterator, Hash> index_;
};

}  // namespace gk
