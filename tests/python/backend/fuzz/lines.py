"""The lines that programs are made of.

`{a}`, `{b}` and `{c}` stand for tensors, `{d}` and `{e}` for dims of `{a}`, `{k}` for a small
integer, `{f}` for a float, `{t}` for a dtype, and `{i}` for indices into any dim.
"""


def _each(text):
    return [line.strip() for line in text.strip().splitlines()]


VIEWS = _each("""
    {a}.transpose({d}, {e})
    {a}.movedim({d}, {e})
    {a}.select({d}, -1)
    {a}.narrow({d}, 1, 1)
    {a}[1:]
    {a}[:-1]
    {a}[..., ::2]
    {a}[..., 1:]
    {a}.unsqueeze({d})
    {a}.squeeze({d})
    {a}.flatten()
    {a}.flatten(1)
    {a}.reshape(-1, {a}.shape[-1])
    {a}.view(-1)
    {a}.diagonal(0, {d}, {e})
    {a}.unsqueeze(0).expand(2, *{a}.shape)
    {a}.expand_as({b})
    {a}.chunk(2, {d})[-1]
    {a}.unbind(-1)[1]
    {a}.unfold({d}, 2, 2)
    {a}.as_strided((2,), (1,))
    {a}.detach()
    {a}.contiguous()
    {a}.contiguous(memory_format=torch.channels_last)
    {a}.type_as({b})
    F.dropout({a}, 0.5, False)
""")

EXACT = _each("""
    {a} + {b}
    {a} - {b}
    {a} * {b}
    {a} * {b}.clone()
    {a} * ({b} + {k})
    {a} * {f}
    {k} - {a}
    -{a}
    {a}.square()
    {a}.clone()
    {a}.sum({d})
    {a}.sum({d}, keepdim=True)
    {a}.cumsum({d})
    {a}.flip({d})
    {a}.roll({k}, {d})
    {a}.roll({k})
    {a}.rot90(1, ({d}, {e}))
    {a}.tril()
    {a}.repeat_interleave(2, {d})
    {a}.tile(2)
    {a}.index_select({d}, {i})
    {a}[{i}]
    {a}[..., {i}]
    {a}.index_add({d}, {i}, {a}.index_select({d}, {i}))
    {a}.index_fill({d}, {i}, {k})
    {a}.masked_fill({b}, {k})
    {a} @ {b}.mT
    {a} * {a}.shape[{d}]
    torch.cat([{a}, {b}], {d})
    torch.stack([{a}, {b}], {d})
    torch.addcmul({a}, {b}, {c})
    torch.zeros_like({a}) + {b}
    F.linear({a}, {b})
    F.pad({a}, (1, {k}))
    F.pad({a}, (1, 1, 1, 0), mode='replicate')
    F.pad({a}, (1, 1), mode='reflect')
    F.channel_shuffle({a}, 2)
    F.pixel_shuffle({a}, 2)
    F.interpolate({a}, scale_factor=1.5)
    checkpoint(torch.mul, {a}, {b}, use_reentrant=False)
""")

# A last bit in their operands could change their results or gradients altogether.
ABRUPT = _each("""
    {a}.to({t})
    {a}.to({t})
    {a} > {b}
    {a} & {b}
    {a}.abs()
    {a}.relu()
    {a}.floor()
    {a}.clamp(-1, {k})
    {a}.amax({d})
    {a}.argmax({d})
    {a}.sort(dim={d}, stable=True)[0]
    {a} % 2
    torch.maximum({a}, {b})
    torch.where({c} > 0, {a}, {b})
    F.max_pool2d({a}, 2)
    F.hardtanh({a})
""")

INEXACT = _each("""
    {a}.sin()
    {a}.tanh()
    {a}.sigmoid()
    {a}.mean({d})
    {a}.var({d})
    {a}.softmax({d})
    {a}.log_softmax({d})
    {a}.logsumexp({d})
    {a} / ({b} * {b} + 1)
    torch.lerp({a}, {b}, 0.25)
    F.gelu({a})
    F.logsigmoid({a})
    F.softplus({a})
    F.glu({a}, {d})
    F.avg_pool2d({a}, 2)
    F.mse_loss({a}, {b}.expand_as({a}), reduction='none')
    F.layer_norm({a}, self.weight.shape, self.weight, eps=0.5)
    F.rms_norm({a}, self.weight.shape, self.weight, eps=0.5)
    F.group_norm({a}, 2, eps=0.5)
    F.instance_norm({a}, eps=0.5)
    F.batch_norm({a}, None, None, training=True, eps=0.5)
    F.batch_norm({a}, self.state, self.spread, self.weight, training=True, eps=0.5)
    F.interpolate({a}, scale_factor=1.2, mode='linear')
    F.interpolate({a}, size=(3, 5), mode='bilinear')
    F.interpolate({a}, scale_factor=1.5, mode='bicubic', align_corners=True)
""")

WRITES = _each("""
    {a}.add_({b})
    {a}.sub_({b}, alpha=2)
    {a}.mul_({b})
    {a}.mul_({f})
    {a}.add_({k})
    {a}.neg_()
    {a}.zero_()
    {a}.fill_({k})
    {a}.copy_({b})
    {a}.tril_()
    {a}.cumsum_({d})
    {a}.masked_fill_({b}, {k})
    {a}.index_fill_({d}, {i}, {k})
    {a}.addcmul_({b}, {c})
    {a}[0] = {k}
    {a}[-1] = {b}
    {a}[1:] += {b}[:-1]
    {a}[..., ::2] *= {k}
    {a}[{i}] = {f}
    {a}.transpose({d}, {e}).add_({b})
    {a}.detach().mul_({f})
    {a}.data.add_({k})
    torch.add({b}, {c}, out={a})
    self.state.mul_(0.5).add_({a}.detach().reshape(-1, self.state.shape[0]).sum(0))
""")

ABRUPT_WRITES = ["{a}.relu_()", "{a}.clamp_(max={k})", "{a}[{b} > 0] = {k}"]
