"""Tiny random models of many architectures, which transformers itself builds and saves."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file

Config = dict[str, Any]

# The widths are multiples of 128, so that every scheme applies. An expert's differs from the hidden
# size and from half of it, so that a stack that lies the wrong way round has the wrong shape.
TOKENS = {"vocab_size": 512, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = TOKENS | {
    "hidden_size": 256,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.04,
}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 64}
ROUTED = {"num_experts_per_tok": 2, "moe_intermediate_size": 384}
QWEN3_MOE = GROUPED | ROUTED | {"num_experts": 4, "norm_topk_prob": True}
QWEN_MOE = QWEN3_MOE | {"shared_expert_intermediate_size": 128}
MIXTRAL = GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2}
LLAMA4 = MIXTRAL | {"intermediate_size_mlp": 512, "num_experts_per_tok": 1}
DEEPSEEK: Config = ROUTED | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1}
# Rounding sends many of a random router's tokens to other experts, so those are not scaled up.
DEEPSEEK |= {"first_k_dense_replace": 1, "n_shared_experts": 1, "routed_scaling_factor": 1.0}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
# Linear attention beside routed experts magnifies errors. With weights as large as the others',
# MXFP4's rounding alone takes such a model as far from the original as a faulty loader may.
DELTA_MOE = QWEN_MOE | DELTA_NET | {"initializer_range": 0.03}
MAMBA = TOKENS | {"hidden_size": 256, "num_hidden_layers": 2}

IMAGE_TOKEN = 500
VIT = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
VIT |= {"num_attention_heads": 2, "image_size": 32, "patch_size": 8}
IMAGE_TOKENS = {"image_token_index": IMAGE_TOKEN, "boi_token_index": 501, "eoi_token_index": 502}
QWEN_TOKENS = {"image_token_id": IMAGE_TOKEN, "video_token_id": 501}
QWEN_TOKENS |= {"vision_start_token_id": 502, "vision_end_token_id": 503}
QWEN_VISION = {"depth": 2, "hidden_size": 128, "intermediate_size": 268, "num_heads": 2}
QWEN_VISION |= {"out_hidden_size": 256, "patch_size": 14}
QWEN3_VISION = QWEN_VISION | {"deepstack_visual_indexes": [0], "num_position_embeddings": 64}


def qwen_vision(text: Config, vision: Config, rotary: float = 1) -> Config:
    sections = [int(size * rotary) for size in (8, 12, 12)]
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": sections}
    rope |= {"partial_rotary_factor": rotary} if rotary < 1 else {}
    return QWEN_TOKENS | {"text_config": text | {"rope_parameters": rope}, "vision_config": vision}


@dataclass(frozen=True)
class Tiny:
    config: Config
    task: str = "CausalLM"
    model_type: str = ""
    """Unless it is the model's name."""
    image_tokens: int = 0
    extra_inputs: dict[str, tuple[int, ...]] = field(default_factory=dict)


def multimodal(config: Config, image_tokens: int = 4) -> Tiny:
    pixels = (16, 3 * 2 * 14 * 14) if "video_token_id" in config else (1, 3, 32, 32)
    return Tiny(config, "ImageTextToText", "", image_tokens, {"pixel_values": pixels})


