import pytest

from quarkstream.errors import InputError, OutOfMemoryError
from quarkstream.room.llm import serving
from quarkstream.room.models.config import model_from_config
from quarkstream.room.models.model import QWEN25_7B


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


@pytest.mark.parametrize(
    ("table", "parameters"),
    [
        (LLAMA_70B, 70.6e9), (MIXTRAL, 46.7e9), (DEEPSEEK, 671e9), (QWEN3_MOE, 235e9), (GPT2, 124e6),
        (GEMMA3_4B, 3.88e9), (QWEN_7B, 7.72e9), (DBRX, 132e9), (CHATGLM, 6.24e9),
    ],
)  # fmt: skip
def test_sizes_are_those_that_the_makers_give(table, parameters):
    for given in (table, {"model_type": "with_vision", "text_config": table}):
        model = model_from_config(given)
        assert model.weights() + model.embedding() == pytest.approx(parameters, rel=0.005)


def test_caches_of_windows_and_latents():
    def cache(table, **more):
        return model_from_config(table | more).cache_size(8192)

    assert cache(DEEPSEEK) == 61 * 8192 * 576
    assert cache(MIXTRAL, sliding_window=4096) == cache(MIXTRAL) / 2
    assert cache(MIXTRAL, sliding_window=4096, use_sliding_window=False) == cache(MIXTRAL)
    assert cache(MIXTRAL, sliding_window=4096, model_type="qwen2_moe") == cache(MIXTRAL)
    alternating = ["sliding_attention", "full_attention"] * 16
    assert cache(MIXTRAL, sliding_window=4096, layer_types=alternating) == cache(MIXTRAL) * 3 / 4


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden_size": None}, "lacks hidden_size"),
        ({"vocab_size": "big"}, "vocab_size must be"),
        ({"num_experts_per_tok": 9}, "only 8"),
        ({"num_key_value_heads": 5}, "evenly"),
        ({"mamba_d_state": 16}, "not modelled"),
        ({"is_encoder_decoder": True}, "decoder-only"),
        ({"model_type": "bert"}, "decoder-only"),
        ({"layer_types": ["conv", "full_attention"]}, "layer type 'conv'"),
    ],
)
def test_a_bad_config_names_its_fault(change, cause):
    with pytest.raises(InputError, match=cause):
        model_from_config(MIXTRAL | change)


def test_on_a_bare_roofline_decoding_streams_the_weights_and_a_prompt_runs_at_peak():
    on = serving.deploy("tecorigin", QWEN25_7B)
    step, first = serving.decode(on, 1, 16384), serving.prefill(on, 4096)
    assert (step.bound, first.bound) == ("memory", "compute")
    assert step.seconds == pytest.approx((14.14e9 + 939.52e6) / 1.6e12, rel=0.005)
    flops = 2 * 4096 * 6.525e9 + 28 * 2 * 4096**2 * 3584
    assert first.bounds["compute"] == pytest.approx(flops / 340e12, rel=0.005)


def test_a_token_reads_only_its_experts_and_a_batch_reads_all():
    on = serving.deploy("tecorigin", model_from_config(MIXTRAL | {"num_hidden_layers": 8}))
    one, many = (serving.decode(on, batch, 16).parts["experts"] for batch in (1, 32))
    assert one == pytest.approx(8 * 2 * 3 * 4096 * 14336 * 2 / 1.6e12, rel=0.01)
    assert many == pytest.approx(4 * one, rel=0.02)


def test_tensor_parallelism_divides_the_work_and_adds_sums():
    model = model_from_config(LLAMA_70B)
    one, eight = (serving.decode(serving.deploy("maia200", model, chips), 8, 4096) for chips in (1, 8))
    assert "allreduce" not in one.parts and eight.parts["allreduce"] > 160 * 4e-6
    assert 5 < one.seconds / eight.seconds < 8


def test_experts_spread_over_the_whole_machine():
    model = model_from_config(DEEPSEEK)
    small, whole = (serving.deploy("maia200", model, chips, dtype="fp8") for chips in (32, 6144))
    assert serving.memory(whole, 1, 1)["weights"] < serving.memory(small, 1, 1)["weights"] < 40e9
    near, far = (serving.decode(on, 64 * on.chips, 1024).parts for on in (small, whole))
    assert far["combine"] > far["dispatch"] > 2 * near["dispatch"]


def test_the_largest_batch_is_the_last_to_meet_the_target():
    on = serving.deploy("maia200", QWEN25_7B)
    batch, limit = serving.largest_batch(on, 16384, 0.02)
    assert limit == "latency"
    assert serving.decode(on, batch, 16384).seconds <= 0.02 < serving.decode(on, batch + 1, 16384).seconds
    assert serving.largest_batch(on, 16384, 1e-4) == (0, "latency")
    batch, limit = serving.largest_batch(on, 16384, 10)
    assert limit == "memory"
    with pytest.raises(OutOfMemoryError, match=f"largest batch that fits is {batch}"):
        serving.decode(on, batch + 1, 16384)
