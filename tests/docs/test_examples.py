"""Runs each page's sh and python blocks in order, as a reader would."""

import os
import re
import subprocess

import pytest

PAGES = [
    "cli",
    "python",
    "guides/shrink-a-model",
    "guides/quantize-embeddings",
    "guides/check-an-accelerator",
]


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, root, build_dir, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{build_dir}/bin{os.pathsep}{os.environ['PATH']}")
    text = (root / f"docs/{page}.md").read_text().replace("localhost:50051", server.address)
    blocks, names = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL), {}
    assert blocks
    for language, code in blocks:
        if language == "sh":
            subprocess.run(["bash", "-euo", "pipefail", "-c", code], check=True)
        else:
            exec(code, names)


def test_every_link_leads_to_a_file(root):
    for page in [root / "README.md", *root.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
