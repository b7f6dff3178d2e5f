"""Run RNN, GRU and LSTM nodes in torch's own layers, or in a loop for the settings that those lack."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from jostle.models.adapters.onnx.in_torch import elementwise
from jostle.models.adapters.onnx.in_torch.program import Node, Operator
from jostle.models.gradients.source import NoGradient

State = tuple[Tensor, ...]  # It holds the hidden values and an LSTM's cells, each of shape (batch, size).
Activation = Callable[[Tensor], Tensor]

_USUAL_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_GATES_IN_TORCH_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}
_TORCH_LAYERS: dict[str, Callable[..., State]] = {"RNN": torch.rnn_tanh, "GRU": torch.gru, "LSTM": torch.lstm}
_OPERATOR_NAMES = {name.lower(): name for name in elementwise.OPERATORS}
_TAKE_ALPHA_AND_BETA = ("affine", "hardsigmoid", "scaledtanh")
_TAKE_ALPHA = ("elu", "leakyrelu", "thresholdedrelu", *_TAKE_ALPHA_AND_BETA)


@dataclass(frozen=True)
class _Cell:
    """A cell holds the weights and activations of one direction. The gates are in ONNX's order."""

    node: Node
    input_weight: Tensor
    hidden_weight: Tensor
    input_bias: Tensor
    hidden_bias: Tensor
    peepholes: Tensor | None
    activations: list[Activation]

    def is_in_torch(self) -> bool:
        node = self.node
        names = [name.lower() for name in node.get("activations", [])]
        usual = _USUAL_ACTIVATIONS[node.operator]
        if names not in ([], usual, usual * 2) or node.get("clip") or node.get("input_forget"):
            return False
        return self.peepholes is None and (node.operator != "GRU" or bool(node.get("linear_before_reset")))

    def run_in_torch(self, x: Tensor, state: State) -> tuple[Tensor, State]:
        order = _GATES_IN_TORCH_ORDER[self.node.operator]
        weights = (self.input_weight, self.hidden_weight, self.input_bias, self.hidden_bias)
        reordered = [torch.cat([weight.chunk(len(order))[gate] for gate in order]) for weight in weights]
        first = [part[None].contiguous() for part in state]
        layer = _TORCH_LAYERS[self.node.operator]
        # Only in training mode does cuDNN give a gradient. Without dropout, that mode changes nothing else.
        settings = {"num_layers": 1, "dropout": 0.0, "train": True, "bidirectional": False, "batch_first": False}
        outputs, *last = layer(x, first if len(first) > 1 else first[0], reordered, has_biases=True, **settings)
        return outputs, tuple(part[0] for part in last)

    def run_in_steps(self, x: Tensor, state: State, is_live: Tensor | None) -> tuple[Tensor, State]:
        """`is_live` is false where a sequence has ended. There the state is kept, and the output is zero."""
        steps: dict[str, Callable[..., State]] = {"RNN": self._rnn_step, "GRU": self._gru_step, "LSTM": self._lstm_step}
        step = steps[self.node.operator]
        outputs = []
        for time, from_input in enumerate(F.linear(x, self.input_weight, self.input_bias)):
            following = step(from_input, *state)
            if is_live is not None:
                following = tuple(torch.where(is_live[time], new, old) for new, old in zip(following, state))
            state = following
            outputs.append(state[0])
        return torch.stack(outputs) if is_live is None else torch.stack(outputs) * is_live, state

    def _clipped(self, x: Tensor) -> Tensor:
        limit = self.node.get("clip")
        return x.clamp(-limit, limit) if limit else x

    def _rnn_step(self, from_input: Tensor, hidden: Tensor) -> State:
        (activation,) = self.activations
        return (activation(self._clipped(from_input + F.linear(hidden, self.hidden_weight, self.hidden_bias))),)

    def _gru_step(self, from_input: Tensor, hidden: Tensor) -> State:
        gate, activation = self.activations
        split = 2 * hidden.shape[1]
        gates = from_input[:, :split] + F.linear(hidden, self.hidden_weight[:split], self.hidden_bias[:split])
        update, reset = gate(self._clipped(gates)).chunk(2, 1)
        weight, bias = self.hidden_weight[split:], self.hidden_bias[split:]
        if self.node.get("linear_before_reset"):
            from_hidden = reset * F.linear(hidden, weight, bias)
        else:
            from_hidden = F.linear(reset * hidden, weight, bias)
        candidate = activation(self._clipped(from_input[:, split:] + from_hidden))
        return ((1 - update) * candidate + update * hidden,)

    def _lstm_step(self, from_input: Tensor, hidden: Tensor, cells: Tensor) -> State:
        gate, activation, output_activation = self.activations
        gates = from_input + F.linear(hidden, self.hidden_weight, self.hidden_bias)
        admit, emit, keep, candidate = gates.chunk(4, 1)
        admit_peephole, emit_peephole, keep_peephole = (0, 0, 0) if self.peepholes is None else self.peepholes.chunk(3)
        admit = gate(self._clipped(admit + admit_peephole * cells))
        keep = 1 - admit if self.node.get("input_forget") else gate(self._clipped(keep + keep_peephole * cells))
        cells = keep * cells + admit * activation(self._clipped(candidate))
        return gate(self._clipped(emit + emit_peephole * cells)) * output_activation(cells), cells


