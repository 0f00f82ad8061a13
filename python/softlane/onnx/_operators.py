"""Standard operators that have a twin of the same name and meaning among softlane's."""

from onnx import NodeProto, TensorProto

from softlane.onnx._graph import DOMAIN, FLOAT_TYPES, Graph, Unsupported, attribute

# The latest version of each operator that its twin implements.
LATEST_VERSIONS = {"Attention": 25, "Softmax": 13, "LogSoftmax": 13, "RotaryEmbedding": 23}
MAX_RANK = 8
MAX_HEAD_SIZE = 1024
SCORES_AFTER_SOFTMAX = 3


def check_head_size(shape: list[int | None] | None, heads: int = 1) -> None:
    if shape and (shape[-1] or 0) > MAX_HEAD_SIZE * heads:
        raise Unsupported(f"its head size is past softlane's limit of {MAX_HEAD_SIZE}")


def _check_attention(graph: Graph, node: NodeProto) -> None:
    query, _, value, *rest = node.input
    if graph.element_type(value) != graph.element_type(query):
        raise Unsupported("its queries and values have different element types")
    if rest and rest[0] and graph.element_type(rest[0]) not in (*FLOAT_TYPES, TensorProto.BOOL):
        raise Unsupported("its mask is neither bool nor float, float16 or bfloat16")
    if attribute(node, "softmax_precision") == TensorProto.DOUBLE:
        raise Unsupported("it asks for a softmax in double precision")
    wants_scores = len(node.output) > 3 and node.output[3]
    if wants_scores and attribute(node, "qk_matmul_output_mode", 0) != SCORES_AFTER_SOFTMAX:
        raise Unsupported("it outputs the scores before the softmax, which a fused kernel lacks")
    check_head_size(graph.shape(query), attribute(node, "q_num_heads", 1))
    check_head_size(graph.shape(value), attribute(node, "kv_num_heads", 1))


def softmax_axis(node: NodeProto, version: int) -> int:
    return int(attribute(node, "axis", -1 if version >= 13 else 1))


def twin(graph: Graph, node: NodeProto, version: int) -> NodeProto:
    """Return the node to put in its place. `version` is that of the operator's schema."""
    graph.check_float(node.input[0])
    shape = graph.shape(node.input[0])
    if shape is not None and len(shape) > MAX_RANK:
        raise Unsupported(f"its input has more than {MAX_RANK} axes")
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.domain = DOMAIN
    if node.op_type == "Attention":
        _check_attention(graph, node)
    elif node.op_type != "RotaryEmbedding" and version < 13:
        axis = softmax_axis(node, version)
        if axis != -1 and (shape is None or axis != len(shape) - 1):
            raise Unsupported("before opset 13 it may run over several axes at once")
        del copy.attribute[:]
    return copy
