"""A few lines on stderr that are drawn again each second, if that is a terminal."""

from collections.abc import Callable

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from orchestrator.redaction import redacted


class LiveLines:
    def __init__(self, rows: Callable[[], list[list[str]]], footer: Callable[[], str]) -> None:
        self._rows, self._footer = rows, footer
        self._console = Console(stderr=True)
        self._live = Live(
            get_renderable=self._render, console=self._console, transient=True, refresh_per_second=1
        )

    @property
    def is_drawn(self) -> bool:
        return self._console.is_terminal

    def start(self) -> None:
        if self.is_drawn:
            self._live.start()

    def stop(self) -> None:
        self._live.stop()

    def say(self, message: str) -> None:
        """Above the lines, where it stays."""
        self._console.out(redacted(message), highlight=False)

    def _render(self) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        for first, *others in redacted(self._rows()):
            table.add_row(Text(first, "bold"), *map(Text, others))
        return Group(table, Text(redacted(self._footer())))
