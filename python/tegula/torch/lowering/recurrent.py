"""The cells of LSTM and GRU, after their matrix products. A workspace holds the gates' values."""

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import aten, convert, widened
from tegula.torch.lowering.table import lowers


def _gates(x: Tensor, count: int, state: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    """`x` plus `bias` in `count` parts, each shaped as `state`."""
    total = widened(x) if bias is None else widened(x) + bias
    parts = tg.reshape(total, (state.shape[0], count, state.shape[1]))
    return [parts[:, gate] for gate in range(count)]


def _rounded(dtype: tg.DType, *results: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(result if result is None else convert(result, dtype) for result in results)


@lowers(aten._thnn_fused_lstm_cell.default)
def lstm_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    sides = _gates(of_input, 4, cell, input_bias), _gates(of_hidden, 4, cell, hidden_bias)
    enter, keep, fresh, show = (a + b for a, b in zip(*sides, strict=True))
    enter, keep, fresh, show = tg.sigmoid(enter), tg.sigmoid(keep), tg.tanh(fresh), tg.sigmoid(show)
    new_cell = keep * cell + enter * fresh
    workspace = tg.cat([enter, keep, fresh, show], 1)
    return _rounded(cell.dtype, show * tg.tanh(new_cell), new_cell, workspace)


@lowers(aten._thnn_fused_lstm_cell_backward_impl.default)
def lstm_cell_backward(
    grad_hidden: Tensor | None,
    grad_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    if grad_hidden is None and grad_cell is None:
        return None, None, None
    enter, keep, fresh, show = _gates(workspace, 4, cell)
    shown = tg.tanh(widened(new_cell))
    of_hidden = tg.zeros_like(shown) if grad_hidden is None else widened(grad_hidden)
    of_cell = of_hidden * show * (1 - shown * shown) + (0 if grad_cell is None else grad_cell)
    parts = [
        of_cell * fresh * enter * (1 - enter),
        of_cell * cell * keep * (1 - keep),
        of_cell * enter * (1 - fresh * fresh),
        of_hidden * shown * show * (1 - show),
    ]
    of_gates = tg.cat(parts, 1)
    return _rounded(cell.dtype, of_gates, of_cell * keep, tg.sum(of_gates, 0) if has_bias else None)


@lowers(aten._thnn_fused_gru_cell.default)
def gru_cell(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    new, old = _gates(of_input, 3, hidden, input_bias), _gates(of_hidden, 3, hidden, hidden_bias)
    reset, keep = tg.sigmoid(new[0] + old[0]), tg.sigmoid(new[1] + old[1])
    fresh = tg.tanh(new[2] + reset * old[2])
    workspace = tg.cat([reset, keep, fresh, widened(hidden), old[2]], 1)
    return _rounded(hidden.dtype, fresh + keep * (hidden - fresh), workspace)


@lowers(aten._thnn_fused_gru_cell_backward.default)
def gru_cell_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, fresh, hidden, recalled = _gates(workspace, 5, grad)
    of_fresh = grad * (1 - keep) * (1 - fresh * fresh)
    of_reset = of_fresh * recalled * reset * (1 - reset)
    of_keep = grad * (hidden - fresh) * keep * (1 - keep)
    sides = [tg.cat([of_reset, of_keep, last], 1) for last in (of_fresh, of_fresh * reset)]
    of_biases = [tg.sum(side, 0) if has_bias else None for side in sides]
    return _rounded(grad.dtype, *sides, grad * keep, *of_biases)
