"""Loads a model and its tokenizer, and refuses any that would not run as its makers meant.

transformers makes up for much that is missing: it gives weights random values, and builds a
tokenizer with no words. Neither fails later, so both are checked here.
"""

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from logging import getLogger
from pathlib import Path
from typing import Any

import torch
import transformers

from narrowcast._models.calls import DEVICES
from narrowcast._models.memory import available_memory
from narrowcast._models.shards import checked_shards
from narrowcast._models.text.text_files import read_json_object, refuse_lfs_pointer

_SEARCH = "`narrowcast quantize --search` needs no calibration"
_OWN_CODE = f"needs its own Python code, and Narrowcast never runs a model's code; {_SEARCH}"
_COPY_TOKENIZER = "copy tokenizer.json and tokenizer_config.json from the original model"
# A tokenizer that was built from no files has only its special tokens, and perhaps a space.
_LEAST_VOCABULARY = 8


def quiet_transformers() -> None:
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()


def gpu_limits(device: str, most: int | None) -> dict[int, int]:
    """The bytes of weights that each GPU may take. It is empty for a run on the CPU."""
    gpus = range(torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0)
    if device == "gpu" and not gpus:
        raise ValueError("the device is to be a GPU, but torch finds none")
    return {gpu: torch.cuda.mem_get_info(gpu)[0] * 3 // 4 if most is None else most for gpu in gpus}


def free_memory_on(device: torch.device) -> int:
    """In bytes, with what torch keeps for its own next tensors."""
    if device.type == "cpu":
        return available_memory()
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept


@contextmanager
def running_on(asked: str) -> Iterator[str]:
    """Gives torch's name for the device. Meanwhile gradients are off, and transformers is quiet."""
    if asked not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(DEVICES)}, not {asked!r}")
    device = f"cuda:{torch.cuda.current_device()}" if gpu_limits(asked, 0) else "cpu"
    logging = transformers.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    quiet_transformers()
    try:
        # In a caller's inference mode, no step could turn gradients on again.
        with torch.inference_mode(False), torch.no_grad():
            yield device
    except torch.OutOfMemoryError:
        raise ValueError("the GPU is out of memory; give fewer or shorter samples") from None
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def loading(what: str) -> Iterator[None]:
    """transformers and the libraries under it raise errors of every type for a bad file."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())!r}"
        if "trust_remote_code" in cause:
            raise ValueError(f"{what} {_OWN_CODE}") from None
        if "conversion of the weights" in cause:  # It refers to a report that is not shown.
            cause = "weights that it must join, such as a layer's experts, are missing or misshapen"
        raise ValueError(f"transformers cannot load {what}: {cause}") from None


@contextmanager
def _without_notice_of_offloading() -> Iterator[None]:
    """accelerate warns of weights on disk, which is where they were asked to be."""
    logger = getLogger("accelerate.big_modeling")
    disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = disabled


def _check_weights(report: dict[str, Any]) -> None:
    # Encoders are often saved without their pooler, on which no other layer depends.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key.split(".")):
        name, unknown = missing[0], sorted(report["unexpected_keys"])
        text = f"the checkpoint lacks {len(missing)} of the model's weights, such as {name!r}"
        if prefixes := [key.removesuffix(name) for key in unknown if key.endswith(f".{name}")]:
            text += f"; save it again without the prefix {prefixes[0]!r} on its names"
        elif unknown:
            text += f", and has {len(unknown)} that the model does not, such as {unknown[0]!r}"
        raise ValueError(text)
    if report["mismatched_keys"]:
        name, stored, wanted = min(report["mismatched_keys"])
        raise ValueError(
            f"{name!r} has the shape {list(stored)} in the checkpoint, but config.json "
            f"calls for {list(wanted)}"
        )


class ModelFolder:
    """A checkpoint of a model that takes text. Only the two `load_` methods read weights."""

    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise ValueError(f"there is no folder {str(path)!r}; `hf download` gets a model")
        if not (path / "config.json").is_file():
            raise ValueError(f"{str(path)!r} has no config.json")
        self.path = path
        self.config = self._load_config()
        self._class = self._find_class()
        # CLIP and its like take text only beside an image or a sound.
        paired = hasattr(self._class, "get_text_features") and not self._class.can_generate()
        if paired or self._class.main_input_name != "input_ids":
            raise ValueError(f"only a model that runs on text alone can be calibrated; {_SEARCH}")
        self.shards = checked_shards(path)

    @property
    def size(self) -> int:
        """Of its weights, in bytes."""
        return sum(shard.stat().st_size for shard in self.shards)

    @property
    def can_sample(self) -> bool:
        return bool(self._class.can_generate()) and not self.config.is_encoder_decoder

    @property
    def longest_sequence(self) -> int:
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None)
        return int(min(n for n in (positions, self.tokenizer.model_max_length) if n and n > 0))

    @property
    def vocabulary_size(self) -> int | None:
        return getattr(self.config.get_text_config(), "vocab_size", None)

    @property
    def cache_bytes_per_token(self) -> int | None:
        """Of keys and values, if the config describes its attention in the usual terms."""
        config = self.config.get_text_config()
        try:
            heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
            width = (
                getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads
            )
            return int(2 * config.num_hidden_layers * heads * width * self.narrow_dtype.itemsize)
        except (AttributeError, TypeError):
            return None

    @property
    def narrow_dtype(self) -> torch.dtype:
        """Never float16, whose range the activations of many models exceed."""
        return torch.float32 if self.config.dtype == torch.float32 else torch.bfloat16

    @property
    def has_tokenizer(self) -> bool:
        return bool(self._tokenizer_files())

    def require_tokenizer(self) -> None:
        _ = self.tokenizer

    def check_tokens(self, tokens: torch.Tensor) -> None:
        known = self.vocabulary_size
        if known and (largest := int(tokens.max())) >= known:
            raise ValueError(
                f"the tokenizer gives token {largest}, but the model has only {known} tokens; "
                "it is the tokenizer of another model"
            )

    def load_model(self, gpus: dict[int, int], host_bytes: int, offload_folder: Path) -> Any:
        """The weights fill the GPUs, then `host_bytes` of memory, and then stay on disk."""
        # Most CPUs are much slower in 16 bits, but a large model fits only so. Widening doubles the
        # weights, and the margin beyond that is for the copies that stacking experts makes.
        widens = not gpus and 2.5 * self.size < host_bytes
        return self.load_placed(
            torch.float32 if widens else self.narrow_dtype,
            device_map="auto",
            max_memory=gpus | {"cpu": host_bytes},
            offload_folder=offload_folder,
        )

    def skeleton(self) -> Any:
        """Its modules, with no weights in them."""
        with loading("the model"), torch.device("meta"):
            return self._class(copy.deepcopy(self.config))

    def load_placed(self, dtype: torch.dtype | str, **placement: Any) -> Any:
        with loading("the model"), _without_notice_of_offloading():
            model, report = self._class.from_pretrained(
                self.path,
                dtype=dtype,
                **placement,
                trust_remote_code=False,
                ignore_mismatched_sizes=True,  # So that they are in the report.
                output_loading_info=True,
            )
        _check_weights(report)
        return model

    def _load_config(self) -> Any:
        given = read_json_object(self.path / "config.json")
        if given.get("quantization_config"):
            raise ValueError("the checkpoint is quantized; dequantize it, and give that")
        model_type = given.get("model_type")
        if "auto_map" not in given and str(model_type) not in transformers.CONFIG_MAPPING:
            raise ValueError(
                f"transformers {transformers.__version__} does not know the model_type "
                f"{model_type!r} in config.json; a newer release may"
            )
        with loading("the model"):
            return transformers.AutoConfig.from_pretrained(self.path, trust_remote_code=False)

    def _find_class(self) -> Any:
        for name in self.config.architectures or []:
            if hasattr(transformers, name):
                return getattr(transformers, name)
        # Its code may change a model that transformers knows, and keep that one's model_type.
        if getattr(self.config, "auto_map", None):
            raise ValueError(f"the model {_OWN_CODE}")
        if type(self.config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise ValueError("`architectures` in config.json names no class of transformers")
        return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(self.config)]

    def _tokenizer_files(self) -> list[Path]:
        patterns = "*token*", "vocab*", "merges*", "*.model", "tekken*"
        return [file for pattern in patterns for file in self.path.glob(pattern) if file.is_file()]

    @cached_property
    def tokenizer(self) -> Any:
        if not (files := self._tokenizer_files()):
            raise ValueError(f"{str(self.path)!r} has no tokenizer files; {_COPY_TOKENIZER}")
        try:
            with loading("the tokenizer"):
                tokenizer = transformers.AutoTokenizer.from_pretrained(
                    self.path, trust_remote_code=False
                )
            if len(tokenizer) - len(tokenizer.added_tokens_decoder) < _LEAST_VOCABULARY:
                raise ValueError(f"the model's tokenizer has no vocabulary; {_COPY_TOKENIZER}")
        except ValueError:
            for file in files:  # Name the file at fault, which transformers does not.
                (read_json_object if file.suffix == ".json" else refuse_lfs_pointer)(file)
            raise
        return tokenizer


def language_model(path: Path) -> ModelFolder:
    """One that predicts each token from those before it."""
    folder = ModelFolder(path)
    if not folder.can_sample:
        raise ValueError(
            "this command is for decoder-only models that generate text; for others, use "
            "narrowcast-calibrate, `narrowcast quantize` and `narrowcast compare`"
        )
    return folder
