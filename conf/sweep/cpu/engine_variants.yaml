# @package _global_
# What engine_variants runs on a machine without a GPU.
defaults: [/sweep/engine_variants@_global_, /cpu_size@_global_, _self_]
grid:
  model: [deepseek-r1-mini, deepseek-v2-lite-mini]
  input_len: [96, 192]
workload:
  output_len: 32
  requests: 4
backends:
  v0: &stand_in
    version: ${backends.vllm.default_version}
    packages: ${backends.vllm.packages}
    overrides: ${backends.vllm.overrides}
    args: ${backends.vllm.args}
    env:
      VLLM_CPU_OMP_THREADS_BIND: nobind
  v1: *stand_in
launches: 1
kv_budget: 64MiB
stand_ins:
  v0: the V0 engine of vllm 0.8.4, which has no CPU build, so both sides run V1
  v1: vllm 0.8.4, which has no CPU build
