"""Proves why a backend regressed: it puts suspects back, halves them, and confirms what is left afresh."""

import math
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from orchestrator.analysis.halving import fewest_that_suffice, most_that_start
from orchestrator.analysis.restoring import Side, suspects_between
from orchestrator.analysis.statistics import log_change
from orchestrator.engines import engine_for
from orchestrator.records.result import RULES, CellResult
from orchestrator.records.suspect import Cause, Explanation, Share, Suspect
from orchestrator.records.verdict import Compared, Judgement
from orchestrator.store.journal import Journal
from orchestrator.terminal import say
from orchestrator.text import as_text, counted
from orchestrator.workflows.steps import Steps, cheapest_regression, has_size
from orchestrator.workflows.trials import Trials

# Shares of the loss. Two equal causes each leave a half, so a search step must tell less than that.
SHARE_LEFT_OVER, LEAST_SHARE_OF_A_CAUSE = 0.35, 0.2


def explain(base: str, new: str, steps: Steps, compared: Sequence[Compared] | None = None) -> Explanation:
    """`compared` is the two on the whole grid, if they have run already."""
    compared = list(compared or steps.compare([base, new]))
    explanation = Explanation(labels=(base, new), compared=compared, setups=steps.setups)
    regression = cheapest_regression(compared)
    if not (regression and regression.base and regression.new):
        return explanation
    trials = Trials(base, new, steps, regression)
    before = Side(trials.base_backend, regression.base, steps.setups.get(regression.base.setup_id or "", {}))
    after = Side(trials.new_backend, regression.new, steps.setups.get(regression.new.setup_id or "", {}))
    explanation = replace(
        explanation,
        regression=regression,
        symptom=trials.symptom,
        suspects=suspects_between(before, after),
        commands=[_command_of(side.result, trials.config.output_dir) for side in (before, after)],
    )
    search = _explain_loss if has_size(trials.symptom) else _explain_failure
    explanation = search(explanation, trials)
    if explanation.is_in_code and has_size(trials.symptom) and engine_for(after.backend.kind).installable:
        explanation = replace(explanation, profiles=trials.profiles())
    return explanation


def _explain_loss(explanation: Explanation, trials: Trials) -> Explanation:
    everything = [suspect for suspect in explanation.suspects if not suspect.why_untried]
    say(f"explain: {counted(len(everything), 'suspect')} can be put back")
    without_any = trials.without_any(everything, SHARE_LEFT_OVER)
    if everything and not without_any:
        starting = most_that_start(everything, trials.starts)
        untried = [suspect for suspect in everything if suspect not in starting]
        explanation = _with_untried(explanation, untried, "the engine does not run with it put back")
        everything = starting
        without_any = trials.without_any(everything, SHARE_LEFT_OVER)
    if not (without_any and without_any.looks_worse):
        return replace(explanation, is_in_code=trials.still_regresses(everything, SHARE_LEFT_OVER))
    recovered = log_change(without_any.change_pct) / log_change(trials.symptom.change_pct)
    left_over = SHARE_LEFT_OVER * min(1, recovered)

    def suffice(suspects: list[Suspect]) -> bool:
        (found,) = trials.against(everything, [suspects], left_over)
        return _told(suspects, bool(found and not found.looks_worse))

    return _confirmed(explanation, fewest_that_suffice(everything, suffice), trials)


def _with_untried(explanation: Explanation, untried: list[Suspect], why: str) -> Explanation:
    suspects = [replace(one, why_untried=why) if one in untried else one for one in explanation.suspects]
    return replace(explanation, suspects=suspects)


def _confirmed(explanation: Explanation, causes: list[Suspect], trials: Trials) -> Explanation:
    """In a sweep of its own, since the search has picked whatever looked best."""
    without_each = [[other for other in causes if other != cause] for cause in causes]
    others = [[], *without_each] if len(causes) > 1 else [[]]
    *found, of_base = trials.against(causes, [*others, None], LEAST_SHARE_OF_A_CAUSE, is_confirmation=True)
    without_any = found[0]
    judgements = found[1:] or [without_any]  # to be without the only cause is to be without any
    if not (without_any and of_base):
        return explanation
    loss = log_change(without_any.change_pct) - log_change(of_base.change_pct)
    has_loss = RULES[without_any.metric].loss_pct(loss) > 0

    def share(judgement: Judgement | None) -> Share | None:
        if not (judgement and has_loss):
            return None
        value = log_change(judgement.change_pct) / loss
        # The loss itself is known no better than the base is.
        margin = math.hypot(_half_width(judgement), value * _half_width(of_base)) / abs(loss)
        return Share(value, value - margin, value + margin)

    confirmed = [
        Cause(cause, share(judgement), bool(has_loss and judgement and judgement.verdict == "regressed"))
        for cause, judgement in zip(causes, judgements, strict=True)
    ]
    return replace(explanation, causes=confirmed, share=share(without_any))


def _half_width(judgement: Judgement) -> float:
    return (log_change(judgement.plain_high_pct) - log_change(judgement.plain_low_pct)) / 2


def _explain_failure(explanation: Explanation, trials: Trials) -> Explanation:
    """Or a drop in quality."""
    settings = [one for one in explanation.suspects if one.kind == "setting" and not one.why_untried]
    explanation = _with_untried(explanation, settings, "an argument that it refuses would be a failure too")
    everything = [suspect for suspect in explanation.suspects if not suspect.why_untried]
    if trials.is_like_base([], is_confirmation=True):  # it does not recur
        return explanation
    if not (everything and trials.is_like_base(everything)):
        return replace(explanation, is_in_code=not everything)
    found = fewest_that_suffice(everything, lambda suspects: _told(suspects, trials.is_like_base(suspects)))
    causes = []
    for cause in found:
        is_needed = not trials.is_like_base(
            [other for other in found if other != cause], is_confirmation=True
        )
        causes.append(Cause(cause, None, is_needed and trials.is_like_base(found, is_confirmation=True)))
    return replace(explanation, causes=causes)


def _told(suspects: list[Suspect], is_back: bool) -> bool:
    names = as_text(", ".join(suspect.name for suspect in suspects))
    say(f"explain: putting back {names} {'is' if is_back else 'is not'} enough")
    return is_back


def _command_of(result: CellResult, output_dir: str) -> list[str]:
    """Empty if the sweep's journal is elsewhere."""
    journal = Journal.of(result.sweep_id or "", output_dir)
    if not (result.sweep_id and journal.folder.is_dir()):
        return []
    for index, cell in enumerate(journal.header().cells):
        if replace(cell, hardware=result.hardware).launch_group == result.launch_group:
            with suppress(OSError):
                return journal.read(index, 0).measurement.provenance.command
    return []
