import pytest
from model_configs import DEEPSEEK, DEEPSEEK_SPARSE, GPT_OSS, LLAMA_70B, MIXTRAL, QWEN35_27B

from quarkstream.errors import OutOfMemoryError
from quarkstream.room.llm import serving
from quarkstream.room.models.config import model_from_config
from quarkstream.room.models.model import QWEN25_7B


def test_on_a_bare_roofline_decoding_streams_the_weights_and_a_prompt_runs_at_peak():
    on = serving.deploy("tecorigin", QWEN25_7B)
    step, first = serving.decode(on, 1, 16384), serving.prefill(on, 4096)
    assert (step.bound, first.bound) == ("memory", "compute")
    assert step.seconds == pytest.approx((14.14e9 + 939.52e6) / 1.6e12, rel=0.005)
    flops = 2 * 4096 * 6.525e9 + 28 * 2 * 4096**2 * 3584
    queries = 28 * 4096 * 4 * (3584 + 1024)  # bytes: attention reads and writes them beside its arithmetic
    assert first.bounds["compute"] == pytest.approx(flops / 340e12 + queries / 1.6e12, rel=0.005)


def test_a_token_reads_only_its_experts_and_a_batch_reads_all():
    on = serving.deploy("tecorigin", model_from_config(MIXTRAL | {"num_hidden_layers": 8}))
    one, many = (serving.decode(on, batch, 16).parts["experts"] for batch in (1, 32))
    assert one == pytest.approx(8 * 2 * 3 * 4096 * 14336 * 2 / 1.6e12, rel=0.01)
    assert many == pytest.approx(4 * one, rel=0.02)


def test_tensor_parallelism_divides_the_work_and_adds_sums():
    model = model_from_config(LLAMA_70B)
    one, eight = (serving.decode(serving.deploy("maia200", model, chips, chips), 8, 4096) for chips in (1, 8))
    assert "allreduce" not in one.parts and eight.parts["allreduce"] > 160 * 4e-6
    assert 5 < one.seconds / eight.seconds < 8


def test_experts_spread_over_the_whole_machine():
    model = model_from_config(DEEPSEEK)
    small, whole = (serving.deploy("maia200", model, chips, 1, chips, "fp8") for chips in (32, 6144))
    assert whole.memory(1, 1)["weights"] < small.memory(1, 1)["weights"] < 40e9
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


def test_gpt_oss_runs_on_one_h200_with_its_experts_expanded():
    on = serving.deploy("h200", model_from_config(GPT_OSS))
    assert on.model.formats("bf16") == "mxfp4 and bf16"
    assert on.memory(1, 1)["weights"] + on.memory(1, 1)["embedding"] == pytest.approx(65.2e9, rel=0.01)
    assert serving.decode(on, 64, 4096).seconds > 0.8 * 61e9 / 4.8e12


def test_weight_only_formats_speed_up_decoding_and_integers_a_prompt_too():
    wide, packed, integer = (serving.deploy("a100", QWEN25_7B, dtype=dtype) for dtype in ("bf16", "w4a16", "int8"))
    assert serving.decode(packed, 1, 64).seconds < 0.7 * serving.decode(wide, 1, 64).seconds
    assert serving.prefill(integer, 4096).seconds < serving.prefill(wide, 4096).seconds
    assert serving.prefill(wide, 4096).seconds < serving.prefill(packed, 4096).seconds


def test_linear_and_sparse_attention_grow_slowly_with_the_context():
    def parts(table, context):
        return serving.decode(serving.deploy("h200", model_from_config(table), 32, 1, dtype="fp8"), 32, context).parts

    assert parts(QWEN35_27B, 1024)["recurrence"] == parts(QWEN35_27B, 65536)["recurrence"]
    assert parts(DEEPSEEK_SPARSE, 2**19)["attention"] < 0.4 * parts(DEEPSEEK, 2**19)["attention"]


def test_the_default_layout_is_as_fast_as_tensor_parallelism():
    model = model_from_config(MIXTRAL)
    chosen, cut = serving.deploy("h200", model, 8), serving.deploy("h200", model, 8, 8, 1)
    assert serving.prefill(chosen, 2048).seconds <= 1.1 * serving.prefill(cut, 2048).seconds
