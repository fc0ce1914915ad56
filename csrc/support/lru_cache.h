#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "support/fork_safe_mutex.h"

namespace gk {

// Maps ordered keys to shared values, and forgets the least recently used. It is safe across
// threads and fork(), and destroys no value under its lock.
template <typename Key, typename Value>
class LruCache {
 public:
  using Pointer = std::shared_ptr<const Value>;

  explicit LruCache(size_t capacity) : capacity_(capacity) {}

  Pointer find(const Key& key) {
    const std::lock_guard lock(mutex_);
    if (!entries_.empty() && entries_.front().key == key) return entries_.front().value;
    const auto found = index_.find(key);
    return found == index_.end() ? nullptr : use(found->second);
  }

  // The most recently used value that passes a test, which runs under the lock.
  template <typename Test>
  Pointer findIf(Test passes) {
    const std::lock_guard lock(mutex_);
    const auto found =
        std::ranges::find_if(entries_, [&](const Entry& entry) { return passes(*entry.value); });
    return found == entries_.end() ? nullptr : use(found);
  }

  // Of two threads that race to insert one key, both get the first's value.
  Pointer insert(Key key, Pointer value) {
    Entries fresh, evicted;
    fresh.push_back({std::move(key), std::move(value)});
    const std::lock_guard lock(mutex_);
    const auto [position, isNew] = index_.try_emplace(fresh.front().key, fresh.begin());
    if (!isNew) return use(position->second);
    entries_.splice(entries_.begin(), fresh);
    if (entries_.size() > capacity_) evict(std::prev(entries_.end()), evicted);
    return entries_.front().value;
  }

  // `make` runs outside the lock.
  template <typename Make>
  Pointer findOrMake(const Key& key, Make make) {
    Pointer found = find(key);
    return found ? found : insert(key, make());
  }

  template <typename Test>
  void eraseIf(Test passes) {
    Entries evicted;
    const std::lock_guard lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      if (const auto entry = next++; passes(*entry->value)) evict(entry, evicted);
    }
  }

  void clear() {
    eraseIf([](const Value&) { return true; });
  }

  bool isFull() {
    const std::lock_guard lock(mutex_);
    return entries_.size() == capacity_;
  }

  Pointer mostRecent() {
    const std::lock_guard lock(mutex_);
    return entries_.empty() ? nullptr : entries_.front().value;
  }

  // The most recently used first.
  std::vector<Pointer> values() {
    std::vector<Pointer> values;
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) values.push_back(entry.value);
    return values;
  }

 private:
  struct Entry {
    Key key;
    Pointer value;
  };
  using Entries = std::list<Entry>;
  using Position = typename Entries::iterator;

  Pointer use(Position entry) {
    entries_.splice(entries_.begin(), entries_, entry);
    return entry->value;
  }

  void evict(Position entry, Entries& evicted) {
    index_.erase(entry->key);
    evicted.splice(evicted.end(), entries_, entry);
  }

  const size_t capacity_;
  ForkSafeMutex mutex_;
  // The most recently used first.
  Entries entries_;
  std::map<std::reference_wrapper<const Key>, Position, std::less<Key>> index_;
};

}  // namespace gk
