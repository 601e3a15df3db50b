# Checked against GitHub Comfy-Org/ComfyUI, comfy/text_encoders/llama.py (Qwen3_8BConfig).
path: Qwen/Qwen3-8B
config:
  architectures: [Qwen3ForCausalLM]
  model_type: qwen3
  attention_bias: false
  bos_token_id: 151643
  eos_token_id: 151645
  head_dim: 128
  hidden_act: silu
  hidden_size: 4096
  intermediate_size: 12288
  max_position_embeddings: 40960
  max_window_layers: 36
  num_attention_heads: 32
  num_hidden_layers: 36
  num_key_value_heads: 8
  rms_norm_eps: 1.0e-06
  rope_scaling: null
  rope_theta: 1000000
  sliding_window: null
  tie_word_embeddings: false
  torch_dtype: bfloat16
  use_sliding_window: false
  vocab_size: 151936
