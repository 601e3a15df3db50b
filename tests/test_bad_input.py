import pytest

SWEEP = ("+sweep=long_context", "ray.gpus=1")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["+sweep=long_contxt"], "did you mean 'long_context'"),
        (["paln"], "did you mean 'plan'"),
        ([], "+sweep=long_context"),
        ([*SWEEP, "round=3"], "did you mean 'rounds'"),
        ([*SWEEP, "workload.outptu_len=3"], "did you mean 'workload.output_len'"),
        ([*SWEEP, "output_len=3"], "did you mean 'workload.output_len'"),
        ([*SWEEP, "grid.input_length=[3]"], "did you mean 'grid.input_len'"),
        ([*SWEEP, "grid.model=[qwen2.5-7]"], "did you mean 'qwen2.5-7b'"),
        ([*SWEEP, "grid.backend=[vlm@0.26.0]"], "did you mean 'vllm'"),
        ([*SWEEP, "grid.compression=[pf8]"], "did you mean 'fp8'"),
        ([*SWEEP, "backends.vllm.arg.x=1"], "did you mean 'backends.vllm.args'"),
        ([*SWEEP, "backends.vlm.args.x=1"], "did you mean 'vllm'"),
        ([*SWEEP, "backends.x.kind=sglan"], "did you mean 'sglang'"),
        ([*SWEEP, "grid.input_len=[0]"], "grid.input_len: Expected `int` >= 1"),
        ([*SWEEP, "grid.input_len=[8k]"], "grid.input_len: Expected `int"),
        ([*SWEEP, "grid.input_len=[]"], "grid.input_len is empty"),
        ([*SWEEP, "grid.input_len=[1,", "2]"], "a list takes no spaces"),
        ([*SWEEP, "name=a(b"], "cannot parse"),
        ([*SWEEP, "grid.compression=[0.5]"], "a rate is 1 or more"),
        ([*SWEEP, "rounds=many"], "rounds: "),
        ([*SWEEP, "kv_budget=8"], "such as 8GiB"),
        ([*SWEEP, "grid.backend=[vllm@]"], "expected a release"),
        ([*SWEEP, "backends.vllm.version=0.10"], "put it in quotes"),
        ([*SWEEP, "backends.vllm.args.kv_cache_dtype=fp8"], "use grid.compression"),
        ([*SWEEP, "backends.vllm.env.CUDA_VISIBLE_DEVICES=1"], "Ray assigns"),
        ([*SWEEP, "backends.sglang.args.max_total_tokens=9"], "kv_budget=null"),
        ([*SWEEP, "backends.vllm.args.nnodes=2"], "kind `endpoint`"),
        ([*SWEEP, "backends.sglang.args.disaggregation-mode=prefill"], "kind `endpoint`"),
        ([*SWEEP, "backends.vllm.args.kv_transfer_config={kv_role:kv_producer}"], "kind `endpoint`"),
        ([*SWEEP, "backends.vllm.args={dp:2,data_parallel_size_local:1}"], "kind `endpoint`"),
        ([*SWEEP, "backends.vllm.args.distributed_executor_backend=ray"], "kind `endpoint`"),
        ([*SWEEP, "backends.vllm.packages_as_of=yesterday"], "date"),
        ([*SWEEP, "backends.vllm.packages=[]"], "nothing to install"),
        ([*SWEEP, "model=m", "models.m={base:qwen3-8b,config:{vocab_size:null}}"], "no vocab_size"),
        (["+sweep=cpu/kv_methods", "assume_gpu=h100"], "leave out `cpu/`"),
        ([*SWEEP, "skip_checks=[drivers]"], "Invalid value 'drivers'"),
        ([*SWEEP, "model=m", "models.m.base=qwen3"], "qwen3-8b"),
        ([*SWEEP, "model=m", "models.m.base=m"], "no base of its own"),
        ([*SWEEP, "backends.vllm.url=x"], "does not apply"),
        ([*SWEEP, "backend=command"], "must tell the server its port"),
        ([*SWEEP, "backend=endpoint", "backends.endpoint.url=localhost"], "must be an address"),
        ([*SWEEP, "grid.input_len=[99999]"], "every cell would be skipped"),
        ([*SWEEP, "workload.rate=5"], "set workload.concurrency=null"),
        ([*SWEEP, "workload.rate=search", "workload.concurrency=null"], "needs a limit"),
        ([*SWEEP, "workload.extra_body.stream=false"], "set by the orchestrator"),
        ([*SWEEP, "workload.requests=1000000"], "past the limit"),
        (["model=smollm2-135m", "backend=sglang", "workload.prompts=gone.txt"], "cannot read"),
        ([*SWEEP, "compression=mla"], "expected mla:RANK"),
        ([*SWEEP, "compression=evict:0"], "expected evict:RATE"),
        ([*SWEEP, "compression=transmla:qwen2.5-3b"], "is not converted"),
        ([*SWEEP, "assume_gpu=h10"], "did you mean 'h100'"),
        ([*SWEEP, "quality.tasks=[gsm8k]", "dummy_weights=true"], "needs real weights"),
        (["+sweep=kv_compress", "ray.gpus=1"], "has no `python`"),
        ([*SWEEP, "--multirun"], "the grid does the job"),
        ([*SWEEP, "--config-dir", "nowhere"], "is not a folder"),
        ([*SWEEP, "name=${nothing}"], "nothing"),
        (["model=smollm2-135m", "backend=vllm"], "needs a GPU"),
        (["export", "latest"], "run a sweep"),
        (["export", "latest", "--format", "xml"], "invalid choice"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing_behind(quick_cli, tmp_path, arguments, message):
    output = quick_cli(*arguments, code=2)
    (line,) = [line for line in output.err.splitlines() if not line.startswith("No GPU")]
    assert message in line
    assert not output.out
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: [", "mine.yaml"),
        ("grid:\n\tmodel: x", "line 2"),
        ("rounds: 1\nrounds: 2", "duplicate key rounds"),
    ],
)
def test_a_broken_sweep_file_is_named(quick_cli, tmp_path, text, message):
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep/mine.yaml").write_text(text)
    (line,) = quick_cli("--config-dir", ".", "+sweep=mine", code=2).err.splitlines()
    assert message in line


def test_a_grid_past_the_limit_is_refused_before_it_is_expanded(quick_cli):
    axes = [
        f"grid.{axis}={list(range(1, 201))}"
        for axis in ("input_len", "output_len", "requests", "concurrency")
    ]
    assert "past the limit of 100,000" in quick_cli("plan", *SWEEP, *axes, code=2).err
