# @package _global_
# Does fp8 pay by keeping more conversations warm? Fits one GPU of 40 GB or more.
name: conversations
grid:
  model: [qwen3-8b]
  backend: [vllm, sglang]
  compression: [1, fp8]
  concurrency: [8, 24, 64]
workload:
  input_len: 4096
  later_input_len: 256
  output_len: 128
  turns: 6
  think_time_s: 2
  steady_state: false
kv_budget: 12GiB  # 14 whole conversations at 16 bits, and 28 in fp8
