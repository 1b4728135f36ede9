"""Writes valid inputs for the fuzzers to start from: python -m tests.fuzz.seeds FOLDER"""

import io
import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from tests.e2e.test_requests import BAD_REQUESTS
from tests.support.wire import cast


def npy(array, version):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def npz(array):
    file = io.BytesIO()
    np.savez_compressed(file, a=array, b=array.T)
    return file.getvalue()


x = np.arange(6, dtype=np.float32).reshape(2, 3)
notes = {
    "version": 1,
    "packed": {"q": {"dtype": "int4", "shape": [2, 3]}},
    "quantized": {"q": {"block_shape": [1, 1], "source_dtype": "float32", "with": [".scale"]}},
}
files = [
    npy(x, (1, 0)),
    npy(x.T.astype(">i2"), (2, 0)),
    npy(x.view("V1"), (3, 0)),
    save({"q": np.uint8([1, 2, 3]), "q.scale": x}, {"narrowcast": json.dumps(notes)}),
    b'title\r\n"a";b\r\n1,5;-2E-3\r\n\r\nNaN;1.234,5\r\n',
    "1\t2.5 # note\n18446744073709551615\t-inf\n".encode("utf-16"),
    b'{"key": [NaN, "a\\"b"], "other": {"key": -Infinity}}',
    b"// words\n@0 3c_00 /* two */ 0x7e, f\n",
    b'[[1, -0, NaN], [2.5e3, "inf", true]]',
    b"2-,a\n,a,b\n0,0x3c,2.5\n1,3,4\n",
    npz(x),
]
requests = [bad for bad, _ in BAD_REQUESTS if bad.ByteSize() < 1000]
requests += [
    cast(x, "float4_e2m1fn", quantize={"rule": r, "block_shape": [1, 2]}) for r in range(7)
]
requests.append(cast(x, "bfloat16", rounding=13, seed=1, subnormals=4, first_index=3))
weights = {"group_size": 16, "block_structure": [2, 16]}
configs = [
    {"model_type": "gpt2", "dtype": "float16"},
    {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}},
    {
        "quantization_config": {
            "quant_method": "compressed-tensors",
            "config_groups": {"0": {"weights": weights}},
        }
    },
]
# From the end: two tensors, a matrix and its scale, and then a scheme and no pattern.
choices = bytes([2, 0, 0, 2, 0, 4, 4, 0, 2, 1, 0, 0, 0, 0, 0])[::-1]
seeds = {
    "checkpoint": [json.dumps(config).encode() + choices for config in configs],
    "file": [b"\5" + file for file in files],
    "request": [request.SerializeToString() for request in requests],
}
for name, inputs in seeds.items():
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(inputs):
        (folder / f"seed-{number}").write_bytes(data)
