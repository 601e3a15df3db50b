# @package _global_
# KV-Compress's published benchmark at an eighth of its lengths and requests, for the serving bound on a CPU.
defaults: [/cpu_size@_global_, _self_]
name: bound_shape
grid:
  model: [llama-3.1-8b-mini]
  backend: [sglang]
  input_len: [64, 256, 768]
  compression: [1, "bound:2..64"]
workload: {output_len: 64, requests: 32, concurrency: 32}
rounds: 1
launches: 1
kv_budget: 38MiB  # 2,432 tokens, an eighth of the longest context that their L4 served
backends:
  sglang: {args: {dtype: float32}}
