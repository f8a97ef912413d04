import json
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model_configs import (
    CHATGLM,
    DBRX,
    DEEPSEEK,
    DEEPSEEK_SPARSE,
    DEEPSEEK_V4,
    GEMMA3_4B,
    GEMMA4_26B,
    GPT2,
    GPT_OSS,
    LLAMA_70B,
    MIXTRAL,
    NEMOTRON_NANO,
    QWEN3_MOE,
    QWEN35_27B,
    QWEN_7B,
)

from quarkstream.errors import InputError
from quarkstream.room.models.blocks import Lookup
from quarkstream.room.models.config import model_from_config, read_model


@pytest.mark.parametrize(
    ("table", "parameters"),
    [
        (LLAMA_70B, 70.6e9), (MIXTRAL, 46.7e9), (DEEPSEEK, 671e9), (QWEN3_MOE, 235e9), (GPT2, 124e6),
        (GEMMA3_4B, 3.88e9), (QWEN_7B, 7.72e9), (DBRX, 132e9), (CHATGLM, 6.24e9), (GEMMA4_26B, 25.2e9),
        (QWEN35_27B, 26.9e9), (NEMOTRON_NANO, 31.6e9), (DEEPSEEK_V4, 284e9), (GPT_OSS, 116.8e9),
    ],
)  # fmt: skip
def test_sizes_are_those_that_the_makers_give(table, parameters):
    for each in (table, {"model_type": "with_vision", "text_config": table}):
        model = model_from_config(each)
        assert model.parameters == pytest.approx(parameters, rel=0.005)


def test_caches_of_windows_and_latents():
    def cache(table, **more):
        return model_from_config(table | more).cache_size(8192)

    assert cache(DEEPSEEK) == 61 * 8192 * 576
    assert cache(MIXTRAL, sliding_window=4096) == cache(MIXTRAL) / 2
    for off in (False, "false", "False", 0):
        assert cache(MIXTRAL, sliding_window=4096, use_sliding_window=off) == cache(MIXTRAL)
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
        ({"mamba_d_state": 16}, "mamba_d_state"),
        ({"is_encoder_decoder": True}, "decoder-only"),
        ({"model_type": "bert"}, "decoder-only"),
        ({"layer_types": ["rwkv", "full_attention"] * 16}, "layer type 'rwkv'"),
        ({"layer_types": ["full_attention"]}, "layer_types must have an entry for each layer"),
        ({"use_sliding_window": "perhaps"}, "use_sliding_window must be true or false"),
        ({"laurel_rank": 64}, "laurel_rank"),
        ({"gated_mlp": False}, "gated_mlp"),
        ({"per_layer_config": {"3": {"num_loops": 2}}}, "num_loops"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "quant_method 'aqlm'"),
    ],
)
def test_a_bad_config_names_its_fault(change, cause):
    with pytest.raises(InputError, match=cause):
        model_from_config(MIXTRAL | change)


def test_caches_of_hybrid_and_sparse_models():
    gemma, qwen, sparse, v4 = map(model_from_config, (GEMMA4_26B, QWEN35_27B, DEEPSEEK_SPARSE, DEEPSEEK_V4))
    assert gemma.cache_size(8192) == 25 * 1024 * 2 * 8 * 256 + 5 * 8192 * 2 * 2 * 512
    assert qwen.cache_size(8192) == 16 * 8192 * 2 * 4 * 256
    assert qwen.state_bytes() == 48 * (4 * 48 * 128 * 128 + 2 * 3 * (2 * 16 + 48) * 128)
    assert sparse.cache_size(8192) == 61 * 8192 * (576 + 128)
    assert v4.cache_size(8192) == 43 * 128 * 512 + 21 * 2048 * (512 + 128) + 20 * 64 * 512


@pytest.mark.parametrize("limit", [{}, {"window": 5}, {"top": 7}])
@pytest.mark.parametrize(("new", "context"), [(1, 3), (1, 20), (20, 20), (6, 9), (4, 30)])
def test_queries_meet_the_keys_before_them(limit, new, context):
    most = min([context, *limit.values()])
    counted = sum(min(place, most) for place in range(context - new + 1, context + 1))
    assert Lookup(1, 1, 8, 8, **limit).work(1, new, context, 1, 2, "bf16").keys * new == pytest.approx(counted)


def test_keys_that_change_no_shape_are_let_through():
    more = {"rope_scaling": {"factor": 8}, "eos_token_id": [1, 2], "unsloth_fixed": True, "new_size": None}
    assert model_from_config(MIXTRAL | more | {"hidden_size": "4096"}) == model_from_config(MIXTRAL)


INT4 = {"weights": {"num_bits": 4, "type": "int", "group_size": 32}, "targets": ["Linear"]}


@pytest.mark.parametrize(
    ("quantisation", "attention", "experts"),
    [
        ({"quant_method": "fp8"}, 1, 1),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 0.5 + 2.5 / 128, 0.5 + 2.5 / 128),
        ({"config_groups": {"0": INT4}, "ignore": ["lm_head", "re:.*self_attn.*"]}, 2, 0.5 + 2.5 / 32),
        ({"quant_algo": "NVFP4", "exclude_modules": ["model.layers.1*", "*.block_sparse_moe.gate"]}, 2, 2),
        ({"quantized_layers": {"model.layers.1.mlp.experts": {"quant_algo": "NVFP4"}}}, 2, 0.5625),
    ],
)
def test_quantisation_is_read_for_each_block(tmp_path, quantisation, attention, experts):
    (tmp_path / "config.json").write_text(json.dumps(MIXTRAL))
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": quantisation}))
    model = model_from_config(MIXTRAL | {"quantization_config": quantisation})
    assert [block.weights.bytes for block in (*model.layers[1], model.head)] == [attention, 2, experts, 2]
    assert read_model(tmp_path) == model


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.floats() | st.text("aEM*1", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["0", "quant_method"]), inner),
    max_leaves=4,
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from([GEMMA4_26B, QWEN35_27B, NEMOTRON_NANO, DEEPSEEK_V4, GPT_OSS, DBRX]), st.data(), ANYTHING)
def test_any_value_is_read_or_refused(table, data, value):
    try:
        assert model_from_config(table | {data.draw(st.sampled_from(list(table))): value}).parameters > 0
    except InputError as refusal:
        assert str(refusal).startswith("config: ")


@pytest.mark.slow
def test_every_default_of_transformers_is_counted_right_or_refused():
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    warnings.simplefilter("ignore")
    errors = {}
    for family in transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        try:
            theirs = transformers.CONFIG_MAPPING[family]()
            with torch.device("meta"):
                built = transformers.AutoModelForCausalLM.from_config(theirs)
        except Exception:  # some defaults describe no model
            continue
        table = json.loads(theirs.to_json_string(use_diff=False))
        try:
            if "vision_config" not in table and "text_config" not in table:
                errors[family] = model_from_config(table).parameters / built.num_parameters() - 1
        except InputError:
            continue
    print(len(errors), "families, at worst", max(map(abs, errors.values())))
    assert len(errors) > 60 and not {family: error for family, error in errors.items() if abs(error) > 0.003}
