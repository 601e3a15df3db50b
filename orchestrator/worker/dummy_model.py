"""The files that an engine needs, beside config.json, to start a model with random weights."""

from typing import Any

from orchestrator.records.model import MODELOPT_CONFIG
from orchestrator.worker.dummy_tokenizer import BEGIN, END, UNKNOWN, dummy_tokenizer

_CHAT_TEMPLATE = "{% for message in messages %}{{ message['content'] }}{% endfor %}"
_QWEN_VISION_TOKENS = {
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
}


def dummy_files(config: dict[str, Any], vocab_size: int) -> dict[str, Any]:
    """File name -> JSON content."""
    special_tokens = {config[key]: token for key, token in _QWEN_VISION_TOKENS.items() if key in config}
    files = {
        "config.json": config,
        "tokenizer.json": dummy_tokenizer(vocab_size, special_tokens),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "unk_token": UNKNOWN,
            "pad_token": UNKNOWN,
            "bos_token": BEGIN,
            "eos_token": END,
            "chat_template": _CHAT_TEMPLATE,
        },
    }
    if config.get(MODELOPT_CONFIG):
        files[f"{MODELOPT_CONFIG}.json"] = config[MODELOPT_CONFIG]
    if config.get("model_type") == "qwen2_5_vl":
        files["tokenizer_config.json"]["tokenizer_class"] = "Qwen2Tokenizer"  # its processor takes no other
        files["preprocessor_config.json"] = {
            "image_processor_type": "Qwen2VLImageProcessor",
            "processor_class": "Qwen2_5_VLProcessor",
            "min_pixels": 3136,
            "max_pixels": 12845056,
        }
    return files
