# Checked against GitHub ai-dynamo/aiconfigurator, aic-core/src/aiconfigurator_core/model_configs/Qwen--Qwen3.5-27B_config.json.
path: Qwen/Qwen3.5-27B
config:
  architectures: [Qwen3_5ForConditionalGeneration]
  model_type: qwen3_5
  image_token_id: 248056
  tie_word_embeddings: false
  video_token_id: 248057
  vision_end_token_id: 248054
  vision_start_token_id: 248053
  text_config:
    model_type: qwen3_5_text
    attention_bias: false
    attn_output_gate: true
    dtype: bfloat16
    eos_token_id: 248044
    full_attention_interval: 4
    head_dim: 256
    hidden_act: silu
    hidden_size: 5120
    intermediate_size: 17408
    linear_conv_kernel_dim: 4
    linear_key_head_dim: 128
    linear_num_key_heads: 16
    linear_num_value_heads: 48
    linear_value_head_dim: 128
    mamba_ssm_dtype: float32
    max_position_embeddings: 262144
    mlp_only_layers: []
    mtp_num_hidden_layers: 1
    mtp_use_dedicated_embeddings: false
    num_attention_heads: 24
    num_hidden_layers: 64
    num_key_value_heads: 4
    rms_norm_eps: 1.0e-06
    vocab_size: 248320
    rope_parameters:
      mrope_interleaved: true
      mrope_section: [11, 11, 10]
      partial_rotary_factor: 0.25
      rope_theta: 10000000
      rope_type: default
  vision_config:
    model_type: qwen3_5
    deepstack_visual_indexes: []
    depth: 27
    hidden_act: gelu_pytorch_tanh
    hidden_size: 1152
    in_channels: 3
    intermediate_size: 4304
    num_heads: 16
    num_position_embeddings: 2304
    out_hidden_size: 5120
    patch_size: 16
    spatial_merge_size: 2
    temporal_patch_size: 2
