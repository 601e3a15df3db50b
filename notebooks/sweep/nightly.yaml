# @package _global_
# The sweep behind the sample's nights.
name: nightly
grid:
  model: [smollm2-135m]
  backend: [sglang@0.5.16]
  input_len: [8, 32]
workload: {output_len: 16, requests: 6}
rounds: 2
kv_budget: 22.5MiB
compare:  # two shared cores are far noisier than a GPU
  metrics: [output_throughput, mean_ttft_ms]
  thresholds_pct: {output_throughput: 12, mean_ttft_ms: 25}
  noise_pct: {output_throughput: 4, mean_ttft_ms: 8}
