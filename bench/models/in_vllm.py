"""Runs a quantized model in vLLM, and prints its KL divergence from the original as JSON.

in_vllm.py ORIGINAL QUANTIZED TOKENS.pt, under a Python that has vLLM. It needs nothing of ours.
"""

import json
import os
import sys
from statistics import fmean
from typing import Any

import torch


def main(original: str, quantized: str, tokens: str) -> None:
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # So that a hook can see its logits.
    from transformers import AutoModelForCausalLM
    from vllm import LLM, SamplingParams

    rows = torch.load(tokens)
    with open(f"{quantized}/config.json") as config:  # noqa: PTH123
        has_input_scales = "static_minmax" in config.read()
    # Before Blackwell, only the emulation quantizes the activations.
    backend = {"linear_backend": "emulation"} if has_input_scales else {}
    llm = LLM(
        quantized,
        enforce_eager=True,
        enable_prefix_caching=False,
        max_model_len=rows.shape[1] + 64,
        gpu_memory_utilization=0.01,
        kv_cache_memory_bytes=1 << 29,
        attention_backend="TRITON_ATTN",
        kernel_config=backend,
    )
    seen: list[torch.Tensor] = []

    def watch(model: Any) -> None:
        model.logits_processor.register_forward_hook(lambda *call: seen.append(call[-1].clone()))

    llm.apply_model(watch)
    reference = AutoModelForCausalLM.from_pretrained(original, dtype=torch.float32).cuda()

    @torch.no_grad()
    def divergence(row: torch.Tensor) -> float:
        seen.clear()
        options = SamplingParams(max_tokens=1, prompt_logprobs=0, detokenize=False)
        llm.generate({"prompt_token_ids": row.tolist()}, options, use_tqdm=False)
        wanted = reference(row[None].cuda()).logits[0, :-1].log_softmax(-1)
        # The logits for the one new token come by themselves.
        got = torch.cat([each for each in seen if len(each) > 1])[: len(wanted)]
        return float((wanted.exp() * (wanted - got.float().log_softmax(-1))).sum(-1).mean())

    kl = fmean(map(divergence, rows))
    question = [{"role": "user", "content": "What is the capital of France, and on which river?"}]
    (reply,) = llm.chat(question, SamplingParams(max_tokens=32, temperature=0), use_tqdm=False)
    cache = llm.llm_engine.vllm_config.cache_config.cache_dtype
    print(json.dumps({"kl": kl, "cache": cache, "answer": reply.outputs[0].text}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
