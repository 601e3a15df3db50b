# @package _global_
# Did 0.8.5 get slower than 0.8.4?
name: version_regression
grid:
  model: [qwen2.5-vl-3b]
  backend: [vllm@0.8.4, vllm@0.8.5.post1]
  input_len: [600]
workload:
  output_len: 125
  requests: 1000
  rate: 200
backends:
  vllm:
    args: {max_num_seqs: 1024, block_size: 16, max_num_batched_tokens: 2048, enable_prefix_caching: false}
assume_gpu: h100
