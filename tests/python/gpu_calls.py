"""Calls a jit function on the GPU with NumPy arrays in and out, as tests do on the CPU."""

import numpy as np

import tegula as tg
from cuda_device import to_device, to_host


def map_leaves(convert, tree):
    if isinstance(tree, dict):
        return {key: map_leaves(convert, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        items = [map_leaves(convert, item) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    return convert(tree)


def element_aligned(array):
    """A GPU cannot load an element across its natural boundary. This is as odd as it allows."""
    if array.ctypes.data % array.itemsize == 0:
        return array
    shifted = np.empty(array.size + 1, array.dtype)[1:].reshape(array.shape)
    shifted[...] = array
    return shifted


def on_gpu(method, *arguments):
    """`method(*arguments)` with the arrays on the GPU. Its writes show in the host's arrays."""
    sent = []

    def send(leaf):
        if not isinstance(leaf, np.ndarray):
            return leaf
        sent.append((leaf, to_device(element_aligned(leaf))))
        return sent[-1][1]

    def fetch(leaf):
        same = [host for host, device in sent if device is leaf]
        return same[0] if same else to_host(leaf) if isinstance(leaf, tg.DeviceArray) else leaf

    results = method(*map_leaves(send, arguments))
    tg.synchronize()
    for host, device in sent:
        if host.flags.writeable:
            host[...] = to_host(device)
    return map_leaves(fetch, results)


def tensors_on_gpu(function):
    """The function on the GPU, for PyTorch's tensors of dtypes that NumPy has. It gives a tuple."""
    import torch

    def run(*arguments):
        arrays = (x.numpy() if isinstance(x, torch.Tensor) else x for x in arguments)
        return tuple(map(torch.as_tensor, on_gpu(function, *arrays)))

    return run
