"""Each layout's bytes, against the library or the loader that defines it."""

import json

import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationConfig, preset_name_to_scheme
from llmcompressor import model_free_ptq
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from tests.cli.checkpoints import files_in, tensors_in, write_checkpoint

LAYER = "model.layers.0.mlp.down_proj"
EXPERTS = "model.layers.0.mlp.experts"


def weights(*shape):
    """Each row has a size of its own, so that a row with another's scales is far off."""
    generator = torch.Generator().manual_seed(sum(shape))
    sizes = torch.linspace(1, 4, shape[-2])[:, None]
    return ((torch.randn(shape, generator=generator) + 0.3) * sizes).bfloat16()


def decompressed(folder):
    config = json.loads((folder / "config.json").read_text())["quantization_config"]
    (scheme,) = QuantizationConfig.model_validate(config).config_groups.values()
    stored = {k.removeprefix(LAYER + "."): t for k, t in tensors_in(folder).items()}
    return BaseCompressor.get_value_from_registry(scheme.format).decompress(stored, scheme)[
        "weight"
    ]


@pytest.mark.parametrize(
    "options",
    [
        *([f"--scheme=int4-group{g}{kind}"] for g in (32, 64, 128) for kind in ("", "-asym")),
        ["--scheme=int8-channel", "--weights-only"],
        ["--scheme=mxfp8"],
    ],
    ids=" ".join,
)
def test_compressed_tensors_unpacks_just_what_dequantize_does(cli, tmp_path, options):
    # Several pieces, and a last word of zero points that is not full.
    original = weights(1403, 768)
    write_checkpoint(tmp_path / "m", {f"{LAYER}.weight": original})
    cli("quantize", "m", "-o", "q", *options)
    cli("dequantize", "q", "-o", "back")
    back = tensors_in(tmp_path / "back")[f"{LAYER}.weight"]
    assert torch.equal(back, decompressed(tmp_path / "q"))
    assert (back - original).float().norm() < 0.13 * original.float().norm()


@pytest.mark.parametrize(
    ("preset", "columns"), [("W4A16", 768), ("W4A16_ASYM", 768), ("W8A16", 768), ("W8A16", 771)]
)
def test_llm_compressors_integers_are_read_exactly(cli, tmp_path, preset, columns):
    write_checkpoint(tmp_path / "m", {f"{LAYER}.weight": weights(1403, columns)})
    scheme = preset_name_to_scheme(preset, ["Linear"])
    if columns % 128:
        scheme.weights.strategy, scheme.weights.group_size = "channel", None
    model_free_ptq(str(tmp_path / "m"), str(tmp_path / "q"), scheme=scheme, device="cpu")
    cli("dequantize", "q", "-o", "back")
    assert tensors_in(tmp_path / "q")[f"{LAYER}.weight_packed"].dtype == torch.int32
    back = tensors_in(tmp_path / "back")
    assert back.keys() == {f"{LAYER}.weight"}
    assert torch.equal(back[f"{LAYER}.weight"], decompressed(tmp_path / "q"))


def test_gpt_oss_is_written_and_read_as_transformers_reads_it(cli, tmp_path):
    original = {f"{EXPERTS}.gate_up_proj": weights(3, 2880, 1030)}
    original |= {f"{EXPERTS}.down_proj": weights(3, 96, 2880)}
    write_checkpoint(tmp_path / "m", original, model_type="gpt_oss")
    cli("quantize", "m", "-o", "q", "--scheme=mxfp4")
    cli("dequantize", "q", "-o", "back")
    stored, back = tensors_in(tmp_path / "q"), tensors_in(tmp_path / "back")
    assert back.keys() == original.keys()
    for name, weight in original.items():
        wanted = convert_moe_packed_tensors(stored[f"{name}_blocks"], stored[f"{name}_scales"])
        assert torch.equal(back[name], wanted)
        assert (back[name] - weight).float().norm() < 0.13 * weight.float().norm()
    cli("compare", "q", "back")


