"""A prompt as text, and its forms in the two APIs."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct


class Message(Struct, frozen=True):
    role: str
    text: str
    images: tuple[str, ...] = ()  # data: URLs


def as_chat(messages: Sequence[Message]) -> list[dict[str, Any]]:
    return [{"role": message.role, "content": _content(message)} for message in messages]


def as_one_text(messages: Sequence[Message], replies_from: int) -> str:
    """From that place on, the server's own replies follow their prompt directly, as they were generated."""
    parts = [messages[0].text]
    for place, message in enumerate(messages[1:], 1):
        is_own_reply = place >= replies_from and message.role == "assistant"
        parts.append(message.text if is_own_reply else f"\n\n{message.text}")
    return "".join(parts)


def _content(message: Message) -> str | list[dict[str, Any]]:
    if not message.images:
        return message.text
    images = [{"type": "image_url", "image_url": {"url": url}} for url in message.images]
    return [{"type": "text", "text": message.text}, *images]
