"""The driver's own deadlines. A worker that is frozen keeps none of its timeouts."""

from orchestrator.cluster.job import Job
from orchestrator.cluster.pool import Pool
from orchestrator.records.config import Timeouts

ANSWER_S = 20
SLACK_S = 120  # for what a worker does around its own timeouts, such as stopping an engine


def why_overdue(job: Job, pool: Pool, timeouts: Timeouts, now_s: float) -> str | None:
    if not job.is_running:
        return None
    silent_s = now_s - job.heard_s
    limit_s = timeouts.start_s if job.state == "starting" else timeouts.cell_s
    if silent_s > limit_s + timeouts.stall_s + SLACK_S:
        return f"the worker gave no sign of progress for {silent_s:.0f} s"
    # A long round is silent too, so it is asked.
    if now_s - max(job.heard_s, job.answered_s) > timeouts.stall_s:
        if not pool.answers(job, ANSWER_S):
            return f"the worker did not answer within {ANSWER_S} s"
        job.answered_s = now_s
    return None
