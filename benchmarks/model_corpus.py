"""Small ONNX models, faults to plant in them, and the forms in which `locate` may get them."""

import copy
import os
import tempfile

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime.transformers.float16 import convert_float_to_float16

onnxruntime.set_default_logger_severity(3)
LEVELS = onnxruntime.GraphOptimizationLevel


class Builder:
    """A node is named by its module and its op, as PyTorch's exporter names it."""

    def __init__(self, rng):
        self.rng, self.nodes, self.weights = rng, [], []

    def __call__(self, name, *inputs, **attributes):
        op = name.rpartition("/")[2].partition("_")[0]
        names = [self._name(x, f"{name}.{at}") for at, x in enumerate(inputs)]
        self.nodes.append(helper.make_node(op, names, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def _name(self, x, name):
        if isinstance(x, str):
            return x
        x = np.asarray(x)
        self.weights.append(
            numpy_helper.from_array(x.astype(x.dtype.kind + "48"[x.dtype.kind == "i"]), name)
        )
        return name

    def draw(self, *shape, scale=1.0, mean=0.0):
        return mean + scale * self.rng.standard_t(5, shape)

    def linear(self, name, x, inner, outer):
        y = self(f"{name}/MatMul", x, self.draw(inner, outer, scale=inner**-0.5))
        return self(f"{name}/Add", y, self.draw(outer, scale=0.2))

    def layernorm(self, name, x, width):
        centred = self(f"{name}/Sub", x, self(f"{name}/ReduceMean", x, axes=[-1]))
        variance = self(f"{name}/ReduceMean_1", self(f"{name}/Pow", centred, 2.0), axes=[-1])
        root = self(f"{name}/Sqrt", self(f"{name}/Add_eps", variance, 1e-5))
        y = self(
            f"{name}/Mul", self(f"{name}/Div", centred, root), self.draw(width, scale=0.2, mean=1)
        )
        return self(f"{name}/Add", y, self.draw(width, scale=0.2))

    def model(self, inputs, output):
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ]
        end = helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "model", ports, [end], self.weights)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
        return onnx.shape_inference.infer_shapes(model), inputs


def transformer(rng, layers=2):
    add, heads = Builder(rng), 2
    width, length, batch = (int(rng.choice(x)) for x in ([16, 32, 64], [5, 12, 24], [1, 2]))
    hidden = add("/mask/Sub", 1.0, add("/mask/Cast", add("/mask/Unsqueeze", "mask", [1, 2]), to=1))
    mask = add("/mask/Mul", hidden, float(np.finfo(np.float32).min))
    x = add("/embedding/Gather", add.draw(50, width, scale=0.3), "ids")
    for layer in (f"/layer.{k}" for k in range(layers)):
        y, at = add.layernorm(f"{layer}/norm1", x, width), f"{layer}/attention"
        q, k, v = (
            add(
                f"{at}/Transpose_{name}",
                add(
                    f"{at}/Reshape_{name}",
                    add.linear(f"{at}/{name}", y, width, width),
                    [0, 0, heads, -1],
                ),
                perm=[0, 2, 3, 1] if name == "k" else [0, 2, 1, 3],
            )
            for name in "qkv"
        )
        scores = add(f"{at}/Div_scale", add(f"{at}/MatMul", q, k), (width / heads) ** 0.5)
        weights = add(f"{at}/Softmax", add(f"{at}/Add_mask", scores, mask), axis=-1)
        y = add(f"{at}/Transpose", add(f"{at}/MatMul_1", weights, v), perm=[0, 2, 1, 3])
        y = add.linear(f"{at}/out", add(f"{at}/Reshape", y, [0, 0, -1]), width, width)
        x = add(f"{layer}/Add", x, y)
        y = add.linear(f"{layer}/up", add.layernorm(f"{layer}/norm2", x, width), width, 2 * width)
        gate = add(f"{layer}/gelu/Erf", add(f"{layer}/gelu/Div", y, 2**0.5))
        y = add(f"{layer}/gelu/Mul", y, add(f"{layer}/gelu/Add", gate, 1.0))
        y = add.linear(f"{layer}/down", add(f"{layer}/gelu/Mul_1", y, 0.5), 2 * width, width)
        x = add(f"{layer}/Add_1", x, y)
    seen = np.arange(length) < rng.integers(2, length, (batch, 1))
    inputs = {"ids": rng.integers(0, 50, (batch, length)), "mask": seen.astype(np.int64)}
    return add.model(inputs, add("/pool/Tanh", add.layernorm("/norm", x, width)))


def convnet(rng, blocks=2):
    add, (width, side) = Builder(rng), (int(rng.choice(x)) for x in ([8, 16], [8, 13, 20]))

    def convolution(name, x, inner):
        weight = add.draw(width, inner, 3, 3, scale=(9 * inner) ** -0.5)
        y = add(f"{name}/Conv", x, weight, add.draw(width, scale=0.2), pads=[1] * 4)
        scale, shift, mean = (add.draw(width, scale=0.2, mean=m) for m in (1, 0, 0))
        variance = rng.uniform(0.3, 2, width)
        return add(f"{name}/BatchNormalization", y, scale, shift, mean, variance, epsilon=1e-5)

    x = add("/stem/MaxPool", add("/stem/Relu", convolution("/stem", "x", 3)), kernel_shape=[2, 2])
    for block in (f"/block.{k}" for k in range(blocks)):
        y = convolution(f"{block}/a", x, width)
        y = convolution(f"{block}/b", add(f"{block}/Mul", y, add(f"{block}/Sigmoid", y)), width)
        y = add(f"{block}/LeakyRelu", add(f"{block}/Add", x, y), alpha=0.1)
        x = add(f"{block}/AveragePool", y, kernel_shape=[3, 3], pads=[1] * 4, count_include_pad=0)
    y = add.linear("/head", add("/Flatten", add("/GlobalAveragePool", x)), width, 10)
    inputs = {"x": rng.random((2, 3, side, side), np.float32)}
    return add.model(inputs, add("/Softmax", y, axis=-1))


