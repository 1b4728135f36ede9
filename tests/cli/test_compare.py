import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tests.cli.checkpoints import tensors_in, write_calibration, write_checkpoint


def compare(cli, *arguments, status):
    report = json.loads(cli("compare", *arguments, "--json", status=status).stdout)
    assert report["same"] == (status == 0)
    return {tensor.pop("name"): tensor for tensor in report["tensors"]}


def test_it_finds_each_kind_of_difference_between_checkpoints(cli, tmp_path):
    torch.manual_seed(0)
    weight = torch.randn(1500, 700)
    changed = weight.clone()
    changed[[900, 1400], [3, 4]] += torch.tensor([1, -2])
    both = {"same": torch.tensor([torch.nan, torch.inf, 1]), "empty": torch.ones(0, 3)}
    write_checkpoint(tmp_path / "a", both | {"w": weight, "a": torch.ones(1), "s": torch.ones(2)})
    both["same"] = both["same"].half()
    write_checkpoint(tmp_path / "b", both | {"w": changed, "b": torch.ones(1), "s": torch.ones(3)})
    found = compare(cli, "a", "b", status=1)
    assert {name: each.get("mismatch") for name, each in found.items() if not each["same"]} == {
        "a": "only in the first",
        "b": "only in the second",
        "s": "the shapes are [2] and [3]",
        "w": None,
    }
    assert found["w"]["differing"] == 2
    assert found["w"]["first_difference"]["index"] == 900 * 700 + 3
    assert found["w"]["max_abs_error"] == pytest.approx(2)
    assert found["w"]["snr_db"] == pytest.approx(10 * np.log10(weight.square().sum().item() / 5))
    assert b"2 of 1050000" in cli("compare", "a", "b", status=1).stdout


def test_a_quantized_checkpoint_equals_its_dequantized_copy(cli, tmp_path):
    torch.manual_seed(0)
    stacks = {"l.0.experts.gate_up_proj": (2, 64, 192), "l.0.experts.down_proj": (2, 96, 64)}
    tensors = {name: torch.randn(shape).bfloat16() for name, shape in stacks.items()}
    write_checkpoint(tmp_path / "m", tensors, model_type="llama4")
    options = "--scheme=nvfp4", "--for=transformers", "--json"
    summary = json.loads(cli("quantize", "m", "-o", "q", *options).stdout)
    cli("dequantize", "q", "-o", "back")
    assert tensors_in(tmp_path / "back").keys() == stacks.keys()
    assert len(compare(cli, "q", "back", status=0)) == 6
    errors = compare(cli, "m", "q", status=1)
    for layer in summary["layers"]:
        assert errors[layer["name"] + ".weight"]["snr_db"] == pytest.approx(
            layer["snr_db"], abs=0.1
        )


def decibels(signal, noise):
    return pytest.approx(10 * np.log10(float(signal / noise)), abs=0.01)


