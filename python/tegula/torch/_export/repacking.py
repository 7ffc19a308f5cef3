"""int4 weights that are packed for PyTorch's CPU kernel are stored by rows, which plans prefer."""

import torch
from torch import fx

import tegula as tg
from tegula import Tensor
from tegula.torch.lowering.operands import aten, convert
from tegula.torch.lowering.quantized_products import by_int4_codes, unpacked_int4
from tegula.torch.lowering.table import UnsupportedError, lowers

_PACKED = aten._weight_int4pack_mm_for_cpu.default

_LIBRARY = torch.library.Library("tegula_export", "DEF")
_LIBRARY.define("int4_by_rows(Tensor x, Tensor rows, int group, Tensor factors) -> Tensor")
_BY_ROWS = torch.ops.tegula_export.int4_by_rows.default


@lowers(_BY_ROWS)
def _in_a_plan(x: Tensor, rows: Tensor, group: int, factors: Tensor) -> Tensor:
    return convert(by_int4_codes(x, tg.bitcast(rows, tg.uint4).T, group, factors), x.dtype)


@tg.jit
def _by_rows(packed: Tensor) -> Tensor:
    codes = tg.cat([codes for _, codes in unpacked_int4(packed)], 1).T
    return convert(codes[:, ::2] | codes[:, 1::2] << 4, tg.uint8)


def repack_int4(constants: dict[fx.Node, tuple[str, torch.Tensor]]) -> None:
    """Changes those that only such products read, and the products with them."""
    for node, (name, tensor) in constants.items():
        users = list(node.users)
        if not users or any(user.target not in (_PACKED, _BY_ROWS) for user in users):
            continue
        places = {user.args.index(node) for user in users}
        if places == {3}:
            constants[node] = name, tensor.transpose(0, 1).contiguous().transpose(0, 1)
        elif places == {1}:
            try:
                constants[node] = f"{name}.by_rows", _by_rows(tensor.detach())
            except UnsupportedError:
                return
            for user in users:
                user.target = _BY_ROWS
