"""The manual's commands run, and its references are complete."""

import os
import re
import shlex
import shutil

import msgspec
import pytest
from helpers import RECORDINGS, ROOT

from orchestrator.analysis.findings import FINDINGS
from orchestrator.cli.main import VERBS
from orchestrator.config import schema
from orchestrator.config.catalog import Catalog
from orchestrator.results.fields import blank_row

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


@pytest.fixture
def users_folder(tmp_path, sample_runs, quick_cli):
    """With the files and the results that the manual speaks of."""
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/mine.yaml").write_text(blocks("yaml", page("config"))[0])
    for name in ("old_results", "new_results"):
        (tmp_path / name).mkdir()
        shutil.copy(RECORDINGS / "vllm-bench-serve.json", tmp_path / name)
    (tmp_path / "runs/sweeps/0").mkdir(parents=True)
    for name in ("sweep.json", "done"):
        (tmp_path / "runs/sweeps/0" / name).touch()
    shutil.copy(sample_runs / "mlflow.db", tmp_path / "runs")
    return tmp_path


@pytest.mark.parametrize("command", [command for command in COMMANDS if command != "ui"])
def test_a_command_of_the_manual_runs_or_if_it_needs_a_gpu_is_planned(command, users_folder, quick_cli):
    verb, *words = shlex.split(command)
    if verb in ("nightly", "bisect"):
        ends, words = (
            words[: 2 * (verb == "bisect")],
            [word for word in words if "=" in word or "-dir" in word or word == "."],
        )
        verb, words = "plan", words + [f"backend={','.join(ends)}"] * bool(ends)
    elif verb in ("check", "prepare"):  # they would ask the hub; test_check.py and test_prepare.py run them
        verb, words = "plan", [word for word in words if word != "--launch"]
    elif verb not in VERBS:
        verb, words = "plan", [verb, *words]
    for backend in (word for word in words if verb == "compare" and "@" in word):
        quick_cli("import", "old_results", "--backend", backend)
    said = quick_cli(verb, *words)
    assert said.out or "No sweep" in said.err


def test_the_python_examples_run(users_folder, monkeypatch):
    monkeypatch.chdir(users_folder)
    for block in blocks("python", MANUAL):
        exec(block, {})
    assert (users_folder / "speedup.png").stat().st_size > 5000


def test_the_example_of_a_kv_type_is_planned(users_folder, plan):
    (users_folder / "compression").mkdir()
    (users_folder / "compression/e5m2.yaml").write_text(blocks("yaml", page("architecture"))[0])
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


def test_every_field_finding_verb_and_shipped_name_is_in_the_manual():
    assert {name for name in blank_row({}) if not name.startswith("kv_plain_")} - named_in(
        page("results")
    ) == set()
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
