import importlib
import sys

import pytest
import torch

from narrowcast._models.calibrate.__main__ import main
from narrowcast._models.loading import ModelFolder
from narrowcast._models.text import sequences
from tests.python.models.support import TOKENS, save_small, words


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, torch's threads spend far longer waiting for each other than working."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def text(tmp_path, monkeypatch):
    """The file "text" in the working directory, which holds TOKENS."""
    (tmp_path / "text").write_text(words(TOKENS), "utf-8-sig")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "text"


@pytest.fixture
def quick_samples(monkeypatch):
    """Sampling takes a pass for each token, which would be most of a test's time."""
    monkeypatch.setattr(
        sequences,
        "from_model",
        lambda _, __, count, length, ___: torch.randint(40, (count, length)),
    )


@pytest.fixture
def command(text, monkeypatch, capsys):
    """Runs `narrowcast compress` or `narrowcast evaluate` in this process. Returns its output."""

    def run(name, *words):
        monkeypatch.setattr(sys, "argv", ["", *words])
        capsys.readouterr()
        importlib.import_module(f"narrowcast._models.{name}.__main__").main()
        return capsys.readouterr()

    return run


@pytest.fixture
def calibrate(text, monkeypatch, capsys):
    """Calibrates the folder "m" to the file "c", and returns the notes."""

    def run(*options):
        monkeypatch.setattr(sys, "argv", ["", "m", "-o", "c", "--length=96", *options])
        main()
        return capsys.readouterr().err

    return run


@pytest.fixture
def refusal(calibrate, tmp_path):
    """The message of a run that must fail, and leave nothing behind."""

    def run(*options):
        before = set(tmp_path.iterdir())
        with pytest.raises(SystemExit) as stop:
            calibrate(*options)
        assert set(tmp_path.iterdir()) == before
        assert isinstance(stop.value.code, str)
        return stop.value.code

    return run


@pytest.fixture
def early_refusal(refusal, monkeypatch):
    """The same, for a run that must not get as far as loading the weights."""
    monkeypatch.setattr(ModelFolder, "load_model", lambda *_: pytest.fail("it loaded the model"))
    return refusal


@pytest.fixture
def llama(tmp_path):
    save_small(tmp_path / "m")
    return tmp_path / "m"
