"""A message as the Markdown of a run's description."""

from orchestrator.text import escaped, one_line


def as_markdown(message: str) -> str:
    """What stands between backticks stays code, and nothing else becomes more than text."""
    parts = one_line(message).split("`")
    # An empty span would join the backticks on its two sides, and a backslash may undo the one after it.
    are_paired = len(parts) % 2 == 1 and all(part.strip() for part in parts[1:-1]) and "\\`" not in message
    if not are_paired:
        return escaped(message)
    return "".join(f"`{part}`" if place % 2 else _escaped_within(part) for place, part in enumerate(parts))


def _escaped_within(part: str) -> str:
    """Keeps the spaces at its ends."""
    return part.replace(part.strip(), escaped(part), 1)
