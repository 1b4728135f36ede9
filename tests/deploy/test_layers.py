"""The layout that docs/architecture.md draws."""

import re
from collections import Counter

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


def sources(folder, suffixes=(".h", ".cc", ".cu", ".cuh")):
    found = [path for path in folder.rglob("*") if path.suffix in suffixes]
    assert found
    return found


def mentions(paths, pattern):
    return [(p.name, each) for p in paths for each in re.findall(pattern, p.read_text(), re.M)]


@pytest.mark.parametrize("folder", LAYERS)
def test_a_layer_includes_only_those_below_it(root, folder):
    allowed = (folder, *LAYERS[folder])
    includes = mentions(sources(root / folder), r'^#include [<"](.*)[>"]')

    def is_allowed(header):
        if header.startswith(RPC):
            return "proto" in allowed
        ours = header.startswith("narrowcast/")
        return not ours or header.startswith(tuple(f"narrowcast/{layer}/" for layer in allowed))

    assert includes
    assert [pair for pair in includes if not is_allowed(pair[1])] == []


@pytest.mark.parametrize("folder", [*ENGINE, *TOOLS, "proto", "client/cpp"])
def test_a_library_names_no_flag(root, folder):
    assert mentions(sources(root / folder), r'"[^"\n]*(--[a-z][\w-]+)') == []


def test_only_the_codec_uses_internals_of_grpc_and_protobuf(root):
    paths = [path for folder in LAYERS for path in sources(root / folder)]
    internals = r"protobuf::internal|grpc::internal|grpc_core::|grpc_byte_buffer"
    assert {name for name, _ in mentions(paths, internals)} == {"codec.cc"}


def test_only_the_models_part_of_the_package_imports_transformers(root):
    package = root / "client/python/narrowcast"
    others = set(sources(package, [".py"])) - set(sources(package / "_models", [".py"]))
    inner = r"^ *(?:from|import) (transformers|narrowcast\._models(?!\.calls ))"
    assert mentions(others, inner) == []


def test_tests_import_no_benchmark(root):
    assert mentions(sources(root / "tests", [".py"]), r"^ *(?:from|import) bench\b") == []


def test_no_folder_has_more_units_than_can_be_taken_in_at_a_glance(root):
    paths = [
        path
        for folder in (*LAYERS, "bench", "tests")
        for path in sources(root / folder, (".h", ".cc", ".cu", ".cuh", ".py"))
    ]
    units = Counter(unit.parent for unit in {path.with_suffix("") for path in paths})
    assert [folder for folder, count in units.items() if count > 20] == []
