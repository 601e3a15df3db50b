"""Finds the messages in one record of a prompt file, whichever of the usual forms it has."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from orchestrator.inputs.record_files import FileRecord, named_fields

PROMPT = ("prompt", "text")
_ROLES = {
    "human": "user",
    "gpt": "assistant",
    "chatgpt": "assistant",
    "bing": "assistant",
    "bard": "assistant",
}
_KNOWN_ROLES = ("user", "assistant", "system", "developer", "tool")
_IMAGE_MARK = "<image>"  # LLaVA's files show the image's place by it


class Message(Struct, frozen=True):
    role: str
    text: str
    images: tuple[str, ...] = ()  # paths, or data: URLs

    @property
    def is_question(self) -> bool:
        return self.role == "user" and bool(self.text or self.images)


def messages_of(record: FileRecord) -> list[Message]:
    """Empty if it asks nothing, as some of ShareGPT's conversations do."""
    messages = _as_written(record)
    first = next((place for place, message in enumerate(messages) if message.is_question), None)
    if first is None:
        _refuse_unknown_roles(record, messages)
        return []
    images = _sources(record, record.get(("images", "image")))
    if images:
        text = messages[first].text.replace(_IMAGE_MARK, "").strip()
        messages[first] = replace(messages[first], text=text, images=messages[first].images + images)
    return messages


def _as_written(record: FileRecord) -> list[Message]:
    if "conversations" in record.fields or "messages" in record.fields:
        listed = record.get(("conversations", "messages"))
        if not isinstance(listed, list) or not all(isinstance(message, dict) for message in listed):
            raise record.error("a conversation must be a list of objects")
        return [_message(record, named_fields(message)) for message in listed]
    prompt = record.get(PROMPT)
    questions = [prompt] if prompt is not None else record.fields.get("turns")  # as in MT-bench
    if not (isinstance(questions, list) and questions and all(map(_is_text, questions))):
        raise record.error(
            "expected text in `prompt`, a list of texts in `turns`, `messages` or `conversations`"
        )
    return [Message("user", question.strip()) for question in questions]


def _message(record: FileRecord, fields: dict[str, Any]) -> Message:
    role, content = fields.get("from", fields.get("role")), fields.get("value", fields.get("content"))
    if not (isinstance(role, str) and isinstance(content, str | list)):
        raise record.error("each turn needs text in `from` and `value`, or in `role` and `content`")
    role = role.strip().lower()
    role = _ROLES.get(role, role)
    if isinstance(content, str):
        return Message(role, content.strip())
    texts: list[str] = []
    images: tuple[str, ...] = ()
    for part in content:
        fields = named_fields(part) if isinstance(part, dict) else {}
        image = fields.get("image_url") or fields.get("image")
        if image:
            images += _sources(record, image.get("url", image) if isinstance(image, dict) else image)
        elif isinstance(fields.get("text"), str):
            texts.append(fields["text"])
        else:
            raise record.error("each part of a message's content must have `text` or `image_url`")
    return Message(role, "\n".join(texts).strip(), images)


def _sources(record: FileRecord, written: Any) -> tuple[str, ...]:
    sources = written if isinstance(written, list) else [written] if written else []
    if not all(map(_is_text, sources)):
        raise record.error("an image must be a path or a data: URL")
    return tuple(source.strip() for source in sources)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _refuse_unknown_roles(record: FileRecord, messages: list[Message]) -> None:
    """One of them may be the question, and the conversation would be left out without a word."""
    for message in messages:
        if message.role not in _KNOWN_ROLES:
            role = message.role[:40]
            raise record.error(f"no turn is from `user` or `human`, and the role {role!r} is unknown")
