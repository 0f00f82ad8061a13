"""ONNX Runtime's operators, each in a graph of its own with inputs and outputs bound in place."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import onnx
import onnxruntime as ort
from onnx.helper import make_node

from ..data import Array, AttentionInputs, SoftmaxInputs, empty, packed
from . import Way

ort.disable_telemetry_events()
ort.set_default_logger_severity(4)
MICROSOFT = "com.microsoft"


def version() -> str:
    return str(ort.__version__)


def _bind(
    nodes: list[onnx.NodeProto], inputs: dict[str, Array], outputs: dict[str, Array], threads: int
) -> Callable[[], object]:
    def describe(arrays: dict[str, Array]) -> list[onnx.ValueInfoProto]:
        to_type = onnx.helper.np_dtype_to_tensor_dtype
        return [
            onnx.helper.make_tensor_value_info(name, to_type(array.dtype), array.shape)
            for name, array in arrays.items()
        ]

    graph = onnx.helper.make_graph(nodes, "peer", describe(inputs), describe(outputs))
    opsets = [onnx.helper.make_opsetid("", 23), onnx.helper.make_opsetid(MICROSOFT, 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    binding.arrays = (inputs, outputs)  # it holds only their addresses
    return partial(session.run_with_iobinding, binding)


def _token_major(array: Array) -> Array:
    batch, _, tokens, _ = array.shape
    return packed(array.swapaxes(1, 2)).reshape(batch, tokens, -1)


def _token_major_way(
    name: str,
    node: onnx.NodeProto,
    inputs: AttentionInputs,
    feeds: dict[str, Array],
    threads: int,
    **more_outputs: Array,
) -> Way:
    batch, heads, n, value_dim = inputs.out_shape
    out = empty((batch, n, heads * value_dim))
    run = _bind([node], {"q": _token_major(inputs.q), **feeds}, {"y": out, **more_outputs}, threads)
    return Way(name, run, lambda: out.reshape(batch, n, heads, value_dim).swapaxes(1, 2))


def _multi_head(inputs: AttentionInputs, threads: int) -> Iterator[Way]:
    case = inputs.case
    node = make_node(
        "MultiHeadAttention",
        ["q", "k", "v"],
        ["y"],
        domain=MICROSOFT,
        num_heads=case.q_heads,
        unidirectional=int(case.causal),
    )
    k, v = inputs.kv_per_query_head()
    if case.value_dim == case.d:
        yield _token_major_way("MultiHeadAttention", node, inputs, {"k": k, "v": v}, threads)
    if case.n > 16 or case.value_dim != case.d:
        feeds = {"k": _token_major(k), "v": _token_major(v)}
        yield _token_major_way("MultiHeadAttention token-major", node, inputs, feeds, threads)


def _group_query(inputs: AttentionInputs, threads: int) -> Way:
    """The cache is shared between past and present, so a step only writes its own tokens."""
    case = inputs.case
    feeds = {
        "k": _token_major(inputs.k[:, :, -case.n :]),
        "v": _token_major(inputs.v[:, :, -case.n :]),
        "past_k": inputs.k,
        "past_v": inputs.v,
        "last_positions": np.full(case.batch, case.m - 1, np.int32),
        "total_length": np.array([case.m], np.int32),
    }
    node = make_node(
        "GroupQueryAttention",
        ["q", *feeds],
        ["y", "present_k", "present_v"],
        domain=MICROSOFT,
        num_heads=case.q_heads,
        kv_num_heads=case.kv_heads,
    )
    return _token_major_way(
        node.op_type, node, inputs, feeds, threads, present_k=inputs.k, present_v=inputs.v
    )


def attention(inputs: AttentionInputs, threads: int) -> Iterator[Way]:
    case = inputs.case
    out = empty(inputs.out_shape)
    node = make_node("Attention", ["q", "k", "v"], ["y"], is_causal=int(case.causal))
    feeds = {"q": inputs.q, "k": inputs.k, "v": inputs.v}
    yield Way("Attention", _bind([node], feeds, {"y": out}, threads), lambda: out)
    if case.causal or case.q_heads == case.kv_heads:
        yield from _multi_head(inputs, threads)
    if (case.causal or case.n == 1) and case.d % 8 == 0 and case.value_dim == case.d:
        yield _group_query(inputs, threads)


def softmax(inputs: SoftmaxInputs, threads: int) -> Iterator[Way]:
    feeds, nodes, out = {"x": inputs.x}, [], empty(inputs.x.shape)
    if inputs.mask is not None:
        feeds["mask"] = inputs.mask
        if inputs.case.mask == "additive":
            nodes.append(make_node("Add", ["x", "mask"], ["masked"]))
        else:
            feeds["hidden"] = np.array([-np.inf], np.float32)
            nodes.append(make_node("Where", ["mask", "x", "hidden"], ["masked"]))
    nodes.append(make_node("Softmax", ["masked" if nodes else "x"], ["y"], axis=inputs.case.axis))
    name = ", ".join(node.op_type for node in nodes)
    yield Way(name, _bind(nodes, feeds, {"y": out}, threads), lambda: out)
