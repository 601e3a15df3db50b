# @package _global_
# Up to which rate does each press keep its recall, and what could that rate buy? Fits one GPU of 40 GB or more.
name: eviction
grid:
  model: [qwen3-8b]
  backend: [kvpress, vllm]
  input_len: [2048, 8192, 16384]
  compression: [1, "snapkv:2..64", "knorm:2..64", "streaming_llm:2..64", "bound:2..64"]
workload:
  output_len: 512
  concurrency: 32
  requests: 32
kv_budget: 8GiB  # 58,254 tokens: no uncompressed batch fits
