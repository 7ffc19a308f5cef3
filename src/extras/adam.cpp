#include <array>

#include "extras/arguments.h"

namespace tegula::extras {
namespace {

constexpr std::array kNames = {"var", "m", "v", "grad"};

/// var, m, v and grad, of which the first three can be written.
Tensors checked_state(const std::array<Operand, 4>& given) {
  Tensors all;
  for (size_t i = 0; i < given.size(); ++i) {
    all.push_back(tensor_of(kNames.at(i), given.at(i), i == 0 ? kFloats : DTypes{all[0].dtype()}));
    checks::require_shape(kNames.at(i), all[i], all[0].shape());
  }
  const size_t grad = all.size() - 1;
  for (size_t i = 0; i < grad; ++i) {
    const std::string name = kNames.at(i);
    if (is_unwritable(all[i]))
      refuse(ErrorKind::Value, name + " is read-only, or its elements overlap each other");
    for (size_t other = i + 1; other < all.size(); ++other) {
      const Sharing sharing = sharing_of(all[i], all[other]);
      if (sharing == Sharing::Partial || (sharing == Sharing::Identical && other != grad))
        refuse(ErrorKind::Value, name + " overlaps " + kNames.at(other));
    }
  }
  return all;
}

}  // namespace

Tensors apply_adam(In var, In m, In v, In grad, In beta1_power, In beta2_power, In lr,
                   const Scalar& beta1, const Scalar& beta2, const Scalar& eps, bool nesterov) {
  return run(descriptors::apply_adam, var.where(), [&] {
    const Tensors state = checked_state({var, m, v, grad});
    const Tensor power1 = number_of("beta1_power", beta1_power);
    const Tensor power2 = number_of("beta2_power", beta2_power);
    const Tensor rate = wide(number_of("lr", lr) * sqrt(1 - power2) / (1 - power1));
    if (const Scalar* power = beta1_power.scalar())
      require((*power >= 0) & (*power < 1), [] { return "beta1_power must be from 0 to below 1"; });
    if (const Scalar* power = beta2_power.scalar()) require_fraction("beta2_power", *power);
    require_fraction("beta1", beta1);
    require_fraction("beta2", beta2);

    const Tensor g = wide(state[3]);
    const Tensor first = wide(state[1]) + (1.0 - beta1) * (g - wide(state[1]));
    const Tensor second = wide(state[2]) + (1.0 - beta2) * (g * g - wide(state[2]));
    const Tensor direction = nesterov ? beta1 * first + (1.0 - beta1) * g : first;
    const Tensor moved = wide(state[0]) - rate * direction / (sqrt(second) + checks::epsilon(eps));
    return Tensors{copy_(var, moved), copy_(m, first), copy_(v, second)};
  });
}

}  // namespace tegula::extras
