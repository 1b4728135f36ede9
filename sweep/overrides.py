"""What the rules of `configs.py` get wrong, and the layers that a default config leaves out."""

from typing import Any


def _rope(**fields: Any) -> dict[str, Any]:
    return {"rope_type": "default", "rope_theta": 1e4} | fields


_SMALL_TIMM = {"architecture": "test_vit", "model_args": {"embed_dim": 256, "depth": 1}}
_SMALL_TOWER = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}
_HYBRID = ["linear_attention", "hybrid", "hybrid"]

# Each key lists model types. Its changes also apply where such a model is a part of another.
OVERRIDES: dict[str, dict[str, Any]] = {
    # Layers that published models have.
    "bamba": {"attn_layer_indices": [1]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "mamba_dt_rank": 16},
    "lfm2 lfm2_moe": {"layer_types": ["conv", "full_attention"], "full_attn_idxs": ...},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "gemma4_text diffusion_gemma_text": {
        "enable_moe_block": True,
        "num_experts": 4,
        "top_k_experts": 4,
        "moe_intermediate_size": 384,
    },
    "nemotron_h": {"moe_latent_size": 128},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "minimax_m3_sparse"]},
    "flint": {"mlp_only_layers": [0]},
    # Fields that published configs have. transformers takes them for granted, and vLLM does not.
    "axk1 deepseek_v3 deepseek_v32 glm4_moe_lite glm_moe_dsa dots1": {
        "topk_method": "noaux_tc",
        "scoring_func": "sigmoid",
    },
    "deepseek_v2": {"n_group": 1, "topk_group": 1},
    "glm4_moe glm4v_moe_text": {"head_dim": 128, "use_qk_norm": False},
    "afmoe": {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    "hy_v3": {
        "first_k_dense_replace": 1,
        "expert_hidden_dim": 384,
        "qk_norm": True,
        "route_norm": True,
    },
    "deepseek_v32 glm_moe_dsa": {"index_n_heads": 64},
    "qwen3_next": {"linear_num_value_heads": 4},
    "phimoe": {"num_experts_per_tok": 2},
    "gemma4": {"vision_config": _SMALL_TOWER},
    "glm4_moe_lite": {"first_k_dense_replace": 1},
    "minimax_m2": {"rotary_dim": 128, "scoring_func": "sigmoid", "use_routing_bias": True},
    "qwen3_vl_moe_text": {"norm_topk_prob": True},
    "lfm2": {"conv_dim": 256, "block_dim": 256, "block_ff_dim": 384},
    "falcon": {"ffn_hidden_size": 1024},
    "gpt_bigcode": {"multi_query": False},
    "granite granite_swa granitemoe granitemoe_swa granitemoeshared granitemoehybrid": {
        "attention_multiplier": 0.09
    },
    "phi3 phi4_multimodal": {"original_max_position_embeddings": 512},
    # Fields that have no usable default, or depend on others.
    "hunyuan_v1_dense hunyuan_v1_moe ministral": {"head_dim": 128},
    "hunyuan_vl_text": {"head_dim": 128, "rope_parameters": _rope(mrope_section=[16] * 4)},
    "nemotron": {"num_key_value_heads": 2},
    "blt": {"num_hidden_layers": 2},
    "codegen": {"n_head": 4},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "mamba2": {"num_heads": 8, "state_size": 16},
    "ernie4_5_moe": {"moe_layer_end_index": 1},
    "zamba zamba2": {
        "num_hidden_layers": 3,
        "layers_block_type": _HYBRID,
        "attention_hidden_size": ...,
        "attention_head_dim": ...,
    },
    "dbrx": {"attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0}},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _rope()}},
    "glm_ocr_text": {"rope_parameters": _rope(mrope_section=[16, 24, 24])},
    "glm4v_text glm_image_text": {
        "rope_parameters": _rope(mrope_section=[8, 12, 12], partial_rotary_factor=0.5)
    },
    "qwen4_exp_text": {
        "output_gate_type": "sigmoid",
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 256,
        "indexer_budget": 64,
        "indexer_compress_ratio": 4,
    },
    "step3p5": {"sliding_window": 128},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense", "sparse"], "n_group": 1, "topk_group": 1},
    "molmo2_adapter": {"vision_feature_layer": [1, 0]},
    "muse_spark_audio": {"num_hidden_layers": 4, "hidden_sizes": [32] * 4},
    "emu3": {"vocabulary_map": {"<image>": 500}, "vq_config": {"base_channels": 32}},
    "chameleon": {"vocabulary_map": {"<image>": 500}, "vq_config": {"base_channels": 32}},
    "janus": {"vq_config": {"base_channels": 32, "num_embeddings": 64}},
    "gemma3n_vision timm_wrapper": _SMALL_TIMM,
    "phi4_multimodal_audio": {"num_blocks": 1, "nemo_conv_channels": 32},
    "mimi": {"upsample_groups": 256, "num_filters": 8, "codebook_size": 64},
    "xmod": {"default_language": "en_XX"},
    "esm": {"vocab_size": 512, "pad_token_id": 1},
    "mobilebert": {"intra_bottleneck_size": 128, "embedding_size": 128, "true_hidden_size": ...},
    "convnext convnextv2 mobilevitv2": {"image_size": 64},
}

FLOAT32_ONLY = frozenset({"ctrl", "dab-detr", "deberta", "fnet", "mra", "reformer"})
