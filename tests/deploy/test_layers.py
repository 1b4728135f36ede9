"""Includes point one way, as docs/architecture.md draws it."""

import re

import pytest

RPC = ("grpc", "google/protobuf", "narrowcast/v1/")
ENGINE = ("kernels", "engine")
TOOLS = ("files", "reference", "checkpoint")
# What each folder may include besides itself. Only those that may see proto/ may see gRPC.
LAYERS = {
    "kernels": (),
    "engine": ("kernels",),
    "proto": ENGINE,
    "server": (*ENGINE, "proto"),
    "client/cpp": (*ENGINE, "proto"),
    "files": ENGINE,
    "reference": (*ENGINE, "files"),
    "checkpoint": (*ENGINE, "files", "reference"),
    "client/python": (*ENGINE, *TOOLS),
    "client/cli": (*ENGINE, "proto", "client/cpp", *TOOLS),
}


@pytest.mark.parametrize("folder", LAYERS)
def test_a_layer_includes_only_those_below_it(root, folder):
    allowed = (folder, *LAYERS[folder])
    includes = [
        (str(path.relative_to(root)), header)
        for path in (root / folder).rglob("*")
        if path.suffix in (".h", ".cc", ".cu", ".cuh")
        for header in re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.MULTILINE)
    ]

    def is_allowed(header):
        if header.startswith(RPC):
            return "proto" in allowed
        ours = header.startswith("narrowcast/")
        return not ours or header.startswith(tuple(f"narrowcast/{layer}/" for layer in allowed))

    assert includes
    assert [pair for pair in includes if not is_allowed(pair[1])] == []
