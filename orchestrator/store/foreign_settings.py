"""Picks from a result's other fields those that describe its setup.

Users add fields of their own, so a field is a setting unless it is known to change between repeats.
A mistake then keeps repeats apart, and never averages two setups.
"""

import re
from collections.abc import Iterator, Mapping

from orchestrator.inputs.record_files import field_name
from orchestrator.known_secrets import is_secret_name
from orchestrator.store.foreign_names import REPEAT_WORD, TIMESTAMP

MOST_DEPTH = 6
MOST_DECIMALS_OF_A_SETTING = 4  # people type 0.85, and clocks give 0.8513927
_MEASURED = re.compile(
    r"(^|_)(ttfts?|tpots?|itls?|e2el|latency|latencies|intvty|throughput|tput|goodput|peak)(_|$)"
    r"|^total_(num_)?(input|output|generated|prompt|tokens)"
    r"|^(spec_decode|diffusion|probe|cached_tokens|elapsed|startup)(_|$)"
    r"|(_per_s|_per_sec|_per_second|_lens)$"
    r"|^(duration|rtfx|max_concurrent_requests|accept_length|start_times|generated_texts|errors|cache_report"
    r"|rps_change_events|internal_states|max_total_num_tokens|max_req_input_len)$"
)
_OF_ONE_RUN = re.compile(
    r"(^|_)(date|datetime|time|timestamp|seed|pid|uuid|at)$"
    r"|^(id|run|rep|repeat|trial|round|iteration|launch|attempt)(_(number|num|no|index))?$"
    r"|(run|job|request|benchmark|instance)_id"
    r"|^(result_dir|result_filename|output_file|output_json|nccl_port|dist_init_addr)$"
)
# The server's own arguments are all there, so where it listened adds nothing.
_SERVER_ADDRESS = re.compile(r"server_info\.(.*[._])?(host|port)")


def settings_in(fields: Mapping[str, object]) -> dict[str, str]:
    """By dotted name. Equal values have equal text, as 8, 8.0 and "8" do."""
    return dict(_settings(fields, "", MOST_DEPTH))


def _settings(fields: Mapping[str, object], prefix: str, depth_left: int) -> Iterator[tuple[str, str]]:
    for written_name, value in fields.items():
        name = field_name(written_name)
        if _is_no_setting(name, prefix, value):
            continue
        if isinstance(value, list):
            value = {str(position): item for position, item in enumerate(value)}
        if isinstance(value, dict):
            if depth_left:
                yield from _settings(value, f"{prefix}{name}.", depth_left - 1)
            continue
        text = _setting_text(value)
        is_mean_in_flight = name == "concurrency" and isinstance(value, float)  # as SGLang measures it
        if text and not is_mean_in_flight:
            yield prefix + name, text


def _is_no_setting(name: str, prefix: str, value: object) -> bool:
    if is_secret_name(name) or _SERVER_ADDRESS.fullmatch(prefix + name):
        return True
    is_a_word = isinstance(value, bool | str) and str(value).isalpha()  # as in low_latency=true
    return bool(_OF_ONE_RUN.search(name) or (_MEASURED.search(name) and not is_a_word))


def _setting_text(value: object) -> str:
    """Empty for what is unset, measured, or only numbers the run."""
    text = "" if value is None else str(value).strip()
    if TIMESTAMP.fullmatch(text.lower()):
        return ""
    if text.lower() in ("true", "false"):
        return text.lower()
    number = re.fullmatch(r"(-?\d+)\.(\d+)", text)
    if not number:
        return REPEAT_WORD.sub("", text)
    whole, decimals = number.groups()
    if isinstance(value, float) and len(decimals) > MOST_DECIMALS_OF_A_SETTING:
        return ""
    return whole if decimals == "0" else text
