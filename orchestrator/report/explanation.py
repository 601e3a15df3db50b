"""What `explain` found, in sentences, as rows, and as a bug report."""

import shlex
from collections.abc import Sequence
from typing import Any

from orchestrator.analysis.differences import moved_kernels
from orchestrator.analysis.identity import FURTHER_AXES
from orchestrator.inputs.sources import names_a_checkout
from orchestrator.records.result import COMPRESSION_METHOD, INPUT_LEN, MODEL, CellResult
from orchestrator.records.suspect import Cause, Explanation, Share, Suspect
from orchestrator.report.verdicts import as_markdown, metric_title, verdict_lines
from orchestrator.text import REDACTED, as_text, counted, escaped, markdown_table

MOST_OF_THE_LOSS = 0.75
HEADINGS = ("kind", "name", "base", "new", "finding")


def sentences(explanation: Explanation, arguments: Sequence[str]) -> list[str]:
    """`arguments` name the sweep on a command line."""
    if not (explanation.regression and explanation.symptom):
        return ["Nothing to explain: no cell is shown to have regressed."]
    said = [_regression(explanation)]
    confirmed = [cause for cause in explanation.causes if cause.is_confirmed]
    said += map(_about_cause, confirmed)
    share = explanation.share
    if len(confirmed) > 1 and share:
        said.append(f"Together they account for {_of_the_loss(share)}.")
    if confirmed:
        said.append(f"To get it back: {'; '.join(_remedy(cause.suspect) for cause in confirmed)}.")
        if share and share.high < MOST_OF_THE_LOSS:
            said.append("The rest has another cause, perhaps in the engine's code.")
    elif explanation.causes:
        names = " and ".join(cause.suspect.name for cause in explanation.causes)
        said.append(f"The search ended at {names}, but new launches did not confirm that.")
    elif explanation.is_in_code:
        said += _about_the_code(explanation, arguments)
    else:
        said.append(
            "No suspect is shown to help, but new launches did not show that the engine's code is the cause."
        )
    return said


def suspect_rows(explanation: Explanation) -> list[dict[str, Any]]:
    rows = []
    for suspect in explanation.suspects:
        cause = _cause_of(suspect, explanation)
        share = cause.share if cause else None
        rows.append(
            {
                "kind": suspect.kind,
                "name": suspect.name,
                "base": suspect.base,
                "new": suspect.new,
                "confirmed": bool(cause and cause.is_confirmed),
                "share_of_loss": share and share.value,
                "share_low": share and share.low,
                "share_high": share and share.high,
                "why_untried": suspect.why_untried,
            }
        )
    return rows


def table_rows(explanation: Explanation) -> list[tuple[object, ...]]:
    """Under HEADINGS, with the causes first."""
    suspects = sorted(explanation.suspects, key=lambda suspect: not _cause_of(suspect, explanation))
    return [(one.kind, one.name, one.base, one.new, _finding(one, explanation)) for one in suspects]


def as_bug_report(explanation: Explanation, arguments: Sequence[str]) -> str:
    base, new = explanation.labels
    parts = [f"### {escaped(as_text(new))} against {escaped(as_text(base))}"]
    parts += [escaped(as_text(sentence)) for sentence in sentences(explanation, arguments)]
    regression = explanation.regression
    if regression and regression.base and regression.new:
        sides = (regression.base, regression.new)
        versions = [
            (
                side.backend,
                side.backend_version,
                side.attention_backend,
                side.kv_capacity_tokens,
                side.hardware,
            )
            for side in sides
        ]
        headings = ("backend", "version", "attention kernel", "KV capacity, tokens", "hardware")
        parts.append("\n".join(markdown_table(headings, versions)))
        parts.append(escaped(_workload(regression.new)))
        commands = [shlex.join(command) for command in explanation.commands if command]
        commands.append(shlex.join(["python", "-m", "orchestrator", "explain", base, new, *arguments]))
        # Indented, since a fence can be closed from within.
        parts += ["The engines' commands, and the one that repeats all this:"]
        parts += ["\n".join(f"    {as_text(command)}" for command in commands)]
    if explanation.suspects:
        parts.append("\n".join(markdown_table(HEADINGS, table_rows(explanation))))
    parts.append(as_markdown(explanation.compared, explanation.setups, "Measurements"))
    return "\n\n".join(parts)


