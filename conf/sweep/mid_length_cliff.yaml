# @package _global_
# Why does one prompt length take so long? One request at a time, with and without FlashInfer's MLA kernel.
name: mid_length_cliff
grid:
  model: [deepseek-r1]
  backend: [flashinfer_mla, triton]
  input_len: [10, 8000, 118000]
workload:
  output_len: 256
  requests: 2
  concurrency: 1
models:
  deepseek-r1: {tensor_parallel: 8}
# A cold start loads 690 GB and compiles DeepGEMM's kernels for up to 20 minutes. The stall is what is sought.
timeouts: {start_s: 5400, stall_s: 1800}
backends:
  flashinfer_mla:  # once --enable-flashinfer-mla
    {kind: sglang, args: {attention_backend: flashinfer, watchdog_timeout: 1800}}
  triton:
    {kind: sglang, args: {attention_backend: triton, watchdog_timeout: 1800}}
assume_gpu: h200