def _activations(node: Node, directions: int) -> list[Activation]:
    """List the activations of all directions. Each takes the next alpha and beta, if it has any use for them."""
    alphas, betas = list(node.get("activation_alpha", [])), list(node.get("activation_beta", []))
    activations: list[Activation] = []
    for name in map(str.lower, node.get("activations") or _USUAL_ACTIVATIONS[node.operator] * directions):
        if name not in _OPERATOR_NAMES:
            raise NoGradient(f"the ONNX operator {node.operator} is not supported with the activation {name}")
        settings = {}
        if name in _TAKE_ALPHA and alphas:
            settings["alpha"] = alphas.pop(0)
        if name in _TAKE_ALPHA_AND_BETA and betas:
            settings["beta"] = betas.pop(0)
        operator = _OPERATOR_NAMES[name]
        activations.append(partial(elementwise.OPERATORS[operator], Node(operator, (), (), settings)))
    return activations


def _run(cell: _Cell, x: Tensor, state: State, is_live: Tensor | None, backwards: bool) -> tuple[Tensor, State]:
    if backwards:
        outputs, state = _run(cell, x.flip(0), state, None if is_live is None else is_live.flip(0), backwards=False)
        return outputs.flip(0), state
    if is_live is None and cell.is_in_torch():
        return cell.run_in_torch(x, state)
    return cell.run_in_steps(x, state, is_live)


def _recurrent(
    node: Node,
    x: Tensor,
    input_weights: Tensor,
    hidden_weights: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first_hidden: Tensor | None = None,
    first_cells: Tensor | None = None,
    peepholes: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """`x` has the shape (time, batch, features). The weights and states have a first axis for the direction."""
    if node.get("layout"):
        raise NoGradient(f"the ONNX operator {node.operator} is not supported with the batch on its first axis")
    directions, gates, size = hidden_weights.shape
    biases = x.new_zeros(directions, 2 * gates) if biases is None else biases
    given = [first_hidden, first_cells] if node.operator == "LSTM" else [first_hidden]
    # A graph that was saved for one row holds the first state of one row.
    first = [(x.new_zeros(()) if part is None else part).expand(directions, x.shape[1], size) for part in given]
    is_live = None
    if lengths is not None and bool((lengths < len(x)).any()):
        is_live = (torch.arange(len(x), device=x.device)[:, None] < lengths)[..., None]
    activations, each = _activations(node, directions), len(_USUAL_ACTIVATIONS[node.operator])

    results = []
    for direction in range(directions):
        cell = _Cell(
            node,
            input_weight=input_weights[direction],
            hidden_weight=hidden_weights[direction],
            input_bias=biases[direction, :gates],
            hidden_bias=biases[direction, gates:],
            peepholes=None if peepholes is None else peepholes[direction],
            activations=activations[direction * each : (direction + 1) * each],
        )
        backwards = direction == 1 or node.get("direction") == "reverse"
        results.append(_run(cell, x, tuple(part[direction] for part in first), is_live, backwards))
    outputs, last_states = zip(*results)
    return torch.stack(outputs, 1), *(torch.stack(parts) for parts in zip(*last_states))


OPERATORS: dict[str, Operator] = dict.fromkeys(_USUAL_ACTIVATIONS, _recurrent)
