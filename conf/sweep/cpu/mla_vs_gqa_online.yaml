# @package _global_
# What mla_vs_gqa_online runs on a machine without a GPU.
defaults: [/sweep/mla_vs_gqa_online@_global_, /cpu_size@_global_, _self_]
grid:
  model: [qwen2.5-7b-mini]
  backend: [vllm]
  input_len: [144]
workload:
  output_len: 32
  requests: 12
rounds: 1
kv_budget: 128MiB
stand_ins:
  vllm: vllm 0.8.4, which has no CPU build
