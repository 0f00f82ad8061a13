"""The onnx package's own node tests, through the rewriter and the custom-op library."""

import importlib

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.runner import Runner
from onnx_support import run

import softlane.onnx

# collect_testcases() would generate every operator's cases, which takes minutes.
for module in ("attention", "softmax", "logsoftmax", "rotaryembedding"):
    importlib.import_module(f"{node_cases.__name__}.{module}")
# An "expanded" case spells the operator out in others, so it has no node to replace.
CASES = {c.name[5:]: c for c in node_cases._NodeTestCases if "_expanded" not in c.name}

RAW_SCORES = "scores before the softmax"
# The cases whose node the rewriter leaves to ONNX Runtime, and a part of the reason it gives.
LEFT = {
    "attention_4d_with_qk_matmul": RAW_SCORES,
    "attention_4d_with_qk_matmul_bias": RAW_SCORES,
    "attention_4d_with_qk_matmul_softcap": RAW_SCORES,
    "attention_4d_with_past_and_present_qk_matmul": RAW_SCORES,
    "attention_4d_with_past_and_present_qk_matmul_bias": RAW_SCORES,
    "attention_4d_with_past_and_present_qk_matmul_bias_3d_mask": RAW_SCORES,
    "attention_4d_with_past_and_present_qk_matmul_bias_4d_mask": RAW_SCORES,
    "attention_4d_with_past_and_present_qk_matmul_bias_3d_mask_causal": RAW_SCORES,
    "attention_4d_with_past_and_present_qk_matmul_bias_4d_mask_causal": RAW_SCORES,
    "attention_3d_with_past_and_present_qk_matmul": RAW_SCORES,
    "attention_3d_with_past_and_present_qk_matmul_bias": RAW_SCORES,
    "attention_3d_with_past_and_present_qk_matmul_softcap": RAW_SCORES,
    "attention_local_window_gqa_rank4_mask": "double precision",
    "logsoftmax_small_log_probability_float64_axis_0": "type is double",
    "logsoftmax_small_log_probability_float64_axis_1": "type is double",
    "logsoftmax_small_log_probability_float64_axis_-1": "type is double",
    "logsoftmax_tied_maxima": "type is double",
}


def with_float_edges(model):
    """ONNX Runtime takes no bfloat16 from NumPy, so exact Casts stand at the graph's edges."""
    graph = model.graph
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type == TensorProto.BFLOAT16:
            inner, value.name = value.name, f"{value.name}_float"
            value.type.tensor_type.elem_type = TensorProto.FLOAT
            if value in graph.input:
                cast = helper.make_node("Cast", [value.name], [inner], to=TensorProto.BFLOAT16)
                graph.node.insert(0, cast)
            else:
                graph.node.append(
                    helper.make_node("Cast", [inner], [value.name], to=TensorProto.FLOAT)
                )
    return model


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def test_every_operator_has_cases():
    operators = {case.model.graph.node[0].op_type for case in CASES.values()}
    assert operators == {"Attention", "Softmax", "LogSoftmax", "RotaryEmbedding"}


@pytest.mark.parametrize("name", CASES)
def test_node(name):
    case = CASES[name]
    model, report = softlane.onnx.rewrite(case.model, all_operators=True)
    if name in LEFT:
        assert LEFT[name] in report.left[0][1]
        assert model == case.model
        return
    assert [node.domain for node in model.graph.node] == ["softlane"], report
    model = with_float_edges(model)
    for inputs, outputs in case.data_sets:
        arrays = [
            x.astype(np.float32) if x.dtype == "bfloat16" else x for x in map(as_array, inputs)
        ]
        feeds = {value.name: x for value, x in zip(model.graph.input, arrays, strict=True)}
        wanted = list(map(as_array, outputs))
        actual = [x.astype(y.dtype) for x, y in zip(run(model, feeds), wanted, strict=True)]
        Runner.assert_similar_outputs(wanted, actual, case.rtol, case.atol)
