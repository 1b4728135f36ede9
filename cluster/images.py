"""Puts images in the node's containerd, since it has no registry to pull them from."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

import yaml

from cluster.programs import STATE, output_of

CHART = Path(__file__).parent.parent / "deploy/helm/narrowcast"
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
# The names that the chart and the load test's Job have by default.
IMAGE, LOADTEST_IMAGE = f"narrowcast:{VERSION}", f"narrowcast-loadtest:{VERSION}"


def load_image(archive: Path, name: str) -> None:
    name_flag = f"--index-name=docker.io/library/{name}"
    output_of("ctr", "--namespace=k8s.io", "images", "import", name_flag, archive)


def tar_of(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def load_pause_image() -> None:
    """Every pod has a container that only holds its namespaces."""
    layer = tar_of({"sleep": Path(shutil.which("busybox") or "busybox").read_bytes()})
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"User": "65535", "Entrypoint": ["/sleep", "inf"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "Layers": ["layer.tar"]}]
    texts = {"config.json": config, "manifest.json": manifest}
    files = {name: json.dumps(value).encode() for name, value in texts.items()}
    (STATE / "pause.tar").write_bytes(tar_of(files | {"layer.tar": layer}))
    load_image(STATE / "pause.tar", "pause:local")
