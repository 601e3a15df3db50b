# @package _global_
# What kv_compress runs on a machine without a GPU.
defaults: [/sweep/kv_compress@_global_, /cpu_size@_global_, _self_]
grid:
  model: [llama-3.1-8b-mini]
  backend: [vllm]
  compression: [1, "evict:2", "evict:4", "evict:8", "evict:16", "evict:32", "evict:64"]
workload:
  output_len: 32
  requests: 8
backends:
  vllm:
    args: {max_num_seqs: 256}
kv_budget: 128MiB
stand_ins:
  vllm: the KV-Compress fork, which needs a GPU, so no cell evicts
