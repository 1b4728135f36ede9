import json

import torch
from safetensors.torch import load_file, save_file

INDEX = "model.safetensors.index.json"


def tensors_in(folder):
    return {k: v for path in folder.glob("*.safetensors") for k, v in load_file(path).items()}


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def write_checkpoint(folder, tensors, **config):
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))


def write_calibration(path, model, moments):
    samples = {
        name: tensor.flatten()[:4].view(torch.uint8).numpy().tobytes().hex()
        for name, tensor in tensors_in(model).items()
    }
    about = {"version": 1, "tokens": 512, "samples": samples, "same": {}}
    save_file(moments, path, {"narrowcast-calibration": json.dumps(about)})
