"""Lines that gather, scatter, scan and sort, for the generator of whole-tensor programs."""

FIRST_SEED = 1000
"""Lower seeds leave these ops out. They take more kernels, so a short run has only a few."""


def with_twin(code):
    return code, code.replace("tg.", "loops.")


def choose_dim(generator):
    """A tensor, one of its dims, and the size of that."""
    x = generator.tensor()
    dim = generator.dim(x)
    return x, dim, (generator.tensors[x] or [1])[dim]


def define(generator, code):
    """The name of a new line, or if that made no sense, of the latest tensor."""
    generator.try_line(code)
    return list(generator.tensors)[-1]


def indices(generator, source, size):
    """Indices that come from data, and so repeat."""
    dtype = generator.random.choice(["int32", "int64"])
    return define(generator, f"tg.cast({source}, tg.{dtype}) % {size}")


def mask_of(generator, index):
    return generator.random.choice(["", "", f", mask={index} % 3 != 1"])


def read(generator):
    x, dim, size = choose_dim(generator)
    if generator.random.random() < 0.5:
        i = indices(generator, x, size)
        return with_twin(f"tg.gather({x}, {dim}, {i}{mask_of(generator, i)})")
    i = indices(
        generator, f"tg.flatten({generator.tensor()})[:{generator.random.randrange(40)}]", size
    )
    return generator.random.choice([
        with_twin(f"tg.index_select({x}, {dim}, {i}{mask_of(generator, i)})"),
        with_twin(f"tg.index({x}, [-{i}]{mask_of(generator, i)})"),
        (f"tg.one_hot({i}, {size})",),
        (f"tg.searchsorted(tg.sort({i})[0], {x})",),
    ])  # fmt: skip


def write(generator):
    x, dim, size = choose_dim(generator)
    i = indices(generator, x, size)
    mask, first = mask_of(generator, i), f"{i}[(slice(None), *[0] * ({i}.ndim - 1))]"
    # Floats would add up in any order.
    return generator.random.choice([
        with_twin(f"tg.scatter({x}, {dim}, {i}, {x}[::-1]{mask})"),
        with_twin(f"tg.scatter({i}, {dim}, {i}, {i}, reduce='add'{mask})"),
        with_twin(f"tg.index_put({x}, [{first}], {x})"),
        with_twin(f"tg.index_add({i}, 0, {first}, {i})"),
        (f"tg.bincount(tg.flatten({i}), {size})",),
    ])  # fmt: skip


def order(generator):
    pick, (x, dim, size) = generator.random.choice, choose_dim(generator)
    part, flag, k = pick([0, 1]), pick([False, True]), min(pick([1, 2, 5, 16, 20]), size)
    return pick([
        (f"tg.{pick(['cumsum', 'cumsum', 'cumprod'])}({x}, {dim})",),
        (f"tg.cumsum({x}, {dim}, dtype=tg.float32)",),
        with_twin(f"tg.sort({x}, {dim}, {flag})[{part}]"),
        with_twin(f"tg.topk({x}, {k}, {dim}, {flag})[{part}]"),
        with_twin(f"tg.sort_runs({x}, {pick([3, 32])}, dim={dim}, descending={flag})[{part}]"),
    ])  # fmt: skip


def combine(generator):
    pick, (x, dim, _) = generator.random.choice, choose_dim(generator)
    part, flag = pick([0, 1]), pick([False, True])
    pair = f"({x}, tg.cast({pick([x, generator.tensor()])}, tg.float32))"
    mixed = "lambda l, r: (tg.where(r[1] > 0, r[0], l[0]), l[1] * 0.5 + r[1])"
    apart = "lambda l, r: (tg.maximum(l[0], r[0]), l[1] + r[1])"
    return pick([
        (f"tg.associative_scan({mixed}, {pair}, {dim}, reverse={flag})[{part}]",),
        (f"tg.add(*tg.associative_scan({mixed}, {pair}, {dim}, reverse={flag}))",),
        (f"tg.reduce({apart}, {pair}, {dim}, (False, 2), {flag})[{part}]",),
        (f"tg.{pick(['cummax', 'cummin'])}({x}, {dim})[{part}]",),
        (f"tg.logcumsumexp({x}, {dim})",),
    ])  # fmt: skip


def draw(generator):
    x = generator.tensor()
    return (f"tg.uniform({x}.shape, {x}.numel())",)


def other_primitive(generator):
    x, y = generator.tensor(), generator.operand()
    return (generator.random.choice([f"tg.copysign({x}, {y})", f"tg.add({x}, {y}, alpha=3)"]),)


MAKERS = [read, read, write, write, order, order, combine, draw, other_primitive]
