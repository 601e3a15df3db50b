# Checked against GitHub ai-dynamo/aiconfigurator, aic-core/src/aiconfigurator_core/model_configs/moonshotai--Kimi-K2.5_config.json.
path: moonshotai/Kimi-K2.5
config:
  architectures: [KimiK25ForConditionalGeneration]
  model_type: kimi_k25
  bos_token_id: 163584
  dtype: bfloat16
  eos_token_id: 163585
  ignore_index: -100
  media_placeholder_token_id: 163605
  pad_token_id: 163839
  tie_word_embeddings: false
  use_unified_vision_chunk: true
  video_placeholder: <|kimi_k25_video_placeholder|>
  text_config:
    architectures: [DeepseekV3ForCausalLM]
    model_type: kimi_k2
    attention_bias: false
    bos_token_id: 163584
    dtype: bfloat16
    eos_token_id: 163585
    ep_size: 1
    first_k_dense_replace: 1
    hidden_act: silu
    hidden_size: 7168
    intermediate_size: 18432
    kv_lora_rank: 512
    max_position_embeddings: 262144
    moe_intermediate_size: 2048
    moe_layer_freq: 1
    n_group: 1
    n_routed_experts: 384
    n_shared_experts: 1
    norm_topk_prob: true
    num_attention_heads: 64
    num_experts_per_tok: 8
    num_hidden_layers: 61
    num_key_value_heads: 64
    num_nextn_predict_layers: 0
    pad_token_id: 163839
    q_lora_rank: 1536
    qk_nope_head_dim: 128
    qk_rope_head_dim: 64
    rms_norm_eps: 1.0e-05
    rope_theta: 50000.0
    routed_scaling_factor: 2.827
    scoring_func: sigmoid
    tie_word_embeddings: false
    topk_group: 1
    topk_method: noaux_tc
    v_head_dim: 128
    vocab_size: 163840
    quantization_config:
      format: pack-quantized
      ignore: [lm_head, 're:.*self_attn.*', 're:.*shared_experts.*', 're:.*mlp\.(gate|up|gate_up|down)_proj.*']
      kv_cache_scheme: null
      quant_method: compressed-tensors
      quantization_status: compressed
      config_groups:
        group_0:
          input_activations: null
          targets: [Linear]
          weights:
            dynamic: false
            group_size: 32
            num_bits: 4
            strategy: group
            symmetric: true
            type: int
    rope_scaling:
      beta_fast: 32.0
      beta_slow: 1.0
      factor: 64.0
      mscale: 1.0
      mscale_all_dim: 1.0
      original_max_position_embeddings: 4096
      type: yarn
  vision_config:
    init_pos_emb_height: 64
    init_pos_emb_time: 4
    init_pos_emb_width: 64
    merge_kernel_size: [2, 2]
    merge_type: sd2_tpool
    mm_hidden_size: 1152
    mm_projector_type: patchmerger
    patch_size: 14
    pos_emb_type: divided_fixed
    projector_hidden_act: gelu
    projector_ln_eps: 1.0e-05
    text_hidden_size: 7168
    video_attn_type: spatial_temporal
    vt_hidden_size: 1152
    vt_intermediate_size: 4304
    vt_num_attention_heads: 16
    vt_num_hidden_layers: 27
