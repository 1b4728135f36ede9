"""Published models, in the programs that their users open them with."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from harness.models import EMBEDDER, download
from sweep.program import FAMILIES


def test_whisper_hears_the_same(cli, tmp_path):
    source = download("openai/whisper-tiny")
    cli("quantize", source, "-o", "q", "--scheme=fp8-channel")
    processor = WhisperProcessor.from_pretrained(source)
    sweep = torch.sin(torch.linspace(0, 150, 32000) ** 2)
    features = processor(sweep.numpy(), sampling_rate=16000, return_tensors="pt").input_features
    start = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|> Ladies and"
    text = processor.tokenizer(start, add_special_tokens=False, return_tensors="pt").input_ids

    def logits(folder):
        model = WhisperForConditionalGeneration.from_pretrained(folder)
        with torch.no_grad():
            heard = model.get_encoder()(features)  # Before the whole model, as `generate` does.
            return model(encoder_outputs=heard, decoder_input_ids=text).logits[0]

    wanted, got = logits(source), logits(tmp_path / "q")
    assert wanted[-1].softmax(-1).max() > 0.5  # A near tie would fall either way, by the CPU.
    assert got[-1].argmax() == wanted[-1].argmax()
    divergence = wanted.softmax(-1) * (wanted.log_softmax(-1) - got.log_softmax(-1))
    assert divergence.sum(-1).mean() < 0.1


@pytest.mark.parametrize(
    ("scheme", "least"), [("fp8-channel", 0.99), ("int4-group32", 0.95), ("nvfp4", 0.95)]
)
def test_sentence_transformers_gives_the_same_embeddings(cli, tmp_path, scheme, least):
    source = download(EMBEDDER)
    cli("quantize", source, "-o", "q", f"--scheme={scheme}")
    texts = ["The ferry leaves at dawn.", "Rounding twice can differ from rounding once."]
    wanted, got = (
        SentenceTransformer(str(folder), device="cpu").encode(texts, convert_to_tensor=True).float()
        for folder in (source, tmp_path / "q")
    )
    assert torch.cosine_similarity(wanted, got).min() > least


def test_a_cross_encoder_ranks_the_same(cli, tmp_path):
    cli("quantize", download("cross-encoder/ms-marco-MiniLM-L6-v2"), "-o", "q", "--scheme=nvfp4")
    answers = ["Tulips bloom in spring.", "The ferry leaves at six in the morning."]
    ranks = CrossEncoder(str(tmp_path / "q"), device="cpu").rank("When is the ferry?", answers)
    assert [rank["corpus_id"] for rank in ranks] == [1, 0]


QUESTION = [{"role": "user", "content": "What is the capital of France? Answer in a sentence."}]
# Each runs in a process of its own, as its user would write it.
ANSWER = {
    "transformers": """
from transformers import pipeline
chat = pipeline("text-generation", folder)(question, max_new_tokens=12, do_sample=False)
print(chat[0]["generated_text"][-1]["content"])
""",
    "vllm": """
from vllm import LLM, SamplingParams
llm = LLM(folder, enforce_eager=True, max_model_len=256, gpu_memory_utilization=0.04,
          kv_cache_memory_bytes=1 << 27, kernel_config={"enable_jit_warmup": False})
print(llm.chat(question, SamplingParams(temperature=0, max_tokens=12))[0].outputs[0].text)
""",
}


@pytest.mark.exhaustive
@pytest.mark.parametrize("loader", ["transformers", pytest.param("vllm", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("options", FAMILIES.values())
def test_granite_moe_is_refused_or_answers_in_its_loader(cli, tmp_path, options, loader):
    if importlib.util.find_spec(loader) is None:
        pytest.skip(f"{loader} is not installed")
    command = "quantize", download("ibm-granite/granite-3.1-1b-a400m-instruct"), "-o", "q"
    refusal = cli(*command, *options.split(), status=1).stderr
    if f"--for {loader}" not in refusal:
        assert (loader, options) == ("vllm", FAMILIES["fp8-channel (weights only)"])
        return
    cli(*command, *options.split(), f"--for={loader}")
    program = f"folder, question = 'q', {QUESTION!r}\n{ANSWER[loader]}"
    environment = os.environ | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_HOST_IP": "127.0.0.1"}
    answer = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    shutil.rmtree(tmp_path / "q")
    print(answer[-300:])
    assert "capital of France is Paris" in answer
