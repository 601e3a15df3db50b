# Checked against GitHub ai-dynamo/aiconfigurator, aic-core/src/aiconfigurator_core/model_configs/Qwen--Qwen3-32B_config.json.
path: Qwen/Qwen3-32B
config:
  architectures: [Qwen3ForCausalLM]
  model_type: qwen3
  attention_bias: false
  bos_token_id: 151643
  eos_token_id: 151645
  head_dim: 128
  hidden_act: silu
  hidden_size: 5120
  intermediate_size: 25600
  max_position_embeddings: 40960
  max_window_layers: 64
  num_attention_heads: 64
  num_hidden_layers: 64
  num_key_value_heads: 8
  rms_norm_eps: 1.0e-06
  rope_scaling: null
  rope_theta: 1000000
  sliding_window: null
  tie_word_embeddings: false
  torch_dtype: bfloat16
  use_sliding_window: false
  vocab_size: 151936
