# @package _global_
# Would converting a model to MLA (latent 512 + rope 64) make it faster?
name: mla_vs_gqa
grid:
  model: [qwen2.5-3b, qwen2.5-7b, llama-2-7b]  # Llama 2's context is too short to run this; plan shows its rate
  backend: [vllm@0.8.4]
  input_len: [16384]
  compression: [1, "mla:512"]
workload:
  output_len: 16384
  requests: 100
# A round is 1.6 million output tokens: 40 minutes at the published 650 tokens/s.
rounds: 1
timeouts: {cell_s: 43200}
assume_gpu: h100
