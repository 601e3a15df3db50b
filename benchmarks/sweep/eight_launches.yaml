# @package _global_
# 8 launches x 1 length x 3 rounds.
defaults: [against_peer, _self_]
name: eight_launches
grid:
  backend: [vllm_cpu, narrow, seqs_2, seqs_4, seqs_16, seqs_32, seqs_64, seqs_128]
  input_len: [32]
backends:
  seqs_2:
    <<: &cpu
      kind: vllm
      version: ${backends.vllm_cpu.version}
      packages: ${backends.vllm_cpu.packages}
      excludes: ${backends.vllm_cpu.excludes}
      env: ${backends.vllm_cpu.env}
    args: {enforce_eager: true, max_num_seqs: 2}
  seqs_4: {<<: *cpu, args: {enforce_eager: true, max_num_seqs: 4}}
  seqs_16: {<<: *cpu, args: {enforce_eager: true, max_num_seqs: 16}}
  seqs_32: {<<: *cpu, args: {enforce_eager: true, max_num_seqs: 32}}
  seqs_64: {<<: *cpu, args: {enforce_eager: true, max_num_seqs: 64}}
  seqs_128: {<<: *cpu, args: {enforce_eager: true, max_num_seqs: 128}}
