# @package _global_
# What long_context runs on a machine without a GPU.
defaults: [/sweep/long_context@_global_, /cpu_size@_global_, _self_]
grid:
  # Real weights, for the recall. The full size's own model and engines: model=qwen3-8b-mini 'backend=[vllm,sglang]'
  model: [smollm2-135m]
  backend: [sglang]
  input_len: [32, 56, 96]
workload:
  output_len: 12
  concurrency: 3
  requests: 3
quality: {items: 3, budget_s: 30}
rounds: 1  # the time is better spent on further launches
kv_budget: 5760KiB  # 256 tokens at 16 bits: only the longest batch overflows
stand_ins: {vllm: vllm 0.26.0}
