"""How much each channel of a layer's input matters, against the whole model in transformers."""

import pytest
import torch

import narrowcast
from narrowcast._models.blocks import BlockModel
from narrowcast._models.compress import balance, outliers, sensitivity
from narrowcast._models.loading import language_model, running_on
from tests.python.models.support import TOKENS, edit_weights, save_with_tokenizer

FIRST_INPUT = "model.layers.0.self_attn.q_proj"


def measure(folder, rows=TOKENS, device="cpu"):
    with running_on(device) as where:
        model = BlockModel(language_model(folder), where, device == "cpu", folder / "scratch")
        return sensitivity.measure_sensitivity(model, [rows])


def whole(folder):
    return language_model(folder).load_placed(torch.float32, device_map="cpu")


@pytest.mark.parametrize("name", ["llama", "mixtral", "gemma2", "gpt_neox", "falcon", "opt"])
def test_a_block_at_a_time_gives_the_gradients_of_the_whole_model(tmp_path, monkeypatch, name):
    monkeypatch.setattr(outliers, "_LOUDEST", torch.inf)
    model, inputs = whole(save_with_tokenizer(name, tmp_path)), {}
    for layer, module in model.base_model.named_modules(prefix=model.base_model_prefix):
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, x, layer=layer: inputs.update({layer: x[0]}))
    logits = model(TOKENS).logits
    p = logits.detach().softmax(-1)
    noise = p.sqrt() * torch.randn(p.shape, generator=torch.Generator().manual_seed(0))
    noise -= p * noise.sum(-1, keepdim=True)
    gradients = torch.autograd.grad(logits, list(inputs.values()), noise)
    got = measure(tmp_path)
    assert got.keys() == inputs.keys()
    for layer, gradient in zip(inputs, gradients, strict=True):
        wanted = gradient.flatten(0, -2).square().sum(0)
        torch.testing.assert_close(got[layer], wanted, rtol=1e-3, atol=0, msg=layer)


@torch.no_grad()
def test_it_foretells_the_divergence_that_noise_in_a_channel_causes(tmp_path):
    save_with_tokenizer("llama", tmp_path)

    def uneven(key, tensor):
        gains = 2.0 ** (torch.arange(tensor.shape[-1]) % 4 - 2)
        return tensor * gains.to(tensor) if ".0.self_attn.v_proj" in key else tensor

    edit_weights(tmp_path, lambda all: {k: uneven(k, v) for k, v in all.items()})
    fisher = measure(tmp_path)[FIRST_INPUT] / TOKENS.numel()
    model, size, generator = whole(tmp_path), 0.01, torch.Generator().manual_seed(1)
    wanted = model(TOKENS).logits.double().log_softmax(-1)
    for first in range(4):
        noise = torch.zeros(*TOKENS.shape, len(fisher))
        noise[..., first::4].normal_(0, size, generator=generator)
        norm = model.model.layers[0].input_layernorm
        with norm.register_forward_hook(lambda _, __, x, noise=noise: x + noise):
            got = model(TOKENS).logits.double().log_softmax(-1)
        divergence = (wanted.exp() * (wanted - got)).sum(-1).mean().item()
        assert size**2 / 2 * fisher[first::4].sum().item() == pytest.approx(divergence, rel=0.25)
    assert fisher[3::4].sum() > 3 * fisher[::4].sum()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_it_is_the_same_each_time(tmp_path, name, device):
    rows = torch.randint(490, (4, 512), generator=torch.Generator().manual_seed(0))
    save_with_tokenizer(name, tmp_path)
    first, second = (measure(tmp_path, rows, device) for _ in range(2))
    assert first[FIRST_INPUT].min() > 0
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_evening_spares_the_channels_that_matter():
    generator = torch.Generator().manual_seed(0)
    loudness, importance = torch.randn(2, 256, generator=generator).exp()
    loudness[0] = importance[1] = 0
    x = loudness * torch.randn(2048, 256, generator=generator)

    def harm(factors):
        restored = narrowcast.fake_quantize(x / factors, "nvfp4") * factors
        return ((restored - x) * importance).square().mean()

    informed, blind = (balance._factors_for([x], each) for each in (importance**2, importance**0))
    assert harm(informed) < 0.6 * harm(blind) < 0.3 * harm(1)
