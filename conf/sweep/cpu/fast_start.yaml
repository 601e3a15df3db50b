# @package _global_
# What fast_start runs on a machine without a GPU.
defaults: [/sweep/fast_start@_global_, /cpu_size@_global_, _self_]
grid:
  model: [qwen2.5-3b-mini]
  input_len: [64]
workload:
  output_len: 16
  requests: 8
kv_budget: 8MiB
launches: 2
backends:
  vllm_forked:
    default_version: ${backends.vllm.default_version}
    packages: ${backends.vllm.packages}
    overrides: ${backends.vllm.overrides}
    args: ${backends.vllm.args}
    env: ${backends.vllm.env}
stand_ins: {vllm: vllm 0.26.0, vllm_forked: vllm 0.26.0}
