"""The manual's commands run, and its references are complete."""

import os
import re
import runpy
import shlex
import shutil
import tomllib

import msgspec
import pytest
from helpers import RECORDINGS, ROOT, put_empty_database, running_engine
from test_transmla import checkpoint

from orchestrator.analysis.findings import FINDINGS
from orchestrator.cli.main import VERBS
from orchestrator.config.catalog import Catalog
from orchestrator.records import config as schema
from orchestrator.records.failure import Cause

PAGES = {
    path: path.read_text()
    for pattern in ("*.md", "docs/*.md", "jobs/*.md", "notebooks/*.md")
    for path in ROOT.glob(pattern)
}
MANUAL = "\n".join(text for path, text in PAGES.items() if path.parent.name == "docs")


def blocks(language, text):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def page(name):
    return PAGES[ROOT / f"docs/{name}.md"]


COMMANDS = sorted(
    {
        shlex.join(shlex.split(command, comments=True))
        for text in PAGES.values()
        for block in blocks("sh", text)
        for command in re.findall(r"python -m orchestrator (.*)", block.replace("\\\n", ""))
    }
)


SAID_BY_QUICK_VERBS = {
    "plan": r"^\d+ cells? \(0 skipped\) in \d+",
    "export": r"^model,backend,input_len,.*output_throughput",
    "report": r"^report.*\.html$",
    "compare": r"output\\?_throughput .*(inconclusive|unchanged)",
    "import": r"^\d{8}-\d{6}-\w{4}$",
    "resume": r"^No sweep in .* is left to finish",
}
SAID_BY_ENGINE_VERBS = {
    "check": (0, "can run."),
    "prepare": (0, "has all that long_context needs on GPUs"),
    "nightly": (0, "measured 1 of 1 cells on vllm@0.26.0"),
    "explain": (3, "the cause is in the engine's code"),
    "bisect": (3, "The first bad version is vllm@0.26.0"),
}
ON_THE_FAKE_ENGINE = shlex.split(
    "backend=vllm compression=1 grid.input_len=32 grid.output_len=4 grid.concurrency=2 dummy_weights=true "
    "rounds=1 launches=1 ray.gpus=1 cache_dir=cache output_dir=runs"
)


def verb_of(command):
    first = shlex.split(command)[0]
    return first if first in VERBS else None


@pytest.fixture
def users_folder(tmp_path, sample_runs, quick_cli):
    """With the files and the results that the manual speaks of."""
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/mine.yaml").write_text(blocks("yaml", page("config"))[0])
    for name in ("old_results", "new_results"):
        (tmp_path / name).mkdir()
        shutil.copy(RECORDINGS / "vllm-bench-serve.json", tmp_path / name)
    (tmp_path / "converted").mkdir()
    checkpoint(tmp_path / "converted")
    (tmp_path / "runs/sweeps/0").mkdir(parents=True)
    for name in ("sweep.json", "done"):
        (tmp_path / "runs/sweeps/0" / name).touch()
    shutil.copy(sample_runs / "mlflow.db", tmp_path / "runs")
    return tmp_path


@pytest.mark.parametrize(
    "command", [command for command in COMMANDS if verb_of(command) in SAID_BY_QUICK_VERBS]
)
def test_a_command_of_the_manual_that_starts_no_engine_gives_its_output(command, users_folder, quick_cli):
    verb, *words = shlex.split(command)
    if verb == "compare":
        backends = [word for word in words if "@" in word] or ["vllm@0.25.1", "vllm@0.26.0"]
        for backend in backends:
            quick_cli("import", "old_results", "--backend", backend)
    said = quick_cli(verb, *words)
    assert re.search(SAID_BY_QUICK_VERBS[verb], said.out or said.err, re.MULTILINE), said
    if verb == "report":
        assert "Speed by input length" in (users_folder / said.out.strip()).read_text()


@pytest.mark.parametrize("command", [command for command in COMMANDS if not verb_of(command)])
def test_a_sweep_of_the_manual_is_planned_with_every_cell(command, users_folder, plan):
    with running_engine() as server:
        rows = plan(*shlex.split(command.replace("http://127.0.0.1:8000", server.url)))
    assert {row["status"] for row in rows} == {"planned"}


