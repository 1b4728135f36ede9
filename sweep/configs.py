"""Shrinks an architecture's default configuration, by the names of its fields.

Widths stay multiples of 128, so that every scheme applies, and a matrix has several blocks each
way. An expert's width differs from the hidden size and from half of it, so that a stack that lies
the wrong way round has the wrong shape. Every token goes to every expert, so that no rounding can
change its route.
"""

import re
from typing import Any

import transformers

from sweep.overrides import OVERRIDES

Fields = dict[str, Any]

VOCABULARY = 512
FIRST_SPECIAL_TOKEN = 480
WIDTH = 256
HEADS = 2
EXPERTS = 4

_WIDTHS = (
    r"(\w+_)?(hidden_size|d_model|embed_dim|embedding_(size|dim))|n_embd|emb_dim|dim|"
    r"hidden_size_global|hidden_dim|lru_width|word_embed_proj_dim|projection_dim"
)
_HEADS = r"(\w+_)?(attention_heads|num_heads|n_heads?|key_value_heads|kv_heads)|num_query_groups"
_DEPTHS = (
    r"(\w+_)?(num_hidden_layers|num_(en|de)coder_layers|n_layers?)|(num_|(en|de)coder_)layers|depth"
)

# The first that matches the whole of a field's name gives its value.
_SIZES = {
    r"(\w+_)?vocab_size(_per_layer_input)?": VOCABULARY,
    r"(\w+_)?(intermediate_size(_mlp)?|ffn_dim|ffn_hidden_size|mlp_dim)|d_ff|dff|dim_ff|d_inner|"
    r"moe_hidden_size|share_expert_dim|feed_forward_size": 384,
    r"encoder_hash_byte_group_vocab": VOCABULARY,
    r"(moe_)?num_(local_)?experts|n_routed_experts|zero_expert_num": EXPERTS,
    r"num_experts_per_tok(en)?|moe_k|moe_top_?k": EXPERTS,
    r"n_group|num_expert_group|topk_group|(mamba_)?n_groups": 1,
    r"first_k_dense_replace|num_dense_layers|(moe_num|n|num)_shared_experts": 1,
    r"num_nextn_predict_layers|num_kv_shared_layers": 0,
    r"mamba_(n|num)_heads|n_mamba_heads": 2 * WIDTH // 64,
    r"mamba_(d_head|head_?dim)": 64,
    r"mamba_d_ssm": 2 * WIDTH,
    r"mamba_d_state|ssm_state_size|(mamba_)?chunk_size": 16,
    r"q_lora_rank": WIDTH,
    r"linear_num_(key_|value_)?heads": HEADS,
    r"max_position_embeddings|n_positions|max_seq_len": 512,
    _WIDTHS: WIDTH,
    _HEADS: HEADS,
}
# A default of None means that these are unset, where for the others it means that they are derived.
_NEEDED = r"n_routed_experts|num_experts_per_tok|n_shared_experts"


def _size(name: str) -> int | None:
    return next((size for names, size in _SIZES.items() if re.fullmatch(names, name)), None)


def _first(fields: Fields, names: str) -> int | None:
    found = (v for k, v in fields.items() if re.fullmatch(names, k) and type(v) is int)
    return next(found, None)


def _fewer_layers(defaults: Fields) -> Fields:
    """Keeps one layer of each kind that the lists of the layers' types tell apart."""
    depths = {k: v for k, v in defaults.items() if re.fullmatch(_DEPTHS, k) and type(v) is int}
    depth = depths.get("num_hidden_layers", max(depths.values(), default=0))
    lists = {k: v for k, v in defaults.items() if isinstance(v, list) and len(v) == depth > 4}
    indices = list(range(depth))
    derived = [name for name, values in lists.items() if values == indices]
    kinds = [repr([v[i] for k, v in lists.items() if k not in derived]) for i in indices]
    kept = sorted({kinds.index(kind) for kind in kinds})
    kept = kept if len(kept) > 1 else [0, 1]
    fewer: Fields = {name: min(len(kept), value) for name, value in depths.items()}
    for name, values in lists.items():
        fewer[name] = indices[: len(kept)] if name in derived else [values[i] for i in kept]
    return fewer


def _shrink(config: Any, special_tokens: dict[int, int]) -> Fields:
    defaults = config.to_dict()
    fields = _fewer_layers(defaults)
    width, heads = _first(defaults, _WIDTHS), _first(defaults, _HEADS)
    for name, default in defaults.items():
        value, size = fields.get(name, default), _size(name)
        part = getattr(config, name, None) if isinstance(default, dict) else None
        if isinstance(part, transformers.PreTrainedConfig):
            fields[name] = {"model_type": part.model_type} if part.model_type else {}
            fields[name] |= _shrink(part, special_tokens)
            if not isinstance(part, config.sub_configs.get(name, ())):
                # The field takes any architecture, so it would not get this one's defaults.
                fields[name] = _merged(_settable(default), fields[name])
        elif re.search(r"_token_(id|index)$|_patch_id$|_idx$", name) and type(value) is int:
            if value >= FIRST_SPECIAL_TOKEN:
                fresh = FIRST_SPECIAL_TOKEN + len(special_tokens)
                fields[name] = special_tokens.setdefault(value, fresh)
        elif name == "eos_token_id" and isinstance(value, list):
            fields[name] = 2
        elif name == "head_dim" and width and heads and value == width // heads:
            if "qk_rope_head_dim" not in defaults:
                fields[name] = WIDTH // HEADS
        elif name == "image_size" and type(value) is type(defaults.get("patch_size")) is int:
            fields[name] = 4 * defaults["patch_size"]
        elif size is None:
            continue
        elif type(value) is int or (value is None and re.fullmatch(_NEEDED, name)):
            # Sending each token to one expert is a design, which the loaders' kernels count on.
            fields[name] = 1 if value == 1 and "per_tok" in name else size
        elif isinstance(value, list) and name in fields:
            fields[name] = [size] * len(value)
    return fields


def _settable(fields: Fields) -> Fields:
    return {
        k: v for k, v in fields.items() if k not in ("transformers_version", "per_layer_config")
    }


def _merged(fields: Fields, changes: Fields) -> Fields:
    """A change to `...` leaves the field to the architecture."""
    merged = fields | changes
    for name, change in changes.items():
        if isinstance(change, dict) and isinstance(fields.get(name), dict):
            merged[name] = _merged(fields[name], change)
    return {name: value for name, value in merged.items() if value is not ...}


def _overridden(model_type: str, fields: Fields) -> Fields:
    fields = {
        name: _overridden(value.get("model_type", ""), value) if isinstance(value, dict) else value
        for name, value in fields.items()
    }
    for model_types, changes in OVERRIDES.items():
        if model_type in model_types.split():
            fields = _merged(fields, changes)
    return fields


def tiny_config(model_type: str, **changes: Any) -> Any:
    kind = transformers.CONFIG_MAPPING[model_type]
    return kind(**_merged(_overridden(model_type, _shrink(kind(), {})), changes))
