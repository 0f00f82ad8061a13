"""What the rewriter needs to know about a graph's values, and the edits it makes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto

DOMAIN = "softlane"
FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)


class Unsupported(Exception):
    """Why a node is left as it is."""


def is_standard(node: NodeProto | None, *op_types: str) -> bool:
    return node is not None and node.domain in ("", "ai.onnx") and node.op_type in op_types


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    values = (onnx.helper.get_attribute_value(a) for a in node.attribute if a.name == name)
    return next(values, default)


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for entry in node.attribute:
        yield from [entry.g] if entry.HasField("g") else entry.graphs


def all_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from all_graphs(subgraph)


def _count_uses(graph: GraphProto) -> Counter[str]:
    uses: Counter[str] = Counter()
    for part in all_graphs(graph):
        uses.update(output.name for output in part.output)
        uses.update(name for node in part.node for name in node.input)
    return uses


class Graph:
    """One graph or subgraph. It describes the nodes as they were until `commit` is called."""

    def __init__(self, proto: GraphProto, inferred: GraphProto, outer: "Graph | None") -> None:
        self._proto, self._outer = proto, outer
        self._uses = _count_uses(proto)
        self._producers = {name: node for node in proto.node for name in node.output if name}
        self._consumers = {name: node for node in proto.node for name in node.input}
        inputs = {value.name for value in proto.input}  # these may override an initializer
        self._constants = {t.name: t for t in proto.initializer if t.name not in inputs}
        self._types = {
            t.name: onnx.helper.make_tensor_type_proto(t.data_type, t.dims)
            for t in proto.initializer
        }
        for value in (*inferred.input, *inferred.value_info, *inferred.output):
            self._types[value.name] = value.type
        self._names: set[str] = outer._names if outer else set(self._uses)
        if outer is None:
            for part in all_graphs(proto):
                self._names.update(name for node in part.node for name in node.output)
                self._names.update(value.name for value in part.input)
                self._names.update(tensor.name for tensor in part.initializer)
        self._replacements: dict[str, Sequence[NodeProto]] = {}

    def producer(self, value: str) -> NodeProto | None:
        return self._producers.get(value)

    def uses(self, value: str) -> int:
        return self._uses[value]

    def consumers(self, value: str) -> list[NodeProto]:
        return [node for node in self._proto.node if value in node.input]

    def only_consumer(self, value: str) -> NodeProto | None:
        return self._consumers.get(value) if self._uses[value] == 1 else None

    def _type(self, value: str) -> onnx.TypeProto:
        if value in self._types or self._outer is None:
            return self._types.get(value, onnx.TypeProto())
        return self._outer._type(value)

    def element_type(self, value: str) -> int:
        return self._type(value).tensor_type.elem_type

    def check_float(self, value: str) -> int:
        """Return its element type, if softlane has kernels for that."""
        found = self.element_type(value)
        if found not in FLOAT_TYPES:
            name = TensorProto.DataType.Name(found).lower() if found else "unknown"
            raise Unsupported(f"its element type is {name}, not float, float16 or bfloat16")
        return found

    def shape(self, value: str) -> list[int | None] | None:
        tensor = self._type(value).tensor_type
        if not tensor.HasField("shape"):
            return None
        return [dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim]

    def constant(self, value: str) -> NDArray[Any] | None:
        node, tensor = self.producer(value), self._constants.get(value)
        if node is not None and is_standard(node, "Constant"):
            tensor = attribute(node, "value")
            if (number := attribute(node, "value_float")) is not None:
                return np.array(number, np.float32)
        if tensor is None:
            outside = self._outer is not None and value not in self._types
            return self._outer.constant(value) if self._outer and outside else None
        if tensor.data_location == TensorProto.EXTERNAL:
            return None
        return onnx.numpy_helper.to_array(tensor)

    def new_name(self, stem: str) -> str:
        name = f"{stem}/softlane"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def replace(self, node: NodeProto, nodes: Sequence[NodeProto]) -> None:
        """Put `nodes`, which give the same outputs, in its place."""
        self._replacements[node.output[0]] = nodes

    def is_replaced(self, node: NodeProto) -> bool:
        return bool(node.output) and node.output[0] in self._replacements

    def commit(self) -> None:
        """Make the replacements, and drop the nodes that only the replaced ones needed."""
        if not self._replacements:
            return
        nodes: list[NodeProto] = []
        for node in self._proto.node:
            nodes += self._replacements[node.output[0]] if self.is_replaced(node) else [node]
        needed, kept = {output.name for output in self._proto.output}, []
        for node in reversed(nodes):
            was_used = any(self._uses[name] for name in node.output if name)
            if was_used and needed.isdisjoint(node.output):
                continue
            kept.append(node)
            needed.update(filter(None, node.input))
            for subgraph in subgraphs(node):
                needed.update(filter(None, _count_uses(subgraph)))
        edited = GraphProto(node=reversed(kept))
        del self._proto.node[:]
        self._proto.node.extend(edited.node)
        self._describe_values()

    def _describe_values(self) -> None:
        # The runtime cannot infer shapes through our nodes, and its optimisations need them.
        produced = {name for node in self._proto.node for name in node.output}
        gone = self._producers.keys() - produced
        values = {v.name: v for v in self._proto.value_info if v.name not in gone}
        outputs = {output.name for output in self._proto.output}
        for node in self._proto.node:
            for name in node.output if node.domain == DOMAIN else ():
                if name in self._types and name not in outputs:
                    values[name] = onnx.helper.make_value_info(name, self._types[name])
        described = GraphProto(value_info=values.values())
        del self._proto.value_info[:]
        self._proto.value_info.extend(described.value_info)