def stacked_fp8(folder):
    """As Qwen3-VL's are published. The up projections start in the middle of a block."""
    torch.manual_seed(3)
    stored, plain = {}, {}
    for name, shape in {"gate_up_proj": (2, 320, 384), "down_proj": (2, 192, 320)}.items():
        codes, scale = (weights(*shape) * 9).to(torch.float8_e4m3fn), torch.rand(2, 3, 3)
        scale = scale[:, : -(-shape[1] // 128)].contiguous()
        stored |= {f"{EXPERTS}.{name}": codes, f"{EXPERTS}.{name}_scale_inv": scale}
        spread = scale.repeat_interleave(128, 1).repeat_interleave(128, 2)
        plain[f"{EXPERTS}.{name}"] = (codes.float() * spread[:, : shape[1], : shape[2]]).bfloat16()
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    write_checkpoint(folder, stored, model_type="qwen3_vl_moe", quantization_config=config)
    return plain


def test_stacked_fp8_experts_are_dequantized(cli, tmp_path):
    wanted = stacked_fp8(tmp_path / "m")
    cli("dequantize", "m", "-o", "back")
    torch.testing.assert_close(tensors_in(tmp_path / "back"), wanted, rtol=0, atol=0)


@pytest.mark.parametrize(("dtype", "width"), [(torch.bfloat16, 1376), (torch.float32, 4128)])
@pytest.mark.parametrize("transposed", [False, True])
def test_stacks_quantize_as_their_experts_would(cli, tmp_path, transposed, dtype, width):
    # Large enough for several pieces and stripes, in float32 for several bands, and with odd edges.
    gate_up, down = weights(2, 2 * width, 2080).to(dtype), weights(2, 2080, width).to(dtype)
    separate = {
        f"{EXPERTS}.{e}.{name}_proj.weight": weight.clone()
        for e in range(2)
        for name, weight in zip(
            ("gate", "up", "down"), (*gate_up[e].chunk(2), down[e]), strict=True
        )
    }
    stacks = {f"{EXPERTS}.gate_up_proj": gate_up, f"{EXPERTS}.down_proj": down}
    if transposed:
        stacks = {name: stack.mT.contiguous() for name, stack in stacks.items()}
    model_type = "qwen3_vl_moe" if transposed else "qwen3_5_moe"
    for name, tensors in {"separate": separate, "stacked": stacks}.items():
        write_checkpoint(tmp_path / name, tensors, model_type=model_type)
        cli("quantize", name, "-o", f"{name}-q", "--scheme=nvfp4", "--for=vllm")
    assert files_in(tmp_path / "separate-q") == files_in(tmp_path / "stacked-q")
    cli("dequantize", "stacked-q", "-o", "back")
    for name, back in tensors_in(tmp_path / "back").items():
        assert (back - stacks[name]).float().norm() < 0.11 * stacks[name].float().norm()


@pytest.mark.parametrize("first", ["stacked-fp8", "int4-group32-asym", "nvfp4", "gpt-oss"])
@pytest.mark.parametrize("second", ["mxfp4", "int8-channel"])
def test_requantizing_gives_the_bytes_of_two_steps(cli, tmp_path, first, second):
    loader = "--for=vllm" if first == "stacked-fp8" else "--for=transformers"
    if first == "stacked-fp8":
        stacked_fp8(tmp_path / "q")
    else:
        tensors = {f"{EXPERTS}.gate_up_proj": weights(2, 96, 128), "norm.weight": torch.ones(8)}
        tensors |= {f"{EXPERTS}.down_proj": weights(2, 64, 96), f"{LAYER}.weight": weights(40, 64)}
        model_type, scheme = ("gpt_oss", "mxfp4") if first == "gpt-oss" else ("llama4", first)
        write_checkpoint(tmp_path / "m", tensors, model_type=model_type, dtype="bfloat16")
        cli("quantize", "m", "-o", "q", f"--scheme={scheme}", loader)
    cli("dequantize", "q", "-o", "back")
    cli("quantize", "back", "-o", "two", f"--scheme={second}", loader)
    cli("quantize", "q", "-o", "one", f"--scheme={second}", loader)
    assert files_in(tmp_path / "one") == files_in(tmp_path / "two")


@pytest.mark.parametrize("command", ["convert", "dequantize"])
def test_a_new_float_type_reaches_every_weight_and_config(cli, tmp_path, command):
    mask, bias = torch.tensor([0, -torch.inf]).bfloat16(), torch.tensor([1 + 2**-20])
    embedding = weights(700, 800)
    tensors = {f"{LAYER}.weight": weights(4, 32), "embed_tokens.weight": embedding}
    tensors |= {"mask": mask, "bias": bias, "ids": torch.arange(3), "none": torch.ones(0, 2).half()}
    write_checkpoint(tmp_path / "m", tensors, dtype="bfloat16", text_config={"dtype": "bfloat16"})
    if command == "dequantize":
        cli("quantize", "m", "-o", "q", "--scheme=mxfp8")
    cli(command, "m" if command == "convert" else "q", "-o", "out", "--to=float16")
    out = tensors_in(tmp_path / "out")
    assert out.pop(f"{LAYER}.weight").dtype == torch.float16
    del tensors[f"{LAYER}.weight"]
    wanted = tensors | {"embed_tokens.weight": embedding.half(), "mask": mask.half()}
    torch.testing.assert_close(out, wanted, rtol=0, atol=0)
    config = json.loads((tmp_path / "out/config.json").read_text())
    assert config == {"dtype": "float16", "text_config": {"dtype": "float16"}}


def test_convert_refuses_a_type_that_is_too_narrow(cli, tmp_path):
    write_checkpoint(tmp_path / "m", {"a.weight": torch.full((4, 32), 1e6)})
    refusal = cli("convert", "m", "-o", "out", "--to=float16", status=1).stderr
    assert "tensor 'a.weight': it holds numbers that are too large for float16" in refusal


@pytest.mark.parametrize("method", ["gptq", "awq", "bitsandbytes"])
def test_other_tools_layouts_are_refused_by_name(cli, tmp_path, method):
    config = {"quant_method": method}
    write_checkpoint(tmp_path / "m", {"a.weight": weights(4, 32)}, quantization_config=config)
    assert f"'{method}'" in cli("quantize", "m", "-o", "q", "--scheme=mxfp4", status=1).stderr