@pytest.mark.parametrize(
    "command", [command for command in COMMANDS if verb_of(command) in SAID_BY_ENGINE_VERBS]
)
def test_a_command_of_the_manual_runs_on_releases_of_the_fake_engine(command, project, mirror):
    verb, *words = shlex.split(command)
    (project.folder / "sweep").mkdir()
    (project.folder / "sweep/mine.yaml").write_text(blocks("yaml", page("config"))[0])
    put_empty_database(project.folder / "runs")
    for version in ("0.19.1", "0.24.0", "0.25.1"):
        mirror.publish("vllm", version, "2026-01-01")
    does_not_start = {"edit": ("def main():", "def main(")} if verb in ("bisect", "explain") else {}
    mirror.publish("vllm", "0.26.0", "2026-01-01", **does_not_start)
    code, said = SAID_BY_ENGINE_VERBS[verb]
    done = project.cli(verb, *words, *ON_THE_FAKE_ENGINE, code=code)
    assert said in done.stdout + done.stderr


def test_no_command_of_the_manual_is_left_out():
    tested = {None, *SAID_BY_QUICK_VERBS, *SAID_BY_ENGINE_VERBS, "ui"}  # test_browser.py opens the UI
    assert {verb_of(command) for command in COMMANDS} == tested


def test_the_python_examples_run(users_folder, monkeypatch):
    monkeypatch.chdir(users_folder)
    for block in blocks("python", MANUAL):
        exec(block, {})
    assert (users_folder / "speedup.png").stat().st_size > 5000


def test_the_example_of_a_kv_type_is_planned(users_folder, plan):
    (users_folder / "compression").mkdir()
    (users_folder / "compression/e5m2.yaml").write_text(blocks("yaml", page("extending"))[1])
    (row,) = plan("--config-dir", ".", "model=qwen2.5-7b", "backend=vllm", "compression=e5m2")
    assert (row["status"], row["compression_rate"]) == ("planned", 2)


def named_in(text):
    """Whatever stands as code, with {a,b} written out, and each part of a dotted key."""
    names = re.findall(r"`([^`\n]+)`", re.sub(r"```.*?```", "", text, flags=re.DOTALL))
    while expandable := [name for name in names if re.search(r"{\w+(,\w+)+}", name)]:
        names.remove(name := expandable[0])
        before, choices, after = re.split(r"{(\w+(?:,\w+)+)}", name, maxsplit=1)
        names += [before + choice + after for choice in choices.split(",")]
    return {part for name in names for part in re.split(r"[.=: ]", name)}


def test_every_config_key_is_in_the_reference():
    sections = [s for s in vars(schema).values() if isinstance(s, type) and issubclass(s, schema.Section)]
    assert {field.name for section in sections for field in msgspec.structs.fields(section)} - named_in(
        MANUAL
    ) == set()
    for section in (schema.Config, schema.Timeouts, schema.RayConfig, schema.Prune):
        assert set(section.__struct_fields__) - named_in(page("config")) == set()


def test_every_field_cause_finding_verb_and_shipped_name_is_in_the_manual():
    assert runpy.run_path(ROOT / "docs/write_fields.py")["reference"]() == page("fields")
    assert set(Cause) - named_in(page("faults")) == set()
    assert {finding.__name__ for finding in FINDINGS} - named_in(page("findings")) == set()
    assert set(VERBS) - named_in(page("results")) == set()
    assert {name for group in ("sweep", "workload", "backend") for name in Catalog().files(group)} - named_in(
        MANUAL
    ) <= {"default"}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: os.path.relpath(path, ROOT))
def test_every_link_leads_somewhere(path):
    for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[path]):
        file = (path.parent / target).resolve() if target else path
        headings = re.findall(r"^#+ (.*)", PAGES.get(file, ""), re.MULTILINE)
        assert file.exists(), target
        assert anchor in [
            "",
            *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings),
        ]


def test_the_architecture_page_has_the_layers_that_ci_holds():
    (layers, *_) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    rows = re.findall(
        r"^\| (`.*?) \|", page("architecture").partition("## Layers")[2].partition("\n## ")[0], re.MULTILINE
    )
    on_the_page = [" | ".join(re.findall(r"`(\w+)", row)) for row in rows]
    assert ["__main__", *reversed(on_the_page)] == layers["layers"]
