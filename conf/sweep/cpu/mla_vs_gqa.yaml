# @package _global_
# What mla_vs_gqa runs on a machine without a GPU.
defaults: [/sweep/mla_vs_gqa@_global_, /cpu_size@_global_, _self_]
grid:
  model: [qwen2.5-3b-mini, qwen2.5-7b-mini, llama-2-7b-mini]
  backend: [vllm]
  input_len: [128]
workload:
  output_len: 128
  requests: 8
kv_budget: 128MiB
stand_ins:
  vllm: vllm 0.8.4, which has no CPU build
