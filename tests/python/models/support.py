"""Small models with tokenizers, and a reader of calibration files."""

import json
from pathlib import Path

import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from narrowcast._models.compress.saved import Saved
from sweep.models import model_class, save_tiny

TOKENS = torch.randint(10, 40, (8, 96), generator=torch.Generator().manual_seed(0))
SMALL = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2}
SMALL_RUN = {"data": "text", "samples": 7, "length": 96}


def numbers_tokenizer():
    """Its words are the tokens' numbers."""
    vocabulary = {"<unk>": 0} | {str(i): i for i in range(1, 490)}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="<unk>")


def words(tokens):
    return " ".join(map(str, tokens.flatten().tolist()))


def save_small(folder, model_type="llama", task="AutoModelForCausalLM", dtype=None, **config):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SMALL | config)
    model = getattr(transformers, task).from_config(config, dtype=dtype or torch.bfloat16)
    model.save_pretrained(folder)
    numbers_tokenizer().save_pretrained(folder)


def edit_weights(folder, edit):
    path = folder / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    save_file(edit(tensors), path, {"format": "pt"})


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def entries(path):
    with safe_open(path, "pt") as file:
        about = json.loads(file.metadata()["narrowcast-calibration"])
    assert about.keys() == {"version", "tokens", "samples", "same"}
    assert about["version"] == 1
    tensors = load_file(path)
    return tensors | {name: tensors[first] for name, first in about["same"].items()}


def save_with_tokenizer(model_type, folder, **changes):
    """Every layer of it matters to its output."""
    save_tiny(model_type, folder, **changes)
    numbers_tokenizer().save_pretrained(folder)
    return folder


def logits_in_transformers(folder, tokens=TOKENS):
    """It loads quantized folders with compressed-tensors, which decompresses in the first pass."""
    model_type = json.loads((folder / "config.json").read_text())["model_type"]
    model = model_class(model_type).from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        with torch.autocast("cpu", torch.bfloat16):
            model(input_ids=tokens[:1, :2])
        return torch.nn.Module.float(model)(input_ids=tokens).logits.double()


def divergence_in_transformers(original, other):
    wanted, got = (
        logits_in_transformers(Path(f))[:, :-1].log_softmax(-1) for f in (original, other)
    )
    return (wanted.exp() * (wanted - got)).sum(-1).mean().item()


class Killed(BaseException):
    pass


def kill_after(monkeypatch, files):
    usual, saves = Saved.save, []

    def save(*arguments):
        if len(saves) == files:
            raise Killed
        saves.append(usual(*arguments))

    monkeypatch.setattr(Saved, "save", save)
