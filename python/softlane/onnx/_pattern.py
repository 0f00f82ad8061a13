"""Attention as exporters spell it: MatMul, scaling, masks, Softmax and MatMul, among Transposes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from softlane.onnx._graph import DOMAIN, Graph, Unsupported, attribute, is_standard
from softlane.onnx._operators import MAX_RANK, check_head_size

# A score this low has no weight beside any ordinary one, so a Where that fills it in hides a key.
HIGHEST_FILL = -1e30

# Add and Where nodes, each with the index of the input that is the scores.
Masks = list[tuple[NodeProto, int]]


@dataclass
class Scores:
    """How a Softmax's input comes from a MatMul. Steps are in the order that they run."""

    product: NodeProto
    factors: list[tuple[str, str]] = field(default_factory=list)  # "Mul" or "Div", and by what
    masks: Masks = field(default_factory=list)


def _scaling(graph: Graph, node: NodeProto | None) -> tuple[str, tuple[str, str]] | None:
    """If the node multiplies or divides by one number: its other input, and that factor."""
    if node is None or not is_standard(node, "Mul", "Div"):
        return None
    for side in (1, 0) if node.op_type == "Mul" else (1,):
        if graph.shape(node.input[side]) in ([], [1]):
            return node.input[1 - side], (node.op_type, node.input[side])
    return None


def _is_no_op(graph: Graph, node: NodeProto) -> bool:
    if is_standard(node, "Cast"):
        return graph.element_type(node.input[0]) == graph.element_type(node.output[0])
    return is_standard(node, "Identity")


def _fills_with(graph: Graph, value: str, low: float, high: float) -> bool:
    """Whether the value is a constant single number from `low` to `high`."""
    node = graph.producer(value)
    if node is not None and is_standard(node, "Cast"):  # exporters cast their constants
        return graph.element_type(value) == TensorProto.FLOAT and _fills_with(
            graph, node.input[0], low, high
        )
    number = graph.constant(value)
    if number is None or number.size != 1 or number.ndim > 1:
        return False
    return low <= float(number.astype(np.float64).item()) <= high


def _trace_scores(graph: Graph, value: str) -> Scores:
    node = graph.producer(value)
    if node is None:
        raise Unsupported("its input does not come from a MatMul")
    if graph.uses(value) > 1:
        raise Unsupported("the scores are used elsewhere too")
    if graph.is_replaced(node):
        raise Unsupported("its input is the result of another attention")
    if is_standard(node, "MatMul"):
        return Scores(node)
    if _is_no_op(graph, node):
        return _trace_scores(graph, node.input[0])
    if scaling := _scaling(graph, node):
        scores = _trace_scores(graph, scaling[0])
        if scores.masks:
            raise Unsupported("the scores are scaled after they are masked")
        scores.factors.append(scaling[1])
        return scores
    sides = []
    if is_standard(node, "Add"):
        sides = [0, 1]
    elif is_standard(node, "Where"):
        sides = [s for s in (1, 2) if _fills_with(graph, node.input[3 - s], -np.inf, HIGHEST_FILL)]
    reasons = []
    for side in sides:
        try:
            scores = _trace_scores(graph, node.input[side])
        except Unsupported as reason:
            reasons.append(reason)
        else:
            scores.masks.append((node, side))
            return scores
    raise reasons[0] if reasons else Unsupported(f"its input goes through {node.op_type}")


def _after_nan_guard(graph: Graph, weights: str) -> str | None:
    """PyTorch exports Where(IsNaN(w), 0, w) for rows that see nothing. Return its output."""
    users = {n.op_type: n for n in graph.consumers(weights) if is_standard(n, "IsNaN", "Where")}
    test, choice = users.get("IsNaN"), users.get("Where")
    if graph.uses(weights) != 2 or test is None or choice is None:
        return None
    is_guard = choice.input[0] == test.output[0] and choice.input[2] == weights
    if is_guard and graph.uses(test.output[0]) == 1 and _fills_with(graph, choice.input[1], 0, 0):
        return str(choice.output[0])
    return None


def _trace_weights(graph: Graph, weights: str) -> tuple[NodeProto, bool]:
    """Return the MatMul with the values, and whether NaN weights are made 0 on the way."""
    if guarded := _after_nan_guard(graph, weights):
        return _trace_weights(graph, guarded)[0], True
    node = graph.only_consumer(weights)
    if node is not None and _is_no_op(graph, node):
        return _trace_weights(graph, node.output[0])
    if node is None or not is_standard(node, "MatMul") or node.input[0] != weights:
        raise Unsupported("its result does not go to one MatMul alone")
    return node, False


def _order(node: NodeProto | None) -> list[int] | None:
    return attribute(node, "perm") if node and is_standard(node, "Transpose") else None


