// Random state: a seed, and how many keys have been drawn from it.
#include <ATen/EmptyTensor.h>

#include <array>
#include <cstring>

#include "runtime/framework.h"
#include "runtime/gpu.h"

namespace tegula::device {
namespace {

/// The finaliser of SplitMix64 (Steele, Lea and Flood, 2014), a bijection.
uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

class Generator final : public c10::GeneratorImpl {
 public:
  Generator(c10::DeviceIndex index, uint64_t seed, uint64_t offset = 0)
      : GeneratorImpl({kDeviceType, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        seed_(seed),
        offset_(offset) {}

  /// The seed is scrambled first, so that near seeds do not give shifted copies of one sequence.
  /// It takes no lock, which a forked child could inherit held.
  uint64_t draw() { return scramble(scramble(seed_) + 0x9E3779B97F4A7C15 * ++offset_); }

  void set_current_seed(uint64_t seed) override {
    seed_ = seed;
    offset_ = 0;
  }
  uint64_t current_seed() const override { return seed_; }
  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return seed_;
  }
  void set_offset(uint64_t offset) override { offset_ = offset; }
  uint64_t get_offset() const override { return offset_; }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const State state = {seed_, offset_};
    at::TensorBase bytes = at::detail::empty_cpu({sizeof state}, at::kByte);
    std::memcpy(bytes.mutable_data_ptr(), state.data(), sizeof state);
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    State state;
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state, "the random state of the Tegula device has ",
                sizeof state, " bytes, but got ", bytes.numel());
    std::memcpy(state.data(), bytes.data(), sizeof state);
    seed_ = state[0];
    offset_ = state[1];
  }

 private:
  using State = std::array<uint64_t, 2>;

  Generator* clone_impl() const override { return new Generator(device_.index(), seed_, offset_); }

  std::atomic<uint64_t> seed_, offset_;
};

}  // namespace

at::Generator new_generator(c10::DeviceIndex index) {
  return at::make_generator<Generator>(index, c10::default_rng_seed_val);
}

at::Generator& default_generator(c10::DeviceIndex index) {
  static auto& generators = *[] {
    auto* all = new std::array<at::Generator, kMostDevices>;
    for (c10::DeviceIndex each = 0; each < kMostDevices; ++each) (*all)[each] = new_generator(each);
    return all;
  }();
  return generators.at(index);
}

uint64_t draw_seed(c10::GeneratorImpl* generator, c10::DeviceIndex index) {
  if (generator == nullptr)
    generator = default_generator(resolve_index(index)).unsafeGetGeneratorImpl();
  TORCH_CHECK(generator->device().type() == kDeviceType,
              "Expected a 'tegula' device type for generator but found '",
              generator->device().type(), "'");
  return static_cast<Generator*>(generator)->draw();
}

}  // namespace tegula::device
