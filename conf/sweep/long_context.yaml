# @package _global_
# From which input length does an fp8 KV cache pay? Fits one GPU of 40 GB or more.
name: long_context
grid:
  model: [qwen3-8b]  # Qwen2.5-7B is known to lose its accuracy with an unscaled fp8 cache
  backend: [vllm, sglang]
  input_len: [1024, 4096, 16384, 32000]
  compression: [1, 2]
workload:
  output_len: 256
  concurrency: 16
  requests: 16
kv_budget: 12GiB  # 87,381 tokens at 16 bits: the batch stops fitting between 4k and 16k