MODELS = {
    "llama": Tiny(GROUPED),
    "llama_tied": Tiny(GROUPED | {"tie_word_embeddings": True}, model_type="llama"),
    # With SmolLM2's widths, which are multiples of 64 only.
    "llama_576": Tiny(
        GROUPED | {"hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3},
        model_type="llama",
    ),
    "mistral": Tiny(GROUPED),
    "qwen2": Tiny(GROUPED),
    "qwen3": Tiny(GROUPED),
    "phi3": Tiny(TEXT | {"original_max_position_embeddings": 512}),
    "gemma2": Tiny(GROUPED),
    "gemma3_text": Tiny(GROUPED),
    "olmo2": Tiny(TEXT),
    "granite": Tiny(TEXT | {"attention_multiplier": 0.125}),
    "starcoder2": Tiny(GROUPED),
    "gpt_neox": Tiny(TEXT),
    "bloom": Tiny(
        TOKENS | {"hidden_size": 256, "n_layer": 2, "n_head": 4, "initializer_range": 0.08}
    ),
    "gpt2": Tiny(TOKENS | {"n_embd": 256, "n_layer": 2, "n_head": 4}),
    "mixtral": Tiny(MIXTRAL),
    "qwen2_moe": Tiny(QWEN_MOE),
    "qwen3_moe": Tiny(QWEN3_MOE),
    "qwen3_next": Tiny(DELTA_MOE),
    "olmoe": Tiny(TEXT | {"num_experts": 4, "num_experts_per_tok": 2}),
    "glm4_moe": Tiny(GROUPED | DEEPSEEK),
    "deepseek_v3": Tiny(
        TEXT
        | DEEPSEEK
        | {"num_key_value_heads": 4, "q_lora_rank": 128, "kv_lora_rank": 512}
        # As in the published config. transformers takes these for granted, and vLLM does not.
        | {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
    ),
    "granitemoe": Tiny(MIXTRAL | {"attention_multiplier": 0.125}),
    "llama4_text": Tiny(LLAMA4),
    "gpt_oss": Tiny(MIXTRAL),
    "mamba": Tiny(MAMBA),
    "mamba2": Tiny(MAMBA | {"num_heads": 8, "n_groups": 1, "state_size": 32, "chunk_size": 16}),
    "jamba": Tiny(
        GROUPED
        | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 4}
        | {"use_mamba_kernels": False}
    ),
    "gemma3": multimodal(
        IMAGE_TOKENS
        | {"text_config": GROUPED, "mm_tokens_per_image": 4}
        | {"vision_config": VIT | {"vision_use_head": False, "intermediate_size": 272}}
    ),
    "llava": multimodal(
        {"text_config": GROUPED | {"model_type": "llama"}, "image_token_index": IMAGE_TOKEN}
        | {"vision_config": VIT | {"model_type": "clip_vision_model"}, "image_seq_length": 16},
        16,
    ),
    "llama4": multimodal(
        IMAGE_TOKENS
        | {
            "text_config": LLAMA4,
            "vision_config": VIT
            | {"intermediate_size": 512, "vision_output_dim": 128}
            | {"projector_input_dim": 128, "projector_output_dim": 128},
        }
    ),
    "qwen2_5_vl": multimodal(qwen_vision(GROUPED, QWEN_VISION | {"fullatt_block_indexes": [1]})),
    "qwen3_vl": multimodal(qwen_vision(GROUPED, QWEN3_VISION)),
    "qwen3_vl_moe": multimodal(qwen_vision(QWEN3_MOE, QWEN3_VISION)),
    "qwen3_5": multimodal(qwen_vision(GROUPED | DELTA_NET, QWEN_VISION, 0.25)),
    "qwen3_5_moe": multimodal(qwen_vision(DELTA_MOE, QWEN_VISION, 0.25)),
    "t5": Tiny(
        {"vocab_size": 512, "d_model": 256, "d_ff": 384, "num_layers": 2, "num_heads": 4},
        "Seq2SeqLM",
    ),
    "whisper": Tiny(
        TOKENS
        | {"d_model": 256, "max_source_positions": 32, "decoder_start_token_id": 1}
        | {"begin_suppress_tokens": None}
        | {
            f"{side}_{key}": value
            for side in ("encoder", "decoder")
            for key, value in {"layers": 1, "attention_heads": 4, "ffn_dim": 384}.items()
        },
        "SpeechSeq2Seq",
        extra_inputs={"input_features": (1, 80, 64)},
    ),
    "bert": Tiny(TEXT, "MaskedLM"),
    "roberta": Tiny(TEXT, "SequenceClassification"),
    "vit": Tiny(
        VIT | {"num_labels": 64},
        "ImageClassification",
        extra_inputs={"pixel_values": (1, 3, 32, 32)},
    ),
    "siglip": Tiny(
        {"text_config": TEXT | {"hidden_size": 128}, "vision_config": VIT},
        "ZeroShotImageClassification",
        extra_inputs={"pixel_values": (1, 3, 32, 32)},
    ),
}


def model_class(name: str) -> Any:
    return getattr(transformers, f"AutoModelFor{MODELS[name].task}")


def publish_experts(name: str, tensors: dict[str, torch.Tensor]) -> None:
    """transformers saves these two models' experts otherwise than their makers publish them."""
    for key in list(tensors):
        if name == "qwen3_vl_moe" and key.endswith(("experts.gate_up_proj", "experts.down_proj")):
            tensors[key] = tensors[key].transpose(1, 2).contiguous()
        if name == "qwen3_5_moe" and key.endswith("experts.0.down_proj.weight"):
            owner = key.removesuffix("0.down_proj.weight")
            gate, up, down = (
                torch.stack([tensors.pop(f"{owner}{e}.{part}_proj.weight") for e in range(4)])
                for part in ("gate", "up", "down")
            )
            tensors[f"{owner}gate_up_proj"] = torch.cat([gate, up], 1)
            tensors[f"{owner}down_proj"] = down


def save_tiny(name: str, folder: Path) -> None:
    tiny = MODELS[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(tiny.model_type or name, **tiny.config)
    model = model_class(name).from_config(config, dtype=torch.bfloat16)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1 and not weight.any():  # Nothing behind a matrix of zeros is tested.
                weight.normal_(std=0.04)
    model.save_pretrained(folder)
    tensors = load_file(folder / "model.safetensors")
    publish_experts(name, tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def prompt() -> list[int]:
    return [(i * i * 31 + i * 7) % 470 + 10 for i in range(96)]


def inputs_for(name: str) -> dict[str, torch.Tensor]:
    tiny, generator = MODELS[name], torch.Generator().manual_seed(1)
    inputs = {
        key: torch.randn(shape, generator=generator).bfloat16()
        for key, shape in tiny.extra_inputs.items()
    }
    ids = torch.tensor([prompt()[:32]])
    ids[0, 2 : 2 + tiny.image_tokens] = IMAGE_TOKEN
    if "video_token_id" in tiny.config:
        ids[0, 1], ids[0, 2 + tiny.image_tokens] = 502, 503
        inputs["image_grid_thw"] = torch.tensor([[1, 4, 4]])
        inputs["mm_token_type_ids"] = (ids == IMAGE_TOKEN).int()
    if "Seq2Seq" in tiny.task:
        inputs["decoder_input_ids"] = ids
    if name not in ("whisper", "vit"):
        inputs["input_ids"] = ids
    return inputs
