# @package _global_
# What long_context runs on a machine without a GPU.
defaults: [/sweep/long_context@_global_, /cpu_size@_global_, _self_]
grid:
  # Real weights, for the recall. The full size's own model and engines: model=qwen3-8b-mini 'backend=[vllm,sglang]'
  model: [smollm2-135m]
  backend: [sglang]
  input_len: [32, 128, 384]
workload:
  output_len: 16
  concurrency: 4
  requests: 4
kv_budget: 22.5MiB  # 1,024 tokens at 16 bits: only the longest batch overflows
stand_ins: {vllm: vllm 0.26.0}
