"""NVIDIA's kvpress, behind the small server in kvpress_server/."""

from pathlib import Path
from typing import Any

from orchestrator.engines.base import EngineFacts, GetJson, Series, Site
from orchestrator.engines.builds import Build
from orchestrator.engines.installable import InstallableEngine
from orchestrator.records.plan import Launch, Setup

SERVER = "kvpress_server"


class Kvpress(InstallableEngine):
    is_reference = True
    module = "kvpress"
    stop_grace_s = 0.0
    builds = (Build(since=(0,), cuda_major=13, glibc=(2, 28)),)  # for the PyTorch in its file

    def why_unsupported(self, setup: Setup) -> str | None:
        if setup.tensor_parallel > 1:
            return "kvpress runs on one GPU; set the backend's tensor_parallel=1"
        if setup.layout and (setup.layout.is_mla or not setup.layout.is_uniform):
            return "kvpress needs full MHA or GQA attention in every layer"
        return None

    def environment(self, setup: Setup) -> dict[str, str]:
        return {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}

    def added_files(self, setup: Setup) -> dict[str, str]:
        files = sorted(Path(__file__).with_name(SERVER).glob("*.py"))
        return {f"{SERVER}/{file.name}": file.read_text() for file in files}

    def command(self, launch: Launch, site: Site) -> list[str]:
        own = {
            "model": site.model_path,
            "port": site.port,
            "served_model_name": site.served_model,
            "device": "cuda" if launch.setup.gpus else "cpu",
        }
        return [site.python, "-m", f"{SERVER}.server", *self.flags(launch, own)]

    def recall_fields(self, expected: str, question: str | None) -> dict[str, Any] | None:
        return {"expected_text": expected, "uncompressed_chars": len(question or ""), "reuse_prefill": True}

    def facts(self, setup: Setup, series: Series, get_json: GetJson, log: str) -> EngineFacts:
        info = get_json("/server_info")
        return EngineFacts(
            version=info.get("version"),
            attention_backend=info.get("attention"),
            kv_cache_dtype=info.get("dtype"),
        )


ENGINE = Kvpress()
