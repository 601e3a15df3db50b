# @package _global_
# What eviction runs on a machine without a GPU.
defaults: [/sweep/eviction@_global_, /cpu_size@_global_, _self_]
grid:
  model: [smollm2-135m]
  backend: [kvpress, sglang]
  input_len: [128, 256, 512]
workload:
  output_len: 16
  concurrency: 4
  requests: 4
rounds: 1
kv_budget: 34560KiB  # 768 tokens: only the shortest batch fits
quality: {items: 24, budget_s: 720}
compare: {budget_s: 900}
backends:  # many CPUs are ten times slower at 16 bits
  kvpress: {args: {dtype: float32}}
  sglang: {args: {dtype: float32}}
stand_ins: {vllm: vllm 0.26.0}