@dataclass
class Operand:
    value: str
    order: list[int] | None
    rank: int


def _trace_operand(graph: Graph, value: str, factors: list[tuple[str, str]] | None) -> Operand:
    """Look through the Transposes before a MatMul, and through scaling if `factors` is given."""
    shape, order = graph.shape(value), None
    while (node := graph.producer(value)) and not graph.is_replaced(node):
        if inner := _order(node):
            order = [inner[axis] for axis in order] if order else inner
            value = node.input[0]
        elif factors is not None and (scaling := _scaling(graph, node)):
            value = scaling[0]
            factors.append(scaling[1])
        else:
            break
    rank = len(order) if order else None if shape is None else len(shape)
    if rank is None or not 2 <= rank <= MAX_RANK:
        raise Unsupported(f"an operand is not known to have from 2 to {MAX_RANK} axes")
    return Operand(value, order, rank)


class _Nodes:
    """Small nodes that prepare the scale and the masks. The runtime folds the constant ones."""

    def __init__(self, graph: Graph, stem: str) -> None:
        self._graph, self._stem = graph, stem
        self.made: list[NodeProto] = []

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = self._graph.new_name(f"{self._stem}/{len(self.made)}")
        self.made.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def number(self, value: float, element_type: int) -> str:
        return self.add("Constant", value=helper.make_tensor("", element_type, [], [value]))

    def scale(self, factors: list[tuple[str, str]]) -> str:
        scale = self.number(1, TensorProto.FLOAT)
        for op_type, factor in factors:
            scale = self.add(op_type, scale, self.add("Cast", factor, to=TensorProto.FLOAT))
        return scale

    def bias(self, masks: Masks, element_type: int) -> str:
        """What the masking steps add to a score, with -inf where they replace it."""
        bias = ""
        for node, side in masks:
            inputs = list(node.input)
            if node.op_type == "Add" and not bias:
                bias = inputs[1 - side]
                continue
            inputs[side] = bias or self.number(0, element_type)
            if node.op_type == "Where":
                inputs[3 - side] = self.number(-np.inf, element_type)
            bias = self.add(node.op_type, *inputs)
        return bias

    def fill(self, masks: Masks, element_type: int) -> str:
        """What they replace a score with, and -inf where they do not. "" if that is everywhere."""
        fill = ""
        for node, side in masks:
            inputs = list(node.input)
            if fill or (
                node.op_type == "Where"
                and not _fills_with(self._graph, inputs[3 - side], -np.inf, -np.inf)
            ):
                inputs[side] = fill or self.number(-np.inf, element_type)
                fill = self.add(node.op_type, *inputs)
        return fill


def _check_score_axes(graph: Graph, operand_rank: int, masks: Masks, axis: int) -> None:
    """A mask with more axes than the operands gives the scores more too."""
    shapes = [
        graph.shape(value)
        for node, side in masks
        for index, value in enumerate(node.input)
        if index != side
    ]
    rank = max([operand_rank, *(len(shape) for shape in shapes if shape is not None)])
    if rank > MAX_RANK:
        raise Unsupported(f"its input has more than {MAX_RANK} axes")
    if axis != -1 and (None in shapes or axis != rank - 1):
        raise Unsupported("its axis is not known to be the last")


def fuse(graph: Graph, softmax: NodeProto, axis: int) -> None:
    """Replace the attention around this Softmax with one FusedAttention node."""
    element_type = graph.check_float(softmax.input[0])
    scores = _trace_scores(graph, softmax.input[0])
    last, zeroes_nan = _trace_weights(graph, softmax.output[0])
    q, k = (_trace_operand(graph, value, scores.factors) for value in scores.product.input)
    v = _trace_operand(graph, last.input[1], None)
    for value in (scores.product.input[0], last.input[1]):
        check_head_size(graph.shape(value))
    _check_score_axes(graph, max(q.rank, k.rank), scores.masks, axis)

    after = graph.only_consumer(last.output[0])
    out_order = _order(after)
    last = after if after and out_order else last
    nodes = _Nodes(graph, last.output[0])
    bias, scale = nodes.bias(scores.masks, element_type), nodes.scale(scores.factors)
    fill = nodes.fill(scores.masks, element_type)
    fused = helper.make_node(
        "FusedAttention",
        [q.value, k.value, v.value, bias, scale, *([fill] if fill else [])],
        last.output,
        softmax.name,
        domain=DOMAIN,
        axis=axis,
        zeroes_nan=int(zeroes_nan),
        q_perm=q.order,
        k_perm=k.order,
        v_perm=v.order,
        out_perm=out_order,
    )
    graph.replace(last, [*nodes.made, fused])