def _weight(position, change):
    def plant(model, node):
        (weight,) = (x for x in model.graph.initializer if x.name == node.input[position])
        values = numpy_helper.to_array(weight)
        changed = np.asarray(change(values.copy()), values.dtype)
        weight.CopyFrom(numpy_helper.from_array(changed, weight.name))

    return plant


def _attribute(name, value):
    def plant(model, node):
        (attribute,) = (x for x in node.attribute if x.name == name)
        attribute.CopyFrom(helper.make_attribute(name, value))

    return plant


def _op(op):
    return lambda model, node: setattr(node, "op_type", op)


def _last_row_zero(x):
    x[-1] = 0
    return x


def _through_f16(model, node):
    nodes, at = list(model.graph.node), list(model.graph.node).index(node)
    casts = [
        helper.make_node("Cast", [node.input[0]], ["half"], to=onnx.TensorProto.FLOAT16),
        helper.make_node("Cast", ["half"], ["single"], to=onnx.TensorProto.FLOAT),
    ]
    node.input[0] = "single"
    nodes = copy.deepcopy([*nodes[:at], *casts, *nodes[at:]])
    del model.graph.node[:]
    model.graph.node.extend(nodes)


# For each fault: the endings of the names of the nodes that may have it, and how to plant it.
PRODUCTS = ("q/MatMul", "v/MatMul", "out/MatMul", "up/MatMul", "down/MatMul", "Conv")
FAULTS = {
    "transposed weight": (("q/MatMul", "out/MatMul", "Conv"), _weight(1, lambda x: x.mT)),
    "weight 5% large": (PRODUCTS, _weight(1, lambda x: 1.05 * x)),
    "row of a weight lost": (PRODUCTS, _weight(1, _last_row_zero)),
    "bias lost": (("v/Add", "up/Add", "down/Add", "head/Add"), _weight(1, lambda x: 0 * x)),
    "eps": (("Add_eps",), _weight(1, lambda x: 1e-2)),
    "eps of a batch norm": (("BatchNormalization",), _attribute("epsilon", 1e-3)),
    "scale": (("Div_scale",), _weight(1, lambda x: x * 2**0.5)),
    "mask": (("Add_mask",), _op("Max")),
    "axis": (("Softmax",), _attribute("axis", -2)),
    "activation": (("Erf", "Sigmoid"), _op("Tanh")),
    "slope": (("LeakyRelu",), _attribute("alpha", 0.01)),
    "padding": (("Conv",), _attribute("pads", [0, 0, 2, 2])),
    "padding counted": (("/AveragePool",), _attribute("count_include_pad", 1)),
    "operand in f16": (PRODUCTS, _through_f16),
}


def damaged(model, fault, rng):
    """A copy with the fault at some node, and that node's name. None if no node can have it."""
    endings, plant = FAULTS[fault]
    model = copy.deepcopy(model)
    if not (nodes := [x for x in model.graph.node if x.name.endswith(endings)]):
        return None
    node = nodes[rng.integers(len(nodes))]
    name = node.name
    plant(model, node)
    return model, name


def dump(model, inputs):
    """Every tensor, from ONNX Runtime."""
    model, names = copy.deepcopy(model), [x for node in model.graph.node for x in node.output]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=x) for x in names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, LEVELS.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return dict(zip(names, session.run(None, inputs), strict=True))


def optimised(model):
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = LEVELS.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = f"{folder}/model.onnx"
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return onnx.load(options.optimized_model_filepath)


def in_f16(model):
    return convert_float_to_float16(copy.deepcopy(model), keep_io_types=True)


def renamed(model):
    model = copy.deepcopy(model)
    names = {node.output[0]: f"t{at}" for at, node in enumerate(model.graph.node)}
    for at, node in enumerate(model.graph.node):
        node.name = f"n{at}"
        for side in (node.input, node.output):
            side[:] = [names.get(x, x) for x in side]
    model.graph.output[0].name = names[model.graph.output[0].name]
    del model.graph.value_info[:]
    return model


def _third(tensors):
    return dict(list(tensors.items())[::-3][::-1])


def _stored(tensors, dtype):
    with np.errstate(over="ignore"):
        return {key: x.astype(dtype) if x.dtype.kind == "f" else x for key, x in tensors.items()}


# For each form: the eps of its dtype, and from a model and its inputs, a model or a dump.
F32, F16, BF16 = 2.0**-23, 2.0**-10, 2.0**-7
FORMS = {
    "model": (F32, lambda model, inputs: model),
    "optimised model": (F32, lambda model, inputs: optimised(model)),
    "optimised, other names": (F32, lambda model, inputs: renamed(optimised(model))),
    "f16 model": (F16, lambda model, inputs: in_f16(model)),
    "dump": (F32, dump),
    "third of a dump, other names": (
        F32,
        lambda model, inputs: _third(dump(renamed(model), inputs)),
    ),
    "dump of an f16 model": (F16, lambda model, inputs: dump(in_f16(model), inputs)),
    "third of a dump, as bf16": (
        BF16,
        lambda model, inputs: _stored(_third(dump(model, inputs)), ml_dtypes.bfloat16),
    ),
}
