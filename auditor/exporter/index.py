"""Finding one's way in a graph: who makes a tensor, who reads it, and which are constants."""

import onnx
from onnx import NodeProto, helper, numpy_helper


class GraphIndex:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.makers = {name: node for node in graph.node for name in node.output}
        self.readers: dict[str, list[NodeProto]] = {}
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            for name in node.input:
                self.readers.setdefault(name, []).append(node)
            if node.op_type == "Constant":
                self.constants[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def origin(self, name: str) -> str:
        """Blocks that share their weights read them through Identity nodes."""
        node = self.makers.get(name, NodeProto())
        return self.origin(node.input[0]) if node.op_type == "Identity" else name

    def maker(self, name: str) -> NodeProto:
        node = self.makers.get(name, NodeProto())
        return self.maker(node.input[0]) if node.op_type == "Cast" else node

    def reader(self, node: NodeProto) -> NodeProto:
        """The one node that reads this one's values, past any casts; else an empty node."""
        readers = [each for name in node.output for each in self.readers.get(name, []) if each.op_type != "Shape"]
        if len(readers) != 1:
            return NodeProto()
        return self.reader(readers[0]) if readers[0].op_type == "Cast" else readers[0]

    def scalar(self, name: str) -> float | None:
        tensor = self.constants.get(name)
        return None if tensor is None or tensor.dims or not tensor.data_type else numpy_helper.to_array(tensor).item()


def attribute(node: NodeProto, name: str) -> object:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), None)
