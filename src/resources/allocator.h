// Host memory for workspace and outputs. Released blocks are kept for reuse, because the page
// faults of a fresh 64 MB output cost more than the kernel that fills it.
#pragma once

#include <cstddef>
#include <utility>

namespace tegula {

/// Uninitialised, 64-byte aligned and never null, even for zero bytes. Safe from any thread and
/// across `fork`. Throws `ErrorKind::Memory`.
void* allocate_host(size_t bytes);

/// Takes back a block from `allocate_host`. Ignores null.
void release_host(void* block) noexcept;

/// How much released memory is being kept, and the most that ever is.
size_t idle_host_bytes();
size_t idle_host_limit_bytes();

/// Gives all released blocks back to the system.
void drop_idle_host_blocks() noexcept;

/// Owns one block.
class HostBlock {
 public:
  HostBlock() = default;
  explicit HostBlock(size_t bytes) : data_(allocate_host(bytes)) {}
  HostBlock(HostBlock&& other) noexcept : data_(std::exchange(other.data_, nullptr)) {}
  HostBlock& operator=(HostBlock&& other) noexcept {
    release_host(std::exchange(data_, std::exchange(other.data_, nullptr)));
    return *this;
  }
  ~HostBlock() { release_host(data_); }

  void* data() const { return data_; }

 private:
  void* data_ = nullptr;
};

}  // namespace tegula
