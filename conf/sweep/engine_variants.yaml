# @package _global_
# vLLM's V1 engine against V0. For accuracy too: dummy_weights=false quality.tasks=[gsm8k]
name: engine_variants
grid:
  model: [deepseek-r1, deepseek-v2-lite]
  backend: [v0, v1]
  input_len: [3000, 6000]
workload:
  output_len: 1000
  requests: 50
dummy_weights: true
quality: {limit: 100, shots: 5}
models:
  deepseek-r1: {tensor_parallel: 8}
  # Without remote code, the transformers of vLLM 0.8.4 reads V2's config only under V3's name.
  deepseek-v2-lite: {config: {model_type: deepseek_v3}}
backends:
  v0: {kind: vllm, version: "0.8.4", env: {VLLM_USE_V1: "0"}}
  v1: {kind: vllm, version: "0.8.4", env: {VLLM_USE_V1: "1"}}
assume_gpu: h200
