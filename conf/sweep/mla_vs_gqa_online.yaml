# @package _global_
# The same question at a steady offered load.
defaults: [mla_vs_gqa@_global_, _self_]
name: mla_vs_gqa_online
grid:
  model: [qwen2.5-7b]
  input_len: [4500]
workload:
  output_len: 1000
  requests: 1000
  rate: 1
