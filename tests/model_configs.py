"""The sizes of some public language models, as their config.json spells them."""


def config(family, layers, hidden, ffn, heads, kv_heads, vocabulary, **more):
    sizes = {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": ffn, "vocab_size": vocabulary}
    return {"model_type": family, "num_attention_heads": heads, "num_key_value_heads": kv_heads} | sizes | more


LLAMA_70B = config("llama", 80, 8192, 28672, 64, 8, 128256)
MIXTRAL = config("mixtral", 32, 4096, 14336, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2)
DEEPSEEK = config(
    "deepseek_v3", 61, 7168, 18432, 128, 128, 129280, n_routed_experts=256, n_shared_experts=1, num_experts_per_tok=8,
    moe_intermediate_size=2048, first_k_dense_replace=3, q_lora_rank=1536, kv_lora_rank=512, qk_nope_head_dim=128,
    qk_rope_head_dim=64, v_head_dim=128,
)  # fmt: skip
QWEN3_MOE = config(
    "qwen3_moe", 94, 4096, 12288, 64, 4, 151936, head_dim=128, num_experts=128, num_experts_per_tok=8,
    moe_intermediate_size=1536, decoder_sparse_step=1, mlp_only_layers=[], sliding_window=None,
)  # fmt: skip
GPT2 = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "n_inner": None, "vocab_size": 50257}
GEMMA3_4B = {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
QWEN_7B = config("qwen", 32, 4096, 22016, 32, None, 151936, kv_channels=128)
DBRX = {
    "model_type": "dbrx", "d_model": 6144, "n_heads": 48, "n_layers": 40, "vocab_size": 100352,
    "attn_config": {"kv_n_heads": 8}, "ffn_config": {"ffn_hidden_size": 10752, "moe_num_experts": 16, "moe_top_k": 4},
}  # fmt: skip
CHATGLM = {
    "model_type": "chatglm", "hidden_size": 4096, "ffn_hidden_size": 13696, "num_attention_heads": 32, "num_layers": 28,
    "multi_query_attention": True, "multi_query_group_num": 2, "padded_vocab_size": 65024,
}  # fmt: skip
GEMMA4_26B = config(
    "gemma4_text", 30, 2816, 2112, 16, 8, 262144, head_dim=256, global_head_dim=512, num_global_key_value_heads=2,
    attention_k_eq_v=True, enable_moe_block=True, num_experts=128, top_k_experts=8, moe_intermediate_size=704,
    sliding_window=1024, hidden_size_per_layer_input=0,
)  # fmt: skip
QWEN35_27B = config(
    "qwen3_5_text", 64, 5120, 17408, 24, 4, 248320, head_dim=256, linear_key_head_dim=128, linear_value_head_dim=128,
    linear_num_key_heads=16, linear_num_value_heads=48, linear_conv_kernel_dim=4,
)  # fmt: skip
NEMOTRON_NANO = config(
    "nemotron_h", 52, 2688, 1856, 32, 2, 131072, head_dim=128, mamba_num_heads=64, mamba_head_dim=64, n_groups=8,
    ssm_state_size=128, conv_kernel=4, n_routed_experts=128, num_experts_per_tok=6, moe_intermediate_size=1856,
    moe_shared_expert_intermediate_size=3712, hybrid_override_pattern="MEMEM*E" * 5 + "MEMEMEM*EMEMEMEME",
)  # fmt: skip
DEEPSEEK_SPARSE = DEEPSEEK | {"index_topk": 2048, "index_n_heads": 64, "index_head_dim": 128}
DEEPSEEK_V4 = config(
    "deepseek_v4", 43, 4096, None, 64, 1, 129280, head_dim=512, q_lora_rank=1024, o_lora_rank=1024, o_groups=8,
    n_routed_experts=256, n_shared_experts=1, num_experts_per_tok=6, moe_intermediate_size=2048, sliding_window=128,
    index_topk=512, index_n_heads=64, index_head_dim=128, hc_mult=4, compress_ratios=[0, 0, *[4, 128] * 20, 4],
)  # fmt: skip
GPT_OSS = config(
    "gpt_oss", 36, 2880, 2880, 64, 8, 201088, head_dim=64, num_local_experts=128, num_experts_per_tok=4,
    sliding_window=128,
    quantization_config={"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]},
)  # fmt: skip
