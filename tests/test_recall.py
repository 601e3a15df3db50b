"""The recall suite's items, and what their marks can show."""

import random

import pytest
from fake_engine import recalled
from msgspec.structs import replace

from orchestrator.analysis.conclusions import with_conclusions
from orchestrator.analysis.judge import Judge
from orchestrator.analysis.policy import policy_for
from orchestrator.analysis.stopping import method_recall_is_settled
from orchestrator.config.catalog import Catalog
from orchestrator.config.compose import compose
from orchestrator.load.recall_items import recall_item
from orchestrator.records.result import CellResult
from orchestrator.records.sweep import SweepResults

POLICY = policy_for(compose([], Catalog()).compare)


def judged(base_marks, new_marks):
    base, new = (CellResult(backend="b", recall_marks={"known": marks}) for marks in (base_marks, new_marks))
    return Judge([(base, new)], POLICY).recall(base, new)["known"]


@pytest.mark.parametrize("tokens", [32, 200, 4000])
def test_each_item_holds_its_answer_and_they_lie_at_every_depth(tokens):
    items = [recall_item(0, number, tokens) for number in range(36)]
    assert [f" {recalled(item.context + item.question)}" for item in items] == [item.answer for item in items]
    assert not any(item.answer in item.question for item in items)
    if tokens > 1000:
        assert {int(5 * item.context.index(item.answer) / len(item.context)) for item in items} == set(
            range(5)
        )


def test_equal_marks_rule_out_a_loss_only_when_there_are_enough_of_them():
    assert [judged("1" * items, "1" * items).no_worse for items in (8, 36, 72)] == [False, False, True]


def test_the_threshold_is_in_points_and_only_items_that_both_were_asked_count():
    judgement = judged("10" * 2000 + "1" * 50, "00" * 120 + "10" * 1880 + "-" * 25)
    assert (judgement.base, judgement.change_pct, judgement.no_worse) == (0.5, pytest.approx(-6), True)


@pytest.mark.parametrize(("lost", "gained", "wrong"), [(0.08, 0, "no_worse"), (0.1, 0.1, "is_clearly_worse")])
def test_asking_until_it_is_settled_seldom_ends_on_the_wrong_side(lost, gained, wrong):
    draw, mistakes = random.Random(0), 0
    for _ in range(300):
        pairs = draw.choices(["10", "01", "11"], [lost, gained, 1 - lost - gained], k=360)
        base, new = map("".join, zip(*pairs, strict=True))
        looks = (judged(base[:items], new[:items]) for items in range(36, 361, 36))
        mistakes += getattr(next(filter(method_recall_is_settled, looks), None), wrong, False)
    assert mistakes <= 0.03 * 300


def test_the_suite_is_not_set_against_the_few_questions_of_an_earlier_release():
    earlier = CellResult(backend="b", retrieval_accuracy=1.0, probe_answers=["1"] * 8)
    now = replace(earlier, retrieval_accuracy=0.1, recall_marks={"known": "1" + "0" * 9})
    assert Judge([(earlier, now)], POLICY).quality(earlier, now) == []


@pytest.mark.parametrize(("launches", "said"), [(1, "raise `compare.budget_s`"), (3, "It pays")])
def test_a_sweep_that_its_budget_cut_short_does_not_say_that_a_method_pays(launches, said):
    def cell(method, speed):
        figures = {"output_throughput": speed, "per_launch": {"output_throughput": [speed] * launches}}
        return CellResult(
            backend="b",
            status="ok",
            compression_method=method,
            launches=launches,
            interim_checks=6,
            **figures,
        )

    (sentence,) = with_conclusions(
        SweepResults(cells=[cell("none", 10.0), cell("fp8", 36.0)]), POLICY
    ).conclusions
    assert (said in sentence, "It pays" in sentence) == (True, launches == 3)
