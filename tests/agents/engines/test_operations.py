"""Each of torch's operations that kernels do gives torch's outputs and gradients."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from agentctl.agents.engines.fast.compiler.program import Program, rehearsing
from agentctl.agents.engines.fast.graphs import composites, recorder
from agentctl.agents.engines.fast.graphs.operations import OPERATIONS
from agentctl.agents.engines.fast.graphs.unsupported import Unsupported
from agentctl.agents.engines.fast.networks import supervisor
from agentctl.agents.engines.fast.networks.parameters import Parameters
from agentctl.agents.engines.fast.networks.traced import Traced, TracedPass

WIDTH = 120


class Case(nn.Module):
    """A function of a tensor of that shape, and of some layers."""

    def __init__(self, function, *layers, shape=(4, 5, 6)):
        super().__init__()
        self.function, self.layers, self.shape = function, nn.ModuleList(layers), shape

    def forward(self, rows):
        found = self.function(rows.view(len(rows), *self.shape), *self.layers)
        parts = found if isinstance(found, tuple) else [found]
        return torch.cat([part.float().reshape(len(rows), -1) for part in parts], 1)


def in_turn(*layers, shape=(4, 5, 6)):
    return Case(lambda x, network: network(x), nn.Sequential(*layers), shape=shape)


def written_in_parts(x):
    out = torch.zeros(len(x), 4, 7)
    out[:, 1:3, :5] = x[:, :2, :, 0]
    out[:, 2] += x[:, 3, 0, :1]
    out[:, 0].fill_(2)
    out[out > 1.5] = -1
    kept = out.clone()
    out[:, 3].zero_()
    return out, kept


def looked_up(x, table):
    index = (x[:, 0, 0].abs() * 3).clamp(max=4).long()
    rows = torch.arange(len(x))
    return (
        *(table(index), x[:, 0].gather(1, index[:, None].expand(-1, 3, -1))),
        *(x[:, [0, -1, 0]], x[rows, index[:, 0] % 4], x.index_select(2, torch.tensor([4, 1]))),
        torch.zeros(len(x), 5).scatter(1, index[:, :1], 1.0),
    )


def attended(x, attention):
    x, is_absent = x.flatten(1, 2), x.flatten(1, 2)[..., 0] > 0.5
    is_absent[:, 0] = False
    causal = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    return *attention(x, x, x, key_padding_mask=is_absent), causal


def cases():
    series, flat = (20, 6), (WIDTH,)
    activations = [nn.ReLU(), nn.Tanh(), nn.Sigmoid(), nn.SiLU(), nn.GELU(), nn.GELU("tanh")]
    activations += [nn.LeakyReLU(0.2), nn.ELU(0.5), nn.SELU(), nn.Softplus(2), nn.Mish()]
    activations += [nn.ReLU6(), nn.Hardswish(), nn.PReLU(4), nn.Softmax(2), nn.LogSoftmax(-1)]
    return {
        "activations": Case(lambda x, *each: tuple(f(x * 2) for f in each), *activations),
        "arithmetic": Case(
            lambda x: (
                *(x + x[:, :1], torch.sub(x, x[..., :1], alpha=2), 1 - x, -x, x / (x * x + 1)),
                *(x.abs().sqrt(), x.exp(), x.expm1(), x.abs().log1p(), x.sin(), x.cos(), 2**x),
                *(x**2, x**3, (x.abs() + 1) ** -1.5, (x.abs() + 1).rsqrt(), 1 / (x.abs() + 1)),
                *(x.clamp(-0.5, 0.7), x.clamp_min(0), x.clamp_max(0), torch.addcmul(x, x, x)),
                *(torch.maximum(x, x.flip(1)), torch.minimum(x, x.flip(2, 3)), x.sign()),
                *(x.round(), x.floor(), x.ceil(), x.trunc(), x.detach() // 0.7, x % 0.7),
            )
        ),
        "logic": Case(
            lambda x: (
                *(
                    torch.where((x > 0) & (x <= 1), x, x * 2),
                    x.masked_fill(~(x >= 0) | (x < -1), 3),
                ),
                *((x == x.flip(1)).any(1), (x.floor() != 0).all(2), x.isnan(), x.isinf()),
                *(torch.logical_not(x.relu()), torch.logical_and(x.relu(), x), (x > 0).sum(3)),
            )
        ),
        "reductions": Case(
            lambda x: (
                *(x.sum((1, 3)), x.mean(2), x.var(-1), x.std((1, 2), correction=0), x.amin(1)),
                *(x.amax((2, 3)), *x.max(1), *x.min(3, True), x.argmax(2), x.argmin(1)),
                *(functional.normalize(x, dim=2), x.norm(1, dim=3)),
            )
        ),
        "shapes": Case(
            lambda x: (
                *(x.permute(0, 3, 1, 2), x[:, 1:, ::2, -2], torch.stack(x.unbind(1)[:2], -1)),
                *(torch.cat(x.chunk(3, 3)[::-1], 2), x.repeat(1, 2, 1, 2), x.unfold(3, 3, 2)),
                functional.pad(x, (1, -2, 0, 2), value=0.5),
                functional.pad(x, (1, 2, 1, 0), mode="circular"),
            )
        ),
        "others": Case(
            lambda x, layer: (
                *(x.tril(), x.triu(1), x.roll((1, -2), (1, 3)), torch.diag_embed(x[:, 0])),
                *(x.diagonal(0, 2, 3), x.cumsum(2), x.logsumexp((1, 3)), functional.glu(x)),
                *(
                    x.lerp(x.flip(1), 0.3),
                    (x.abs() + 1).log2(),
                    (x / x.relu()).detach().nan_to_num(1, 2, 3),
                ),
                *((x * 1e-9).log1p() * 1e9, (x * 1e-9).expm1() * 1e9, layer(x)),
                functional.one_hot((x[:, 0, 0] > 0).long(), 3),
                ((x * 3).round() * 0.1).detach() // 0.1,
            ),
            nn.utils.parametrizations.weight_norm(nn.Linear(6, 2)),
        ),
        "written in parts": Case(written_in_parts),
        "looked up": Case(looked_up, nn.Embedding(5, 19, padding_idx=1)),
        "products": Case(
            lambda x, layer: (
                *(layer(x), x @ x.transpose(2, 3), x @ layer.weight[0]),
                torch.einsum("ncij,ndij->ncd", x, x),
            ),
            nn.Linear(6, 70),
        ),
        "deep and wide": in_turn(nn.Linear(WIDTH, 300), nn.Tanh(), nn.Linear(300, 64), shape=flat),
        "convolutions": in_turn(
            nn.Conv2d(4, 18, (2, 3), padding=(1, 2), dilation=(1, 2)),
            nn.ReLU(inplace=True),
            nn.Conv2d(18, 6, 2, stride=(2, 3), groups=3, bias=False),
            nn.Conv2d(6, 3, 2, padding="same"),
        ),
        "1d": in_turn(nn.Conv1d(20, 7, 2, stride=2), nn.MaxPool1d(2), shape=series),
        "3d": in_turn(nn.Conv3d(2, 3, 2, padding=1), shape=(2, 3, 4, 5)),
        "pooling": Case(
            lambda x, *each: tuple(pool(x) for pool in each),
            *(nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2)),
            nn.AvgPool2d(3, 2, 1, ceil_mode=True),
            nn.AvgPool2d(3, 1, 1, count_include_pad=False),
            *(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((2, 4)), nn.AdaptiveMaxPool2d((1, 2))),
        ),
        "normalisation": Case(
            lambda x, first, *each: tuple(norm(first(x)) for norm in each),
            nn.Conv2d(4, 4, 1, bias=False),
            *(nn.LayerNorm([5, 6]), nn.LayerNorm(6, elementwise_affine=False), nn.RMSNorm(6)),
            *(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True)),
        ),
        "noise": Case(
            lambda x, *each: (
                *(drop(x) for drop in each),
                x + torch.randn_like(x),
                torch.rand_like(x),
                x * torch.randn(6) + torch.rand(6),
            ),
            *(nn.Dropout(0.3), nn.Dropout2d(0.5)),
        ),
        "attention": Case(attended, nn.MultiheadAttention(6, 2, dropout=0.2, batch_first=True)),
        "transformer": in_turn(nn.TransformerEncoderLayer(6, 2, 9, batch_first=True), shape=series),
        "recurrent": Case(
            lambda x, lstm, gru: (lstm(x[:, :3])[0], gru(x[:, :3])[1].transpose(0, 1)),
            nn.LSTM(6, 5, 2, batch_first=True, bidirectional=True),
            nn.GRU(6, 17, batch_first=True),
            shape=series,
        ),
    }


def on_kernels(module, rows, grads=None, *, is_training):
    """Returns the outputs, and the gradient at the rows, of a second run, which has no check."""
    parameters = Parameters(modules=[module])
    traced, before = Traced(module, [module], parameters), parameters.values.copy()
    with Program() as program:
        made = TracedPass(traced, [rows], is_training=is_training, wants_input_grads=True)
        at_rows = None if grads is None else made.backward([grads])
    for _ in range(3):
        parameters.values[...] = before
        torch.manual_seed(1)
        program.run()
    return made.outputs[0][:, : made.sizes[0]], at_rows, traced, parameters


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "count", "is_training"),
    [(name, 7, True) for name in cases()]
    + [(name, 2, False) for name in cases() if name != "noise"],
)
def test_outputs_gradients_and_buffers_are_torchs(name, count, is_training):
    torch.manual_seed(0)
    module, rows = cases()[name], torch.randn(count, WIDTH, requires_grad=True)
    with torch.no_grad():
        for tensor in module.parameters():
            tensor += torch.randn_like(tensor) * 0.1
    grads = torch.randn_like(module.eval()(rows))
    outputs, at_rows, traced, parameters = on_kernels(
        module, rows.detach().numpy(), grads.numpy(), is_training=is_training
    )
    assert traced.verdict.is_right
    torch.manual_seed(1)
    wanted = module.train(is_training)(rows)
    wanted.backward(grads)
    pairs = [(outputs, wanted), (at_rows[:, :WIDTH], rows.grad)]
    pairs += [(parameters.copy_of(tensor)[1], tensor.grad) for tensor in module.parameters()]
    pairs += [(parameters.copy_of(tensor)[0], tensor) for tensor in module.buffers()]
    for ours, theirs in pairs:
        theirs = theirs.detach().numpy()
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5 * max(abs(theirs).max(), 1))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", sorted(cases().keys() - {"noise"}))
def test_a_row_has_the_same_bits_alone_and_among_others(name):
    module, rows = cases()[name], np.random.default_rng(0).standard_normal((9, WIDTH), np.float32)
    together, alone = (on_kernels(module, some, is_training=False)[0] for some in (rows, rows[4:5]))
    assert together[4].tobytes() == alone[0].tobytes()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_every_entry_of_the_tables_has_a_case(monkeypatch):
    seen = set()
    monkeypatch.setattr(
        recorder,
        "composite_for",
        lambda op, name: seen.add(name) or composites.composite_for(op, name),
    )
    for module in cases().values():
        with rehearsing():
            traced = Traced(module, [module], Parameters(modules=[module]))
            rows = np.zeros((2, WIDTH), np.float32)
            made = TracedPass(traced, [rows], is_training=True, wants_input_grads=True)
            made.backward(made.outputs)
    assert sorted({*OPERATIONS, *composites.COMPOSITES} - seen) == []


def counts_calls(x, layer):
    layer.calls = getattr(layer, "calls", 0) + 1
    return x


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, layer: x.sort()[0], "torch's operation sort at test_operations.py:"),
        (lambda x, layer: x if x.sum() > 0 else -x, "depends on a tensor's values at test_op"),
        (lambda x, layer: x * x.detach().numpy().max(), "depends on a tensor's values at test_op"),
        (lambda x, layer: x * x.tolist()[0][0][0][0], "depends on a tensor's values at test_op"),
        (lambda x, layer: x[x > 0].sum() + x, "torch's operation index at test_op"),
        (lambda x, layer: x.double(), "the type torch.float64 at test_op"),
        (lambda x, layer: layer(x), "a transposed convolution at test_op"),
        (lambda x, layer: x * layer.bias.data.mul_(2)[0], "mul_ on an input, a weight"),
        (lambda x, layer: nn.Linear(6, 2)(x), "at test_op"),
        (lambda x, layer: x * np.random.rand(), "changes the state of NumPy's random numbers"),
        (counts_calls, "changes ConvTranspose2d.calls"),
        (lambda x, layer: layer.seen.append(1) or x, "changes ConvTranspose2d.seen"),
        (lambda x, layer: vars(layer.notes).update(n=1) or x, "changes SimpleNamespace.n"),
        (lambda x, layer: x * layer.generator.random(), "changes ConvTranspose2d.generator"),
        (lambda x, layer: torch.bernoulli(x.sigmoid()), "at test_op"),
        (lambda x, layer: torch.normal(x, 0.1), "torch's operation normal at test_op"),
        (lambda x, layer: functional.dropout(x), "draws noise or changes a buffer as it acts"),
        (lambda x, layer: x / x.abs().max(), "mixes the observations of a batch"),
        (lambda x, layer: x.cumsum(0), "mixes the observations of a batch"),
    ],
)
def test_what_kernels_cannot_follow_is_named(function, reason):
    module = Case(function, nn.ConvTranspose2d(4, 2, 2))
    (layer,), state = module.layers, np.random.get_state()
    layer.seen, layer.notes, layer.generator = [], SimpleNamespace(), np.random.default_rng(0)
    with pytest.raises(Unsupported, match=reason), rehearsing():
        on_kernels(module, np.zeros((2, WIDTH), np.float32), is_training=False)
    assert not (hasattr(layer, "calls") or layer.seen or vars(layer.notes))
    assert layer.generator.random() == np.random.default_rng(0).random()
    np.testing.assert_equal(np.random.get_state(), state)


def test_an_index_out_of_range_is_an_error_after_the_first_batch_too():
    module = Case(lambda x, table: table(x.long()), nn.Embedding(5, 3))
    rows = np.zeros((2, WIDTH), np.float32)
    with Program() as program:
        TracedPass(
            Traced(module, [module], Parameters(modules=[module])), [rows], is_training=False
        )
    program.run()
    for index in (5, -1, np.nan):
        rows[1, 3] = index
        with pytest.raises(IndexError, match="out of range"):
            program.run()


class Doubled(torch.autograd.Function):
    """Its gradient depends on something that no recording sees."""

    factor = 1.0

    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, grad):
        return grad * Doubled.factor


def test_torch_takes_over_where_its_first_gradients_differ(monkeypatch, capsys):
    module, rows = Case(lambda x: Doubled.apply(x)), np.ones((2, WIDTH), np.float32)
    with Program() as program:
        traced = Traced(module, [module], Parameters(modules=[module]))
        at_rows = TracedPass(traced, [rows], is_training=True, wants_input_grads=True).backward(
            [rows]
        )
    for factor in (2.0, 3.0):
        monkeypatch.setattr(Doubled, "factor", factor)
        program.run()
        assert (at_rows[:, :WIDTH] == factor).all()
    assert capsys.readouterr().err.count("gradients for Case differ from torch's") == 1


def test_torch_takes_over_where_outputs_come_to_differ(capsys):
    scale = [1.0]
    module, rows = Case(lambda x: x * scale[0]), np.ones((2, WIDTH), np.float32)
    module.register_buffer("far_larger_than_the_outputs", torch.tensor(1e9))
    with Program() as program:
        traced = Traced(module, [module], Parameters(modules=[module]))
        made = TracedPass(traced, [rows], is_training=True, wants_input_grads=True)
        at_rows = made.backward([rows])
    with Program() as acting:
        other = TracedPass(traced, [rows], is_training=False)
    program.run()
    acting.run()
    scale[0] = 2.0
    for _ in range(supervisor.BACKOFF + 2):
        program.run()
    assert (made.outputs[0][:, :WIDTH] == 2).all() and (at_rows[:, :WIDTH] == 2).all()
    acting.run()
    assert (other.outputs[0][:, :WIDTH] == 2).all()
    assert capsys.readouterr().err.count("outputs for Case differ from torch's") == 1
