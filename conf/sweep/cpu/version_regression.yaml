# @package _global_
# What version_regression runs on a machine without a GPU.
defaults: [/sweep/version_regression@_global_, /cpu_size@_global_, _self_]
grid:
  model: [qwen2.5-vl-3b-mini]
  backend: [vllm@0.17.0, vllm@0.17.1]  # the first with a CPU build
  input_len: [64]
workload:
  output_len: 12
  requests: 40
backends:
  vllm:
    packages:
      - "vllm @ https://github.com/vllm-project/vllm/releases/download/v{version}/vllm-{version}+cpu-cp38-abi3-manylinux_2_35_x86_64.whl"
    overrides: [torch==2.10.0, torchaudio==2.10.0, torchvision==0.25.0]
    env: {VLLM_CPU_KVCACHE_SPACE: "1"}  # GiB. These releases take no kv_budget on a CPU
launches: 2
stand_ins:
  vllm@0.17.0: vllm 0.8.4, which has no CPU build
  vllm@0.17.1: vllm 0.8.5.post1, which has no CPU build