def _workload(result: CellResult) -> str:
    fields = [MODEL, INPUT_LEN, COMPRESSION_METHOD, *FURTHER_AXES]
    return "Workload: " + ", ".join(
        f"{field.name}={field.of(result)}" for field in fields if field.of(result)
    )


def _regression(explanation: Explanation) -> str:
    assert explanation.regression
    lines = verdict_lines([explanation.regression], {})
    line = next(line for line in lines if line.judgement is explanation.symptom)
    if not line.change:
        return f"{line.cell_name}: {line.judgement.reason}."
    return f"{line.cell_name}: {metric_title(line.judgement.metric)} {line.change} ({line.interval})."


def _about_cause(cause: Cause) -> str:
    suspect = cause.suspect
    change = f"{suspect.name} {suspect.base or 'unset'} to {suspect.new or 'unset'}"
    return f"{change} accounts for {_of_the_loss(cause.share)}." if cause.share else f"{change} causes it."


def _of_the_loss(share: Share) -> str:
    return f"{share.value:.0%} of the loss ({share.low:.0%} to {share.high:.0%})"


def _remedy(suspect: Suspect) -> str:
    if suspect.base == REDACTED:
        return f"give {suspect.name} its old value"
    steps = []
    if suspect.packages:
        steps.append(
            "install " + " ".join(f"{name}=={version}" for name, version in suspect.packages.items())
        )
    for name, value in suspect.env.items():
        steps.append(f"unset {name}" if value is None else f"set {name}={value}")
    for name, value in suspect.args.items():
        steps.append(
            f"leave out the argument {name}" if value is None else f"set the argument {name} to {value}"
        )
    for flag, words in suspect.flags.items():
        steps.append(f"pass {shlex.join(words)}" if words else f"leave out {flag}")
    return " and ".join(steps)


def _about_the_code(explanation: Explanation, arguments: Sequence[str]) -> list[str]:
    untried = [suspect.name for suspect in explanation.suspects if suspect.why_untried]
    tried = len(explanation.suspects) - len(untried)
    why = (
        f"Putting back {counted(tried, 'suspect')} did not help" if tried else "Nothing else can be put back"
    )
    exception = f", or in what could not be put back: {', '.join(untried)}" if untried else ""
    said = [f"{why}, so the cause is in the engine's code{exception}."]
    profiles = explanation.profiles
    if profiles and profiles.base and profiles.new:
        moved = moved_kernels(profiles.base.kernel_shares, profiles.new.kernel_shares)
        said += [f"The {line}." for line in moved]
    (name, _, good), (other_name, _, bad) = (label.partition("@") for label in explanation.labels)
    if names_a_checkout(good) or names_a_checkout(bad):  # `bisect` takes releases and commits
        said.append("To find the change, look at `git diff` between the two, and compare parts of it.")
    elif name == other_name and good and bad:
        command = ["python", "-m", "orchestrator", "bisect", *explanation.labels, *arguments]
        said.append(f"To find the change: {shlex.join(command)}")
    else:
        said.append(
            "To find the change: python -m orchestrator bisect NAME@GOOD NAME@BAD " + shlex.join(arguments)
        )
    return said


def _cause_of(suspect: Suspect, explanation: Explanation) -> Cause | None:
    return next((cause for cause in explanation.causes if cause.suspect == suspect), None)


def _finding(suspect: Suspect, explanation: Explanation) -> str:
    cause = _cause_of(suspect, explanation)
    if suspect.why_untried:
        return f"not tried: {suspect.why_untried}"
    if cause:
        return "confirmed" if cause.is_confirmed else "not confirmed"
    if explanation.causes:
        return "not needed"
    return "no help" if explanation.is_in_code else "open"
