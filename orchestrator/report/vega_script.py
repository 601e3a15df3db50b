"""Vega-Lite as one script, from the installed vl-convert. Bundling takes seconds, so it is kept."""

from importlib.metadata import version
from pathlib import Path

import vl_convert

from orchestrator.worker.cache import built_once

FILE = "vega.js"


def vega_script(cache_dir: Path) -> str:
    def write(folder: Path) -> None:
        (folder / FILE).write_text(_bundled(), encoding="utf-8")

    try:
        folder = built_once(cache_dir / "report", "vega", version("vl-convert-python"), write)
        return (folder / FILE).read_text("utf-8")
    except OSError:  # reading results must work where nothing can be written
        return _bundled()


def _bundled() -> str:
    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
