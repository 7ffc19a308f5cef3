"""The gradient of a draw from a beta distribution, which `Dirichlet.rsample` needs.

It has no closed form. To give what PyTorch gives, this takes the four approximations that it takes,
from Jankowiak and Obermeyer, "Pathwise Derivatives Beyond the Reparameterization Trick" (2018).
"""

import itertools
from collections.abc import Sequence
from typing import Any

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import aten, convert
from tegula.torch.lowering.table import lowers

# The constants of PyTorch's fit. A row is a cubic, for one pair of powers of two other variables.
_NUMERATOR = (
    (1.003668233, -0.01061107488, -0.0657888334, 0.01201642863),
    (0.6336835991, -0.3557432599, 0.05486251648, -0.001465281033),
    (-0.03276231906, 0.004474107445, 0.002429354597, -0.0001557569013),
    (0.221950385, -0.3187676331, 0.01799915743, 0.01074823814),
    (-0.2951249643, 0.06219954479, 0.01535556598, 0.001550077057),
    (0.02155310298, 0.004170831599, 0.001292462449, 6.976601077e-05),
    (-0.05980841433, 0.008441916499, 0.01085618172, 0.002319392565),
    (0.02911413504, 0.01400243777, -0.002721828457, 0.000751041181),
    (0.005900514878, -0.001936558688, -9.495446725e-06, 5.385558597e-05),
)
_DENOMINATOR = (
    (1, -0.02924021934, -0.04438342661, 0.007285809825),
    (0.6357567472, -0.3473456711, 0.05454656494, -0.002407477521),
    (-0.03301322327, 0.004845219414, 0.00231480583, -0.0002307248149),
    (0.5925320577, -0.1757678135, 0.01505928619, 0.000564515273),
    (0.1014815858, -0.06589186703, 0.01272886114, -0.0007316646956),
    (-0.007258481865, 0.001096195486, 0.0003934994223, -4.12701925e-05),
    (0.06469649321, -0.0236701437, 0.002902096474, -5.896963079e-05),
    (0.001925008108, -0.002869809258, 0.0008000589141, -6.063713228e-05),
    (-0.0003477407336, 6.959756487e-05, 1.097287507e-05, -1.650964693e-06),
)


def _polynomial(x: Tensor, rising: Sequence[Any]) -> Any:
    return rising[0] + x * _polynomial(x, rising[1:]) if len(rising) > 1 else rising[0]


def _digamma(x: Tensor) -> Tensor:
    """Of a positive number: ten steps of the recurrence, and then the asymptotic series."""
    far = x + 10
    series: Tensor = _polynomial(1 / (far * far), (0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132))
    return tg.log(far) - 0.5 / far - series - sum(1 / (x + k) for k in range(10))


def _near_zero(x: Tensor, a: Tensor, b: Tensor, gap: Tensor) -> Tensor:
    """`gap` is digamma(a + b) - digamma(a), here and below."""
    term, total = tg.ones_like(x), tg.zeros_like(x)
    for k in range(11):
        total = total + term / (a + k) * (1 / (a + k) - gap - tg.log(x))
        term = term * x * (k + 1 - b) / (k + 1)
    return x * total / tg.pow(1 - x, b)


def _near_one(x: Tensor, a: Tensor, b: Tensor, gap: Tensor) -> Tensor:
    """The series in 1 - x, of which each term is carried with its derivative by `a`."""
    term, slope, total = tg.ones_like(x), tg.zeros_like(x), tg.zeros_like(x)
    for k in range(1, 10):
        total = total + (slope + gap * term) / (b + k - 1)
        term, slope = term * (a - k) * (x - 1) / k, (slope * (a - k) + term) * (x - 1) / k
    return tg.pow(x, 1 - a) * total


def _by_saddle_point(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    n, y = a + b, 1 - x
    excess, log_ratio = n * x - a, tg.log(a / (n * x))
    divergence = a * log_ratio + b * tg.log(b / (n * y))
    width = tg.sqrt(2 * a * b / n)
    first = -(a * y * (a + n) + x * b * b) * b / (width * n * n * excess * excess)
    second = width / excess - tg.sign(excess) / (2 * divergence * tg.sqrt(divergence))
    of_a, of_b, of_n = (_polynomial(1 / each, (1, 1 / 12, 1 / 288)) for each in (a, b, n))
    far = -of_a * of_b / of_n * x / width * (first + log_ratio * second)

    # That is 0 / 0 at the mean, so its Taylor series serves within a tenth of a deviation.
    rising = (
        47 * x * b**4,
        (43 + (320 + 540 * b) * x) * b**3,
        (177 + 540 * b - 270 * x) * b**2,
        (453 + 1620 * b * y - 455 * x) * b,
        (1080 * b - 88) * y,
    )
    scale = (1 + 12 * a) * (1 + 12 * b) / (12960 * (1 + 12 * n) * a * (a * b * n) ** 2)
    is_near = 100 * excess * excess * (n + 1) <= a * b
    return tg.where(is_near, scale * _polynomial(a, rising) / y, far)


def _by_fit(x: Tensor, a: Tensor, b: Tensor, gap: Tensor) -> Tensor:
    u, v = tg.log(x), tg.log(a / x)
    w = tg.log(a + b) - v
    powers = [u**i * v**j for i, j in itertools.product(range(3), repeat=2)]
    above, below = (
        sum(power * _polynomial(w, row) for power, row in zip(powers, table, strict=True))
        for table in (_NUMERATOR, _DENOMINATOR)
    )
    return x * gap / b * above / below


@lowers(aten._dirichlet_grad.default)
def dirichlet_grad(draw: Tensor, concentration: Tensor, total: Tensor) -> Tensor:
    # The approximations disagree where they meet, so these round as they do in PyTorch.
    spread, rest = total * draw * (1 - draw), total - concentration
    is_low, is_high = (draw <= 0.5) & (spread < 2.5), (draw >= 0.5) & (spread < 0.75)
    x, a, n = (convert(each, tg.float64) for each in (draw, concentration, total))
    b, gap = n - a, _digamma(n) - _digamma(a)
    edge = tg.where(is_low, _near_zero(x, a, b, gap), _near_one(x, a, b, gap))
    middle = tg.where((a > 6) & (rest > 6), _by_saddle_point(x, a, b), _by_fit(x, a, b, gap))
    slope = tg.where(is_low | is_high, tg.where(tg.isnan(edge), 0, edge), middle)
    return convert(slope, draw.dtype)
