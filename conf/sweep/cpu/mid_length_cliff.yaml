# @package _global_
# What mid_length_cliff runs on a machine without a GPU.
defaults: [/sweep/mid_length_cliff@_global_, /cpu_size@_global_, _self_]
grid:
  model: [deepseek-r1-mini]
  input_len: [10, 250, 2000]
workload:
  output_len: 8
backends:
  flashinfer_mla: {args: {attention_backend: torch_native}}
  triton: {args: {attention_backend: torch_native}}
launches: 1
kv_budget: 64MiB
stand_ins:
  flashinfer_mla: FlashInfer's kernel, which needs a GPU, so both sides run plain PyTorch
  triton: Triton's kernel, which needs a GPU
