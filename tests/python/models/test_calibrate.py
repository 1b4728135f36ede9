import os
import re
import shutil
import signal
import stat
import tempfile
import weakref
from types import SimpleNamespace

import pytest
import torch
import transformers

from narrowcast._models import progress
from narrowcast._models.calibrate import moments, run
from narrowcast._models.calibrate.recorder import Recorder
from narrowcast._models.memory import available_memory
from tests.cli.checkpoints import files_in
from tests.python.models.support import entries, save_small


def test_the_output_never_replaces_an_input(llama, early_refusal, tmp_path):
    # As in a Hugging Face cache, where a model's files are links.
    (llama / "model.safetensors").rename(tmp_path / "blob")
    (llama / "model.safetensors").symlink_to(tmp_path / "blob")
    (tmp_path / "to_weights").symlink_to(llama / "model.safetensors")
    (tmp_path / "to_config").symlink_to(llama / "config.json")
    (tmp_path / "to_folder").symlink_to(llama)
    (tmp_path / "hard").hardlink_to(llama / "tokenizer.json")
    before = files_in(tmp_path)
    for name in ("m/model.safetensors", "m/new", "to_config", "to_folder/new"):
        assert "outside the model's folder" in early_refusal("-o", name)
    for name in ("blob", "to_weights", "hard", "text"):
        assert "would overwrite the input" in early_refusal("-o", name, "--text=text")
    assert files_in(tmp_path) == before


def test_the_output_must_be_a_regular_file_in_a_folder(llama, early_refusal, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "to_fifo").symlink_to("fifo")
    (tmp_path / "folder").mkdir()
    for name in ("fifo", "to_fifo", "folder"):
        assert "regular file" in early_refusal("-o", name)
    assert (tmp_path / "to_fifo").is_fifo()
    assert "there is no folder" in early_refusal("-o", "missing/c")


def test_the_output_has_the_usual_mode_and_a_link_stays_one(llama, calibrate, tmp_path):
    (tmp_path / "c").symlink_to("real")
    umask = os.umask(0o027)
    try:
        calibrate("--text=text")
    finally:
        os.umask(umask)
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o640
    (tmp_path / "real").chmod(0o664)
    calibrate("--text=text")
    assert stat.S_IMODE((tmp_path / "real").stat().st_mode) == 0o664
    assert (tmp_path / "c").is_symlink()
    assert len(entries(tmp_path / "real")) == 7


def test_a_disk_with_no_room_is_found_after_one_batch(llama, refusal, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    assert "needs 262,144 bytes, but its disk has 1,000 free" in refusal("--text=text")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_leaves_the_old_output_and_nothing_else(
    llama, calibrate, tmp_path, monkeypatch, number
):
    def interrupt(_):
        assert list(tmp_path.glob(".narrowcast-*/*"))
        assert callable(signal.getsignal(number))  # Or this would end pytest.
        signal.raise_signal(number)

    (tmp_path / "c").write_text("old")
    monkeypatch.setattr(moments.Moments, "mean", interrupt)
    # The tests may have been started with it ignored.
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    inherited = signal.signal(number, usual)
    try:
        with pytest.raises(SystemExit) as stop:
            calibrate("--text=text")
    finally:
        signal.signal(number, inherited)
    assert stop.value.code == 128 + number
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c", "m", "text"]
    assert (tmp_path / "c").read_text() == "old"


@pytest.mark.parametrize(
    "option", ["--gpu-memory=20", "--length=1", "--batch=0", f"--seed={2**64}", "--field=text"]
)
def test_a_bad_option_is_a_usage_error(calibrate, capsys, option):
    with pytest.raises(SystemExit) as stop:
        calibrate(option)
    assert stop.value.code == 2
    assert option.split("=")[0] in capsys.readouterr().err.splitlines()[-1]


def test_a_run_that_cannot_succeed_is_refused_before_loading(early_refusal, tmp_path, monkeypatch):
    save_small(tmp_path / "m", "bert", "AutoModel")
    assert "give --text" in early_refusal()
    assert "192 tokens, but it takes 256" in early_refusal("--text=text", "--samples=2")
    assert "No such file" in early_refusal("--text=missing")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "torch finds none" in early_refusal("--device=gpu")
    save_small(tmp_path / "m", "vit", "AutoModel", image_size=32)
    assert "runs on text alone" in early_refusal()
    transformers.CLIPConfig(architectures=["CLIPModel"]).save_pretrained(tmp_path / "m")
    assert "runs on text alone" in early_refusal("--text=text")


def test_a_log_gets_whole_lines_with_the_time_left(llama, calibrate, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LOG_LINES", 1e-9)
    log = calibrate("--samples=32", "--length=9")
    assert "\r" not in log
    for stage in ("Sampling", "Measuring"):
        assert re.search(rf"^{stage}: 25%, [\d:]+ so far, [\d:]+ left$", log, re.MULTILINE)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/one\n",
            "sys/fs/cgroup/pod/one/memory.max": "max\n",
            "sys/fs/cgroup/pod/memory.max": "5000\n",
            "sys/fs/cgroup/pod/memory.stat": "anon 900\nfile 3000\nshmem 100\n",
            "sys/fs/cgroup/memory.max": "9000\n",
        },
        {
            "proc/self/cgroup": "5:cpu:/docker/a\n4:memory:/docker/a\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "5000\n",
            "sys/fs/cgroup/memory/memory.stat": "rss 7\ntotal_cache 3000\ntotal_rss 1000\n",
        },
    ],
)
def test_a_containers_memory_limit_is_seen(tmp_path, files):
    assert available_memory(tmp_path) > 2**20
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert available_memory(tmp_path) == 4000


def test_sums_past_the_budget_are_in_the_file_and_not_in_memory():
    terms = torch.randint(100, (3, 10, 4, 4)).float()
    with tempfile.TemporaryFile() as spill:
        store = moments.SumStore(3 * 64, spill)
        for batch in terms:
            for key, term in enumerate(batch):
                store.add(key, term)
        assert torch.equal(torch.stack([store.read(key) for key in range(10)]), terms.sum(0))
        references = [weakref.ref(store.read(key)) for key in range(10)]
        assert sum(reference() is not None for reference in references) == 3
        assert spill.seek(0, os.SEEK_END) == 7 * 64


def test_a_mixture_gives_the_same_file_with_little_memory(calibrate, tmp_path, monkeypatch):
    save_small(tmp_path / "m", "mixtral", dtype=torch.float32, num_local_experts=6)
    options = "--text=text", "--batch=3", "--device=cpu"
    assert re.search("[1-5] of 6 experts saw under", calibrate(*options))
    whole = (tmp_path / "c").read_bytes()

    spilled = []

    def recorder(model, store):
        assert "disk" in model.hf_device_map.values()
        spilled.append(store._spilled)
        return Recorder(model, store)

    monkeypatch.setattr(run, "available_memory", lambda: 800_000)
    monkeypatch.setattr(run, "Recorder", recorder)
    calibrate(*options)
    assert len(spilled[0]) == 12  # Of 15 sums of 64 KiB, three fit in a quarter of the memory.
    assert (tmp_path / "c").read_bytes() == whole
