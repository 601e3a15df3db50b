# @package _global_
# What kv_methods runs on a machine without a GPU.
defaults: [/sweep/kv_methods@_global_, /cpu_size@_global_, _self_]
grid:
  model: [qwen2.5-7b-mini]
  input_len: [64, 512]
  output_len: [16, 32]
workload:
  requests: 8
kv_budget: 10MiB  # 2,560 tokens at 16 bits: the longer batch overflows
stand_ins:
  vllm: vllm 0.26.0, whose CPU build has no MLA
