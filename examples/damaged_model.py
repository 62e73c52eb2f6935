"""Write a small ONNX model and a damaged copy, and find the node at fault.

python examples/damaged_model.py FOLDER
tensorsh locate FOLDER/damaged.onnx FOLDER/model.onnx --inputs FOLDER/inputs.npz
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import tensorsh as ts

WIDTH, BLOCKS = 32, 4


def build(wrong_block=None):
    """Residual blocks. In the wrong one, a converter has put in its own default for `epsilon`."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def weight(name, *shape, mean=0.0):
        values = rng.normal(mean, 0.1, shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, name))
        return name

    def node(name, op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"{name}/output"], name, **attributes))
        return f"{name}/output"

    x = "x"
    for k in range(BLOCKS):
        at, epsilon = f"/block.{k}", 1e-5 if k == wrong_block else 1e-12
        scale = weight(f"block.{k}.norm", WIDTH, mean=1)
        y = node(f"{at}/norm", "LayerNormalization", x, scale, epsilon=epsilon)
        y = node(f"{at}/up", "MatMul", y, weight(f"block.{k}.up", WIDTH, 2 * WIDTH))
        y = node(f"{at}/activation", "Gelu", y)
        y = node(f"{at}/down", "MatMul", y, weight(f"block.{k}.down", 2 * WIDTH, WIDTH))
        x = node(f"{at}/residual", "Add", x, y)
    ports = [
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", WIDTH])] for n in ("x", x)
    ]
    graph = helper.make_graph(nodes, "blocks", *ports, weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(build(), folder / "model.onnx")
    onnx.save(build(wrong_block=2), folder / "damaged.onnx")
    x = np.random.default_rng(1).normal(0, 0.5, (16, WIDTH)).astype(np.float32)
    np.savez(folder / "inputs.npz", x=x)
    report = ts.locate(folder / "damaged.onnx", folder / "model.onnx", x)
    print(report)
    return report


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "damaged_model"))
