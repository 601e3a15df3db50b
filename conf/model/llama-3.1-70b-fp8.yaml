# Checked against GitHub ai-dynamo/aiconfigurator, aic-core/src/aiconfigurator_core/model_configs/nvidia--Llama-3.1-70B-Instruct-FP8_config.json.
path: nvidia/Llama-3.1-70B-Instruct-FP8
config:
  architectures: [LlamaForCausalLM]
  model_type: llama
  attention_bias: false
  bos_token_id: 128000
  eos_token_id: [128001, 128008, 128009]
  hidden_act: silu
  hidden_size: 8192
  intermediate_size: 28672
  max_position_embeddings: 131072
  mlp_bias: false
  num_attention_heads: 64
  num_hidden_layers: 80
  num_key_value_heads: 8
  rms_norm_eps: 1.0e-05
  rope_theta: 500000.0
  tie_word_embeddings: false
  torch_dtype: bfloat16
  vocab_size: 128256
  hf_quant_config:
    producer:
      name: modelopt
      version: 0.23.0
    quantization:
      exclude_modules: [lm_head]
      kv_cache_quant_algo: FP8
      quant_algo: FP8
  rope_scaling:
    factor: 8.0
    high_freq_factor: 4.0
    low_freq_factor: 1.0
    original_max_position_embeddings: 8192
    rope_type: llama3
