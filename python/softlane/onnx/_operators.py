"""Standard operators that have a twin of the same name and meaning among softlane's."""

import math

from onnx import NodeProto, TensorProto, defs, helper

from softlane.onnx._graph import DOMAIN, FLOAT_TYPES, Graph, Unsupported, attribute

# The latest version of each operator that its twin implements.
LATEST_VERSIONS = {"Attention": 25, "Softmax": 13, "LogSoftmax": 13, "RotaryEmbedding": 23}
MAX_RANK = 8
MAX_HEAD_SIZE = 1024
SCORES_AFTER_SOFTMAX = 3
SMALLEST_NORMAL = 2.0**-126


def check_head_size(shape: list[int | None] | None, heads: int = 1) -> None:
    """The operators run larger heads too, but unfused, which gains nothing."""
    if shape and (shape[-1] or 0) > MAX_HEAD_SIZE * (heads if len(shape) == 3 else 1):
        raise Unsupported(f"its head size is past softlane's limit of {MAX_HEAD_SIZE}")


def _check_attention_attributes(node: NodeProto) -> None:
    """Runtimes disagree on these values, or the operator's text gives them no meaning."""
    softcap, scale = attribute(node, "softcap", 0.0), attribute(node, "scale", 1.0)
    if softcap != 0 and not SMALLEST_NORMAL <= softcap < math.inf:
        raise Unsupported(f"its softcap is {softcap:g}, not 0 or a normal number above 0")
    if not 0 <= scale < math.inf:
        raise Unsupported(f"its scale is {scale:g}, which has no finite square root")
    if attribute(node, "is_causal", 0) not in (0, 1):
        raise Unsupported("its is_causal is neither 0 nor 1")
    if min(attribute(node, f"{side}_window_size", -1) for side in ("left", "right")) < -1:
        raise Unsupported("it has a window size below -1")
    if attribute(node, "softmax_precision") == TensorProto.DOUBLE:
        raise Unsupported("it asks for a softmax in double precision")


def _check_attention(graph: Graph, node: NodeProto) -> None:
    _check_attention_attributes(node)
    query, key, value, mask, past_key, past_value, lengths = [*node.input, *[""] * 7][:7]
    if graph.element_type(value) != graph.element_type(query):
        raise Unsupported("its queries and values have different element types")
    if mask and graph.element_type(mask) not in (*FLOAT_TYPES, TensorProto.BOOL):
        raise Unsupported("its mask is neither bool nor float, float16 or bfloat16")
    if bool(past_key) != bool(past_value) or (past_key and lengths):
        raise Unsupported("its past_key needs a past_value, and no nonpad_kv_seqlen")
    wants_scores = len(node.output) > 3 and node.output[3]
    if wants_scores and attribute(node, "qk_matmul_output_mode", 0) != SCORES_AFTER_SOFTMAX:
        raise Unsupported("it outputs the scores before the softmax, which a fused kernel lacks")
    for operand, heads in (query, "q_num_heads"), (key, "kv_num_heads"), (value, "kv_num_heads"):
        check_head_size(graph.shape(operand), attribute(node, heads, 1))


def check_against_schema(node: NodeProto, schema: defs.OpSchema) -> None:
    """A twin takes the newest opset's attributes and inputs, which an older one may lack."""
    for entry in node.attribute:
        if entry.name not in schema.attributes:
            raise Unsupported(f"its opset has no attribute {entry.name!a}")
    if not schema.min_input <= len(node.input) <= schema.max_input:
        raise Unsupported(f"its opset does not take {len(node.input)} inputs")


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
        copy.attribute.append(helper.make_attribute("opset", version))
    elif node.op_type != "RotaryEmbedding" and version < 13:
        axis = softmax_axis(node, version)
        if axis != -1 and (shape is None or axis != len(shape) - 1):
            raise Unsupported("before opset 13 it may run over several axes at once")
        del copy.attribute[:]
    return copy
