"""Whether a card, and its driver, can run an engine and hold its model."""

from orchestrator.checks.records import Check
from orchestrator.config import shape
from orchestrator.config.shape_weights import weight_bytes
from orchestrator.engines import engine_for
from orchestrator.engines.builds import (
    BLACKWELL,
    OLDEST_CAPABILITY,
    OLDEST_DRIVER,
    Build,
    dotted,
    first_past_driver,
)
from orchestrator.plan.gpu_types import ENGINE_SHARE, WORKING_BYTES
from orchestrator.records.method import UNCOMPRESSED
from orchestrator.records.plan import Launch, Setup
from orchestrator.text import gibibytes
from orchestrator.worker.gpus import Card


def driver_check(setup: Setup, engine_name: str, build: Build, card: Card) -> Check | None:
    if card.cuda is None:
        return None
    driver = f"driver {card.driver}" if card.driver else "the driver"
    found = f"{engine_name} needs CUDA {build.cuda_major}, and {driver} supports {dotted(card.cuda)}"
    if card.cuda[0] < build.cuda_major:
        return Check("driver", f"the driver is too old: {found}", _for_an_old_driver(setup, build, card))
    if card.capability and card.capability < OLDEST_CAPABILITY.get(build.cuda_major, ()):
        return Check(
            "driver",
            f"{engine_name} is built for CUDA {build.cuda_major}, which no longer supports the {card.name}",
            _older_release(setup, build.cuda_major - 1) or "use a newer GPU",
        )
    if card.capability and card.capability[0] >= BLACKWELL and not build.runs_on_blackwell:
        first = next(other for other in engine_for(setup.backend.kind).builds if other.runs_on_blackwell)
        return Check(
            "driver",
            f"{engine_name} has no kernels for the {card.name}",
            f"use a Hopper or older GPU, or {setup.backend.kind} {dotted(first.since)} or later",
        )
    return Check("driver", found)


def _for_an_old_driver(setup: Setup, build: Build, card: Card) -> str:
    least = OLDEST_DRIVER.get(build.cuda_major)
    upgrade = f"upgrade it to {least} or later" if least else "upgrade it"
    older = _older_release(setup, card.cuda[0]) if card.cuda else None
    return f"{upgrade}, or {older}" if older else upgrade


def _older_release(setup: Setup, cuda_major: int) -> str | None:
    builds = engine_for(setup.backend.kind).builds
    too_new = first_past_driver(builds, (cuda_major,))
    if not too_new or too_new == builds[0].since:
        return None
    return f"use a release of {setup.backend.kind} before {dotted(too_new)}"


def fit_check(launch: Launch, card: Card, checkpoint_bytes: int | None) -> Check | None:
    """Where it is in doubt it lets the launch try, so each size is the least that is likely."""
    setup, engine = launch.setup, engine_for(launch.setup.backend.kind)
    by_shape = weight_bytes(setup.model.config)
    args = setup.backend.args
    is_sized_by_args = args.keys() & {*engine.weight_saving_args, *engine.kv_size_args}
    if not (card.memory_bytes and by_shape) or is_sized_by_args:
        return None
    # A checkpoint may be quantized without its config saying so, or hold more than is loaded.
    whole_bytes = min(by_shape, checkpoint_bytes or by_shape) * (2 if shape.is_float32(args) else 1)
    stages = engine.pipeline_stages(setup.backend)
    # Replicas each hold all of a dense model, but may divide the experts of another.
    weights_bytes = whole_bytes / (
        setup.gpus if shape.expert_count(setup.model.config) else setup.tensor_parallel * stages
    )
    share = engine.memory_share(setup.backend) or ENGINE_SHARE
    if setup.kv_budget_bytes and engine.budget_overrides_share:
        share = 1.0
    room_bytes = card.memory_bytes * share - weights_bytes - WORKING_BYTES
    tokens = (engine.needs_room_for_context and engine.context_tokens(setup.backend)) or launch.context_tokens
    request_bytes = setup.layout.sequence_bytes(tokens, setup.tensor_parallel) / stages if setup.layout else 0
    cache_bytes = setup.kv_budget_bytes or request_bytes

    cache = "kv_budget" if setup.kv_budget_bytes else f"one request of {tokens:,} tokens"
    sizes = (
        f"{gibibytes(weights_bytes)} of weights, {gibibytes(cache_bytes)} for {cache} and "
        f"{gibibytes(WORKING_BYTES)} to work in, of {gibibytes(card.memory_bytes * share)} usable"
    )
    model = setup.model.name if setup.kv_name == UNCOMPRESSED else f"{setup.model.name} kv={setup.kv_name}"
    where = f"each of {setup.gpus} x {card.name}" if setup.gpus > 1 else f"one {card.name}"
    if cache_bytes <= room_bytes:
        return Check("fit", f"{model} fits {where}: {sizes}")
    remedy = f"use a larger GPU, a tensor_parallel above {setup.tensor_parallel}, or a smaller model"
    if room_bytes >= 2**30:
        smaller = (
            f"set kv_budget={int(room_bytes / 2**30)}GiB" if setup.kv_budget_bytes else "shorten the context"
        )
        remedy = f"{smaller}, or {remedy}"
    return Check("fit", f"{model} does not fit {where}: {sizes}", remedy)
