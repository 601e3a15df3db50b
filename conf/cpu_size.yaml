# @package _global_
# What the sweeps under sweep/cpu share: models of two layers, and vLLM's own build for x86 CPUs.
assume_gpu: null
rounds: 2
compare: {budget_s: 200}  # so that a sweep ends within five minutes
# Each model keeps its KV heads and their size, and so the rate of every compression.
models:
  qwen2.5-3b-mini:
    base: qwen2.5-3b
    config:
      <<: &mini {num_hidden_layers: 2, intermediate_size: 1024, vocab_size: 32000, bos_token_id: 1, eos_token_id: 2}
      hidden_size: 512
      num_attention_heads: 4
  qwen2.5-7b-mini:
    base: qwen2.5-7b
    config: {<<: *mini, hidden_size: 1024, num_attention_heads: 8}
  qwen3-8b-mini:
    base: qwen3-8b
    config: {<<: *mini, hidden_size: 512, num_attention_heads: 16}
  qwen2.5-vl-3b-mini:
    base: qwen2.5-vl-3b
    config:
      <<: *mini
      hidden_size: 512
      num_attention_heads: 4
      vocab_size: 151936  # the tokens for images are at its end
      vision_config:
        {depth: 2, fullatt_block_indexes: [1], hidden_size: 160, num_heads: 2, intermediate_size: 256, out_hidden_size: 512}
  llama-2-7b-mini:
    base: llama-2-7b
    config: {<<: *mini}
  llama-3.1-8b-mini:
    base: llama-3.1-8b
    config: {<<: *mini, hidden_size: 1024, num_attention_heads: 8}
  deepseek-v2-lite-mini:
    base: deepseek-v2-lite
    config: {<<: *mini, hidden_size: 512, n_routed_experts: 8, moe_intermediate_size: 256}
  deepseek-r1-mini:
    base: deepseek-r1
    config:
      <<: *mini
      hidden_size: 512
      num_attention_heads: 16
      num_key_value_heads: 16
      q_lora_rank: 256
      first_k_dense_replace: 1
      n_routed_experts: 16
      n_group: 4
      topk_group: 2
      num_experts_per_tok: 4
      moe_intermediate_size: 256
      num_nextn_predict_layers: 0
      quantization_config: null  # a CPU has no kernels for fp8 weights
backends:
  vllm:
    default_version: "0.29.0"  # the first whose CPU build runs MLA
    packages:
      - "vllm @ https://github.com/vllm-project/vllm/releases/download/v{version}/vllm-{version}+cpu-cp38-abi3-manylinux_2_34_x86_64.whl"
    overrides: [torch==2.13.0]  # the standard wheel, which needs no further index
    args: {enforce_eager: true}
    env: {VLLM_CPU_OMP_THREADS_BIND: nobind}
