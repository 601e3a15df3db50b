# @package _global_
# Does a forked launch of vLLM measure the same as a plain one on this GPU? If so, use start=fork.
name: fast_start
grid:
  model: [qwen2.5-3b]
  backend: [vllm, vllm_forked]
  input_len: [1024]
workload:
  output_len: 128
  requests: 32
backends:
  vllm: {start: plain}
  vllm_forked: {kind: vllm, start: fork}
compare:
  metrics: [output_throughput, mean_tpot_ms, kv_capacity_tokens, quality]
  thresholds_pct: {output_throughput: 3, mean_tpot_ms: 3}
