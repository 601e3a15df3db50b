# @package _global_
# What conversations runs on a machine without a GPU.
defaults: [/sweep/conversations@_global_, /cpu_size@_global_, _self_]
grid:
  model: [qwen3-8b-mini]
  backend: [sglang]
  concurrency: [2, 8]
workload:
  input_len: 256
  later_input_len: 16
  output_len: 4
  turns: 4
  think_time_s: 0.2
  requests: 8
rounds: 1
kv_budget: 16MiB  # 1,024 tokens in float32: three whole conversations, and twelve in fp8
backends:
  sglang: {args: {dtype: float32}}  # many CPUs are ten times slower at 16 bits
stand_ins: {vllm: vllm 0.26.0}
