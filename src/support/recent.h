#pragma once

#include <list>
#include <map>
#include <memory>
#include <utility>

namespace tegula {

/// Holds the values of the `Capacity` keys that were used last.
template <typename Key, typename Value, size_t Capacity>
class Recent {
 public:
  /// The key's value, which is null at first. One that had to make room goes to `evicted`, so that
  /// the caller can drop it outside any lock.
  std::shared_ptr<Value>& use(const Key& key, std::shared_ptr<Value>& evicted) {
    if (const auto found = places_.find(key); found != places_.end()) {
      entries_.splice(entries_.end(), entries_, found->second);
      return entries_.back().second;
    }
    if (entries_.size() == Capacity) {
      evicted = std::move(entries_.front().second);
      places_.erase(entries_.front().first);
      entries_.pop_front();
    }
    places_.emplace(key, entries_.emplace(entries_.end(), key, nullptr));
    return entries_.back().second;
  }

 private:
  using Entries = std::list<std::pair<Key, std::shared_ptr<Value>>>;

  /// The oldest first.
  Entries entries_;
  std::map<Key, typename Entries::iterator> places_;
};

}  // namespace tegula
