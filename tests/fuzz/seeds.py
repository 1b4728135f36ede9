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
]
requests = [bad for bad, _ in BAD_REQUESTS if bad.ByteSize() < 1000]
requests += [
    cast(x, "float4_e2m1fn", quantize={"rule": r, "block_shape": [1, 2]}) for r in range(7)
]
seeds = {"file": [b"\5" + f for f in files], "request": [r.SerializeToString() for r in requests]}
for name, inputs in seeds.items():
    folder = Path(sys.argv[1], name)
    folder.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(inputs):
        (folder / f"seed-{number}").write_bytes(data)
