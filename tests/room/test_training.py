import pytest
from model_configs import MIXTRAL

from quarkstream.dataflow.machine import machine_from_table
from quarkstream.dataflow.network.section import network_of
from quarkstream.room.cost.groups import exchange
from quarkstream.room.models.config import model_from_config
from quarkstream.room.models.model import QWEN25_7B, dense
from quarkstream.room.training.plan import Layout, memory
from quarkstream.room.training.search import fastest, training_job
from quarkstream.room.training.step import time_step
from quarkstream.room.validation.training import published_runs

GPT = dense("GPT", 32, 4096, 16384, 32, 32, 32, is_gpt=True)
PLAIN = Layout(tensor=1, expert=1, pipeline=1, micro_batch=1, interleave=1, shard="none", recompute="none")


def ideal(link):
    """A machine whose memory takes no time."""
    roofline = {"teraflops": {"bf16": 100}, "gigabytes": 1000, "gigabytes_per_second": 1e12}
    tier = {"chips": [64], "links": [1], "link_gigabytes_per_second": [link], "microseconds": [1e-6]}
    network = {f"tier_{key}": value for key, value in tier.items()}
    return machine_from_table({"version": 1, "roofline": roofline, "network": network}, "ideal")


def test_a_step_is_six_flops_a_weight_and_token_and_eight_with_recomputation():
    job = training_job(ideal(1e9), GPT, 4, 64, 256)
    plain, again = (time_step(job, PLAIN._replace(recompute=name)).seconds for name in ("none", "all"))
    assert plain == pytest.approx(6 * 12 * 32 * 4096**2 * 64 * 256 / 400e12, rel=0.02)
    assert again / plain == pytest.approx(8 / 6, rel=0.01)


@pytest.mark.parametrize("interleave", [1, 4])
def test_the_bubble_of_a_pipeline(interleave):
    job = training_job(ideal(1e9), GPT, 8, 32, 1024)
    flat, piped = (time_step(job, each).seconds for each in (PLAIN, PLAIN._replace(pipeline=8, interleave=interleave)))
    assert piped / flat == pytest.approx(1 + 7 / 32 / interleave, rel=0.005)


def test_gradients_are_summed_once_and_hide_behind_the_backward_pass():
    hidden, exposed = (time_step(training_job(ideal(100), GPT, 8, 8, 4096, overlap=x), PLAIN) for x in (True, False))
    summing = 2 * 7 / 8 * 4 * GPT.parameters / 100e9
    assert exposed.parts["data-parallel traffic"] == pytest.approx(summing, rel=0.03)
    assert hidden.parts["data-parallel traffic"] < summing / 10


def test_sharding_divides_the_state():
    job = training_job("h200", GPT, 64, 64, 2048)
    none, optimiser, everything = (memory(job, PLAIN._replace(shard=name)) for name in ("none", "optimiser", "all"))
    assert none["weights"] + none["gradients"] + none["optimiser"] == pytest.approx(18 * GPT.parameters)
    assert optimiser["optimiser"] == none["optimiser"] / 64 and optimiser["weights"] == none["weights"]
    assert everything["weights"] < none["weights"] / 10


def test_activations_are_those_that_korthikanti_et_al_give():
    runs = [run for run in published_runs() if run.layout.recompute == "attention"]
    gibibytes = [memory(run.job, run.layout)["activations"] / 2**30 for run in runs]
    assert gibibytes == pytest.approx([9.56, 12.35, 23.08, 26.56], rel=0.06)  # their figure 1


def test_experts_apart_need_less_memory_and_a_dispatch():
    job = training_job("h200", model_from_config(MIXTRAL), 64, 64, 4096)
    apart = PLAIN._replace(expert=8)
    assert memory(job, apart)["weights"] < memory(job, PLAIN)["weights"] / 6
    assert "dispatch" in time_step(job, apart).parts and "dispatch" not in time_step(job, PLAIN).parts


def test_replicas_in_other_servers_have_one_port_each():
    across = exchange(network_of("h200"), "allgather", 8, 8e9, stride=8)
    assert 7e9 / 50e9 < across < 1.5 * 7e9 / 50e9 and exchange(network_of("h200"), "allgather", 8, 8e9) < across / 5


def test_the_search_beats_a_usual_layout_and_fits():
    job = training_job("a100", QWEN25_7B, 32, 128, 4096)
    best, usual = fastest(job), fastest(job, tensor=4, pipeline=2, micro_batch=1)
    assert best.seconds < usual.seconds and sum(memory(job, best.layout).values()) < 40e9
