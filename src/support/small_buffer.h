#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <span>
#include <type_traits>

namespace tegula {

/// A vector of trivial items that lives on the stack while it is short, so that a warm call does
/// not allocate. New items are not initialised.
template <typename T, size_t Inline>
class SmallBuffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  explicit SmallBuffer(size_t size = 0) { resize(size); }
  SmallBuffer(const SmallBuffer&) = delete;
  SmallBuffer& operator=(const SmallBuffer&) = delete;

  void resize(size_t size) {
    if (size > capacity_) {
      capacity_ = 2 * size;
      auto larger = std::make_unique<T[]>(capacity_);
      std::copy_n(data_, size_, larger.get());
      heap_ = std::move(larger);
      data_ = heap_.get();
    }
    size_ = size;
  }

  T& append() {
    resize(size_ + 1);
    return data_[size_ - 1];
  }

  T* data() const { return data_; }
  size_t size() const { return size_; }
  T& operator[](size_t position) const { return data_[position]; }
  std::span<T> span() const { return {data_, size_}; }

 private:
  std::array<T, Inline> inline_;
  std::unique_ptr<T[]> heap_;
  T* data_ = inline_.data();
  size_t size_ = 0;
  size_t capacity_ = Inline;
};

}  // namespace tegula
