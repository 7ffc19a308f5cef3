// The tensors that a loaded plan supplies itself, after its caller's: weights, which it only reads,
// and state, which lasts from call to call.
#pragma once

#include <mutex>

#include "export/weight_file.h"

namespace tegula {

/// One as it is exported.
struct ConstantSource {
  /// Empty for zeros.
  std::string key;
  /// Dense in the order that the signature has for it.
  ir::ArrayView view;
};

class Constants {
 public:
  /// The stored ones are on the host, and not yet read.
  explicit Constants(const manifest::Contents& contents);
  ~Constants();
  Constants(const Constants&) = delete;
  Constants& operator=(const Constants&) = delete;

  /// Where the tensors of a weight file are to be read to.
  std::vector<Weight> weights_in(size_t file) const;
  struct Sources {
    std::vector<ConstantSource> list = {};
    std::shared_ptr<void> memory;
  };
  /// As they were loaded, whatever the state is now.
  Sources sources();

  /// Adds them to a call's arrays. The first run decides their device.
  void append_to(std::vector<ir::ArrayView>& arrays, Device device, PlanUse use);
  void reset_state();
  /// Calls that share state take turns. The lock is empty if there is none, or `constants` is null.
  friend std::unique_lock<std::mutex> take_turn(Constants* constants);

 private:
  struct Item {
    /// Has no data.
    ir::ArrayView view;
    std::optional<manifest::Constant::Stored> stored;
    bool is_written;
    ir::DimOrder order;
    /// An earlier one has the same stored value.
    bool repeats = false;
    /// Of its stored value, and of what calls get. They differ for state.
    size_t stored_offset = 0;
    size_t offset = 0;

    bool needs_own_memory() const { return is_written || !stored; }
  };

  void place_on(Device device);
  void write_initial_state(char* block, Device device) const;
  char* at(size_t offset) const { return static_cast<char*>(block_.get()) + offset; }

  std::vector<Item> items_;
  /// The stored values come first.
  size_t stored_bytes_ = 0;
  size_t bytes_ = 0;
  std::shared_ptr<void> block_;
  /// Nothing until the first run.
  std::optional<Device> device_;
  std::mutex placing_;
  std::mutex turn_;
};

/// `bind_plan_call`, where `constants` is null or follows the arguments. Gives all the arrays.
std::vector<ir::ArrayView> bind_with_constants(const Variant& plan, Constants* constants,
                                               const ArgumentKinds& expected,
                                               const ArgumentKinds& given, ir::Arguments arguments,
                                               Symbols& symbols, PlanUse use = PlanUse::Run);

/// The shape of a dense array, with its dims in the order of memory.
std::vector<int64_t> stored_shape(const ir::ArrayView& view, const ir::DimOrder& order);

}  // namespace tegula
