"""RNN, GRU and LSTM, as a loop over the steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

from tensorsh.bridges.onnx_import.converter import Converter, imports
from tensorsh.ir.ambient import ops
from tensorsh.ir.tensor import Tensor

# Each with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: ops.relu(x), ()),
    "tanh": (lambda x: ops.tanh(x), ()),
    "sigmoid": (lambda x: ops.sigmoid(x), ()),
    "softplus": (lambda x: ops.softplus(x), ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "elu": (lambda a, x: ops.elu(x, a), (1.0,)),
    "leakyrelu": (lambda a, x: ops.leaky_relu(x, a), (0.01,)),
    "thresholdedrelu": (lambda a, x: ops.where(x > a, x, 0), (1.0,)),
    "affine": (lambda a, b, x: a * x + b, (1.0, 0.0)),
    "scaledtanh": (lambda a, b, x: a * ops.tanh(b * x), (1.0, 1.0)),
    "hardsigmoid": (lambda a, b, x: ops.clip(a * x + b, 0, 1), (0.2, 0.5)),
}


class _Cell:
    """One direction. A step takes the projected input and the states, and gives the new states."""

    def __init__(
        self, weight: Tensor, bias: Any, peepholes: Any, functions: Sequence[Any], clip: Any
    ) -> None:
        self.weight, self.bias, self.peepholes = weight, bias, peepholes
        self.functions, self.clip = functions, clip

    def gate(self, function: int, x: Tensor) -> Any:
        return self.functions[function](ops.clip(x, -self.clip, self.clip) if self.clip else x)

    def rnn(self, x: Tensor, h: Tensor) -> Any:
        return (self.gate(0, x + ops.linear(h, self.weight, self.bias)),)

    def gru(self, x: Tensor, h: Tensor, linear_before_reset: int = 0) -> Any:
        xz, xr, xh = ops.split(x, 3, -1)
        hz, hr, hh = ops.split(ops.linear(h, self.weight, self.bias), 3, -1)
        update, reset, last = self.gate(0, xz + hz), self.gate(0, xr + hr), 2 * h.shape[-1]
        if linear_before_reset:
            hh = reset * hh
        else:
            hh = ops.linear(reset * h, self.weight[last:], self.bias[last:])
        return ((1 - update) * self.gate(1, xh + hh) + update * h,)

    def lstm(self, x: Tensor, h: Tensor, c: Tensor, input_forget: int = 0) -> Any:
        i, o, f, new = ops.split(x + ops.linear(h, self.weight, self.bias), 4, -1)
        if self.peepholes:
            i, f = i + self.peepholes[0] * c, f + self.peepholes[2] * c
        i = self.gate(0, i)
        c = (1 - i if input_forget else self.gate(0, f)) * c + i * self.gate(1, new)
        o = o + self.peepholes[1] * c if self.peepholes else o
        return self.gate(0, o) * self.functions[2](c), c


def _functions(names: Sequence[str], *parameters: Iterator[float]) -> Iterator[Any]:
    for name in names:
        function, defaults = _ACTIVATIONS[name.lower()]
        yield partial(function, *map(next, parameters, defaults))


def _recurrent(op: str, usual: Sequence[str]) -> Converter:
    def convert(
        x: Tensor,
        input_weight: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        lengths: Tensor | None = None,
        initial_h: Tensor | None = None,
        initial_c: Tensor | None = None,
        peepholes: Tensor | None = None,
        *,
        hidden_size: int = 0,
        direction: Literal["forward", "reverse", "bidirectional"] = "forward",
        layout: int = 0,
        clip: float = 0,
        activations: Sequence[str] = (),
        activation_alpha: Sequence[float] = (),
        activation_beta: Sequence[float] = (),
        **options: int,
    ) -> Any:
        directions, gates, size = weight.shape
        x = ops.swapaxes(x, 0, 1) if layout else x
        bias = ops.zeros((directions, 2 * gates), x.dtype) if bias is None else bias
        names = activations or [*usual] * directions
        functions = list(_functions(names, iter(activation_alpha), iter(activation_beta)))
        results = []
        for d in range(directions):
            holes = None if peepholes is None else ops.split(peepholes[d], 3)
            cell = _Cell(weight[d], bias[d, gates:], holes, functions[d * len(usual) :], clip)
            states = [
                ops.zeros((x.shape[1], size), x.dtype) if s is None else ops.take(s, d, layout)
                for s in (initial_h, initial_c)[: 1 + (op == "LSTM")]
            ]
            projected, outputs = ops.linear(x, input_weight[d], bias[d, :gates]), {}
            for t in range(x.shape[0])[:: -1 if d or direction == "reverse" else 1]:
                new = getattr(cell, op.lower())(projected[t], *states, **options)
                outputs[t] = new[0]
                if lengths is not None:
                    going = (lengths > t)[:, None]
                    outputs[t] = ops.where(going, new[0], 0)
                    new = [ops.where(going, *pair) for pair in zip(new, states, strict=True)]
                states = new
            results.append([ops.stack([outputs[t] for t in sorted(outputs)], layout), *states])
        y, *last = zip(*results, strict=True)
        return ops.stack(y, 1 + layout), *(ops.stack(states, layout) for states in last)

    return imports(op)(convert)


_rnn = _recurrent("RNN", ["tanh"])
_gru = _recurrent("GRU", ["sigmoid", "tanh"])
_lstm = _recurrent("LSTM", ["sigmoid", "tanh", "tanh"])
