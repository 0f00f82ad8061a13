"""Builds and runs small models."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper

import softlane.onnx

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def constant(name, value):
    return f"{name} = Constant<value = float {{{value}}}>()"


def run(model, feeds, threads=1):
    options = softlane.onnx.session_options()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def model_of(body, feeds, outputs="y", opset=17):
    """A model from ONNX's text syntax. Its inputs have the feeds' types and ranks."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}]> g () => () {{ {body} }}'
    )
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feeds.items()}
    for name, x in feeds.items():
        shape = [None] * x.ndim if x.size > 1 else x.shape
        model.graph.input.append(helper.make_tensor_value_info(name, types[name], shape))
    for name in outputs.split():
        model.graph.output.append(helper.make_tensor_value_info(name, types["q"], None))
    return model


def op_types(model):
    return [node.op_type for node in model.graph.node]
