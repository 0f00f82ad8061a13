"""Goes through a model's graphs, replaces what softlane can run, and says what it left."""

from dataclasses import dataclass, field

import onnx
from onnx import GraphProto, ModelProto, NodeProto

from softlane.onnx._graph import DOMAIN, Graph, Unsupported, all_graphs, is_standard, subgraphs
from softlane.onnx._operators import LATEST_VERSIONS, check_against_schema, softmax_axis, twin
from softlane.onnx._pattern import fuse

LARGEST_SHAPE_CONSTANT = 1024  # bytes; shape inference reads no larger initializer


@dataclass
class Report:
    """Each entry is a node's name, and what it was or why it was left."""

    replaced: list[tuple[str, str]] = field(default_factory=list)
    left: list[tuple[str, str]] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"replaced {name!a}: {what}" for name, what in self.replaced]
        lines += [f"left {name!a}: {why}" for name, why in self.left]
        return "\n".join([*lines, f"{len(self.replaced)} replaced, {len(self.left)} left"])


def _name(node: NodeProto) -> str:
    return node.name or next(iter(node.output), "")


def _with_inferred_types(model: ModelProto) -> ModelProto:
    light = ModelProto()
    light.CopyFrom(model)
    for graph in all_graphs(light.graph):
        for tensor in graph.initializer:
            if tensor.ByteSize() > LARGEST_SHAPE_CONSTANT:
                tensor.ClearField("raw_data")  # a message cannot pass 2 GiB
    return onnx.shape_inference.infer_shapes(light, data_prop=True)


@dataclass
class _Rewriter:
    opset: int
    all_operators: bool
    report: Report = field(default_factory=Report)

    def _replace(self, graph: Graph, node: NodeProto) -> str:
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset)
        except onnx.defs.SchemaError:
            raise Unsupported(f"opset {self.opset} has no {node.op_type}") from None
        version = schema.since_version
        if version > LATEST_VERSIONS[node.op_type] or self.opset > onnx.defs.onnx_opset_version():
            raise Unsupported(f"its meaning in opset {self.opset} is not known")
        check_against_schema(node, schema)
        if node.op_type == "Softmax":
            try:
                fuse(graph, node, softmax_axis(node, version))
            except Unsupported:
                if not self.all_operators:
                    raise
            else:
                return "MatMul, Softmax, MatMul"
        graph.replace(node, [twin(graph, node, version)])
        return node.op_type

    def visit(self, proto: GraphProto, inferred: GraphProto, outer: Graph | None) -> None:
        graph = Graph(proto, inferred, outer)
        wanted = LATEST_VERSIONS if self.all_operators else ("Attention", "Softmax")
        for node, inferred_node in zip(proto.node, inferred.node, strict=True):
            for pair in zip(subgraphs(node), subgraphs(inferred_node), strict=True):
                self.visit(*pair, graph)
            if is_standard(node, *wanted):
                try:
                    self.report.replaced.append((_name(node), self._replace(graph, node)))
                except Unsupported as reason:
                    self.report.left.append((_name(node), str(reason)))
            elif node.domain == "com.microsoft" and node.op_type.endswith("Attention"):
                why = "it is one of ONNX Runtime's own; rewrite the model before optimising it"
                self.report.left.append((_name(node), why))
        graph.commit()


def rewrite(model: ModelProto, *, all_operators: bool = False) -> tuple[ModelProto, Report]:
    """Return a copy of the model whose attention runs on softlane, and a report.

    With `all_operators`, other Softmax, LogSoftmax and RotaryEmbedding nodes are replaced too.
    """
    if not isinstance(model, ModelProto):
        raise TypeError(f"model: must be an onnx.ModelProto, not {type(model).__name__}")
    opsets = {entry.domain or "ai.onnx": entry.version for entry in model.opset_import}
    if "ai.onnx" not in opsets or not model.HasField("graph"):
        raise ValueError("model: has no graph of ONNX operators")
    result = ModelProto()
    result.CopyFrom(model)
    rewriter = _Rewriter(opsets["ai.onnx"], all_operators)
    rewriter.visit(result.graph, _with_inferred_types(model).graph, None)
    rewriter.report.left += [
        (_name(node), "it is inside a function; onnx.inliner can inline that first")
        for function in model.functions
        for node in function.node
        if is_standard(node, "Attention", "Softmax")
    ]
    if rewriter.report.replaced and DOMAIN not in opsets:
        result.opset_import.append(onnx.helper.make_opsetid(DOMAIN, 1))
    return result, rewriter.report
