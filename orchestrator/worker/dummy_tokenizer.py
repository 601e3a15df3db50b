"""A byte-level BPE tokenizer of any size, for a model with random weights.

It must be of that kind: transformers rebuilds the tokenizer of some families, such as Qwen2, as
byte-level BPE from the vocabulary and merges alone, whatever class the folder names.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from orchestrator.load.prompts import FIRST_WORD
from orchestrator.load.words import WORDS

UNKNOWN, BEGIN, END = "<unk>", "<s>", "</s>"
_SPACE = "\u0120"  # as byte-level BPE writes it
_LETTERS_BY_FREQUENCY = "etaoinshrdlcumwfgypbvkjxqz"


def dummy_tokenizer(vocab_size: int, special_tokens: dict[int, str]) -> dict[str, Any]:
    """The content of tokenizer.json. Every id has a token, so that any output decodes to text."""
    special_tokens = special_tokens | {0: UNKNOWN, 1: BEGIN, 2: END}
    free_ids = [number for number in range(vocab_size) if number not in special_tokens]
    tokens = dict.fromkeys(_byte_characters())
    merges = []
    for left, right in _merges():
        if len(tokens) >= len(free_ids):
            break
        if left + right not in tokens:
            tokens[left + right] = None
            merges.append(f"{left} {right}")
    vocabulary = dict(zip(tokens, free_ids, strict=False))
    vocabulary |= {f"t{number}": number for number in free_ids[len(tokens) :]}
    vocabulary |= {token: number for number, token in special_tokens.items()}

    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": True, **flags}
            for number, token in sorted(special_tokens.items())
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }


def _byte_characters() -> list[str]:
    """A visible byte stands for itself. The others take the characters from U+0100 on."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    stand_ins = range(0x100, 0x200 - len(visible))
    return [chr(code) for code in [*visible, *stand_ins]]


def _merges() -> Iterator[tuple[str, str]]:
    """Our own words come first, so that each is exactly one token."""
    for word in [*(_SPACE + word for word in WORDS), FIRST_WORD]:
        for length in range(1, len(word)):
            yield word[:length], word[length]
    # Groups of up to four letters keep a user's own text near its usual count of tokens.
    letters = _LETTERS_BY_FREQUENCY
    yield from product(_SPACE + letters, letters)
    pairs = [first + second for first, second in product(letters, repeat=2)]
    pairs.sort(key=lambda pair: letters.index(pair[0]) + letters.index(pair[1]))
    yield from product(pairs, letters)
    for count, pair in enumerate(pairs):
        yield from product([_SPACE + letter for letter in letters], [pair])
        yield from product([pair], pairs[: count + 1])
        yield from product(pairs[:count], [pair])
