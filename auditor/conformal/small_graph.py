"""A graph of a few nodes as ONNX bytes.

`onnx.parser` could write it, but importing onnx takes 0.7 s, a tenth of a usual run, which needs it for nothing else.
The numbers are the fields of onnx.proto.
"""

FLOAT, INT64, DOUBLE = 1, 7, 11
Tensor = tuple[int | str, ...]
"""An element type, and then each axis by its name or size."""


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _field(number: int, *values: int | str | bytes) -> bytes:
    parts = [value.encode() if isinstance(value, str) else value for value in values]
    return b"".join(
        _varint(number * 8) + _varint(part)
        if isinstance(part, int)
        else _varint(number * 8 + 2) + _varint(len(part)) + part
        for part in parts
    )


def _declared(name: str, tensor: Tensor) -> bytes:
    shape = _field(1, *(_field(1 if isinstance(axis, int) else 2, axis) for axis in tensor[1:]))
    return _field(1, name) + _field(2, _field(1, _field(1, tensor[0]) + _field(2, shape)))


def node(operator: str, inputs: list[str], outputs: list[str], **integers: int) -> bytes:
    attributes = (_field(1, name) + _field(3, value) + _field(20, 2) for name, value in integers.items())
    return _field(1, *inputs) + _field(2, *outputs) + _field(4, operator) + _field(5, *attributes)


def model(nodes: list[bytes], inputs: dict[str, Tensor], outputs: dict[str, Tensor]) -> bytes:
    """IR version 8, opset 17."""
    graph = _field(1, *nodes) + _field(2, "graph")
    for number, tensors in ((11, inputs), (12, outputs)):
        graph += _field(number, *(_declared(*each) for each in tensors.items()))
    return _field(1, 8) + _field(7, graph) + _field(8, _field(2, 17))