def test_moments_show_that_a_calibrated_model_is_the_better_one(cli, tmp_path):
    torch.manual_seed(0)
    names = [f"model.layers.{index}.mlp.down_proj.weight" for index in range(2)]
    weights = {name: (torch.randn(64, 192) * 9**i).bfloat16() for i, name in enumerate(names)}
    write_checkpoint(tmp_path / "m", weights | {"norm": torch.ones(9)}, model_type="llama")
    inputs = torch.randn(512, 16) @ torch.randn(16, 192) + torch.randn(512, 192)
    windows = torch.nn.functional.pad(inputs, (0, 64)).reshape(512, 2, 128).transpose(0, 1)
    moments = windows.mT @ windows / 512
    write_calibration(tmp_path / "c", tmp_path / "m", {name: moments.clone() for name in names})
    overall = {}
    for kind, options in {"plain": [], "calibrated": ["--calibration=c"]}.items():
        cli("quantize", "m", "-o", kind, "--scheme=int4-group32", *options)
        cli("dequantize", kind, "-o", f"{kind}-back")
        back = tensors_in(tmp_path / f"{kind}-back")
        assert all((t > 0).all() for n, t in tensors_in(tmp_path / kind).items() if "scale" in n)
        report = json.loads(cli("compare", "m", kind, "--calibration=c", "--json", status=1).stdout)
        pairs = [(weights[name].float(), back[name].float() - weights[name]) for name in names]
        outputs = [
            [
                sum(
                    (inputs[:, part] @ w[:, part].T).square().sum()
                    for part in (slice(128), slice(128, 192))
                )
                for w in pair
            ]
            for pair in pairs
        ]
        found = {tensor["name"]: tensor.get("output_snr_db") for tensor in report["tensors"]}
        assert found == {"norm": None} | {
            n: decibels(*e) for n, e in zip(names, outputs, strict=True)
        }
        overall[kind] = report["overall"]
        assert overall[kind]["output_snr_db"] == decibels(2, sum(n / s for s, n in outputs))
        energies = (sum(pair[side].square().sum() for pair in pairs) for side in (0, 1))
        assert overall[kind]["snr_db"] == decibels(*energies)
    assert overall["calibrated"]["snr_db"] < overall["plain"]["snr_db"]
    assert overall["calibrated"]["output_snr_db"] > overall["plain"]["output_snr_db"] + 3
    text = cli("compare", "m", "calibrated", "--calibration=c", status=1).stdout.decode()
    assert f"have moments: SNR {overall['calibrated']['output_snr_db']:.1f} dB" in text
    assert b"error of the values only" in cli("compare", "m", "calibrated", status=1).stdout
    assert "first checkpoint" in cli("compare", "plain", "m", "--calibration=c", status=2).stderr


def test_importance_weighs_the_columns_of_two_files(cli, tmp_path):
    for name, values in {"a": [[1, 2]], "b": [[2, 2]], "c": [1, 4], "long": [1, 1, 1]}.items():
        np.save(tmp_path / f"{name}.npy", np.float32(values))
    found = compare(cli, "a.npy", "b.npy", "--calibration=c.npy", status=1)["tensor"]
    assert found["output_snr_db"] == decibels(1 + 4 * 4, 1)
    assert (
        "needs [2]" in cli("compare", "a.npy", "b.npy", "--calibration=long.npy", status=2).stderr
    )


def test_files_are_compared_by_value_whatever_their_formats(cli, tmp_path):
    values = np.array([[0.5, -0.0], [np.nan, 3]], np.float16)
    np.save(tmp_path / "a.npy", values)
    values.astype(np.float32).tofile(tmp_path / "a.bin")
    (tmp_path / "same.csv").write_text("0.5,-0.0\nnan,3\n")
    (tmp_path / "zero.csv").write_text("0.5,0.0\nnan,3\n")
    compare(cli, "a.npy", "same.csv", status=0)
    compare(cli, "a.npy", "a.bin", "--from=float32", "--shape=2,2", status=0)
    assert compare(cli, "a.npy", "zero.csv", status=1)["tensor"]["first_difference"]["index"] == 1
    cli("quantize", "a.npy", "-o", "q.safetensors", "--scheme=fp8")
    cli("dequantize", "q.safetensors", "-o", "back.npy")
    compare(cli, "back.npy", "q.safetensors", status=0)


def test_integers_that_no_double_holds_are_compared_exactly(cli, tmp_path):
    for name, value in {"a": 2**62, "b": 2**62 + 1}.items():
        save_file({"n": torch.tensor([7, value])}, tmp_path / f"{name}.safetensors")
    found = compare(cli, "a.safetensors", "b.safetensors", status=1)["n"]
    assert (found["differing"], found["max_abs_error"]) == (1, 1)


def test_trouble_has_a_status_of_its_own(cli, tmp_path):
    (tmp_path / "a.txt").write_text("1")
    assert "cannot open '2'" in cli("compare", "a.txt", "2", status=2).stderr
    assert "not one of each" in cli("compare", "a.txt", ".", status=2).stderr
