# Checked against GitHub ai-dynamo/aiconfigurator, aic-core/src/aiconfigurator_core/model_configs/google--gemma-4-26B-A4B_config.json.
path: google/gemma-4-26B-A4B
config:
  architectures: [Gemma4ForConditionalGeneration]
  model_type: gemma4
  audio_config: null
  audio_token_id: 258881
  boa_token_id: 256000
  boi_token_id: 255999
  dtype: bfloat16
  eoa_token_id: 258883
  eoa_token_index: 258883
  eoi_token_id: 258882
  image_token_id: 258880
  tie_word_embeddings: true
  video_token_id: 258884
  vision_soft_tokens_per_image: 280
  text_config:
    model_type: gemma4_text
    attention_bias: false
    attention_k_eq_v: true
    bos_token_id: 2
    dtype: bfloat16
    enable_moe_block: true
    eos_token_id: 1
    final_logit_softcapping: 30.0
    global_head_dim: 512
    head_dim: 256
    hidden_activation: gelu_pytorch_tanh
    hidden_size: 2816
    hidden_size_per_layer_input: 0
    intermediate_size: 2112
    layer_types: [sliding_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention,
      full_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention,
      full_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention,
      full_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention,
      full_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention, sliding_attention,
      full_attention]
    max_position_embeddings: 262144
    moe_intermediate_size: 704
    num_attention_heads: 16
    num_experts: 128
    num_global_key_value_heads: 2
    num_hidden_layers: 30
    num_key_value_heads: 8
    num_kv_shared_layers: 0
    pad_token_id: 0
    rms_norm_eps: 1.0e-06
    sliding_window: 1024
    tie_word_embeddings: true
    top_k_experts: 8
    use_bidirectional_attention: vision
    use_double_wide_mlp: false
    vocab_size: 262144
    vocab_size_per_layer_input: 262144
    rope_parameters:
      full_attention:
        partial_rotary_factor: 0.25
        rope_theta: 1000000.0
        rope_type: proportional
      sliding_attention:
        rope_theta: 10000.0
        rope_type: default
  vision_config:
    architectures: null
    model_type: gemma4_vision
    attention_bias: false
    default_output_length: 280
    dtype: bfloat16
    global_head_dim: 72
    head_dim: 72
    hidden_activation: gelu_pytorch_tanh
    hidden_size: 1152
    intermediate_size: 4304
    max_position_embeddings: 131072
    num_attention_heads: 16
    num_hidden_layers: 27
    num_key_value_heads: 16
    patch_size: 16
    pooling_kernel_size: 3
    position_embedding_size: 10240
    rms_norm_eps: 1.0e-06
    standardize: true
    use_clipped_linears: false
    rope_parameters:
      rope_theta: 100.0
      rope_type: default
