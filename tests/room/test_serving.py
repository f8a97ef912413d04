from itertools import islice

import numpy as np
import pytest
from model_configs import MIXTRAL

from quarkstream.room.llm import serving
from quarkstream.room.llm.batching import Targets, serve
from quarkstream.room.llm.search import plan
from quarkstream.room.llm.step_times import StepTimes
from quarkstream.room.llm.traffic import Traffic
from quarkstream.room.models.config import model_from_config
from quarkstream.room.models.model import QWEN25_7B

ONE = serving.deploy("h200", QWEN25_7B)


def test_a_lone_request_takes_the_times_of_single_steps():
    service = serve(ONE, Traffic(0.001, 1024, 100), 50)
    assert service.first_token(50) == pytest.approx(serving.prefill(ONE, 1024).seconds, rel=0.01)
    assert service.between_tokens(50) == pytest.approx(serving.decode(ONE, 1, 1074).seconds, rel=0.01)


@pytest.mark.parametrize(("batch", "context"), [(4, 100), (100, 3000), (700, 900)])
def test_interpolated_steps_follow_exact_ones(batch, context):
    on = serving.deploy("h200", model_from_config(MIXTRAL), 8, 2, 8)
    assert StepTimes(on).seconds(batch, context) == pytest.approx(serving.decode(on, batch, context).seconds, rel=0.05)


def test_prompts_alone_queue_as_pollaczek_and_khinchine_say():
    each = serving.prefill(ONE, 2048).seconds
    service = serve(ONE, Traffic(0.6 / each, 2048, 1), 10_000, chunk=2048)
    assert service.first_tokens.mean() == pytest.approx(each * (1 + 0.6 / (2 * 0.4)), rel=0.05)
    assert service.busy == pytest.approx(0.6, rel=0.03)


def test_the_batch_obeys_littles_law():
    service = serve(ONE, Traffic(15, "500..1500", "lognormal:200,0.5"), 1500)
    decoding = service.mean_request - service.first_tokens.mean()
    assert service.keeps_up and service.requests_per_second == pytest.approx(15, rel=0.06)
    assert service.mean_batch == pytest.approx(15 * decoding, rel=0.06)
    assert service.tokens_per_second == pytest.approx(15 * 200 * np.exp(0.125), rel=0.06)


def test_small_chunks_trade_the_first_token_for_even_gaps():
    small, large = (serve(ONE, Traffic(2, 4096, 100), 200, chunk) for chunk in (256, 4096))
    assert small.between_tokens(99.5) < large.between_tokens(99.5) / 4
    assert small.first_token(50) > large.first_token(50)


def test_a_long_prompt_takes_the_sum_of_its_chunks():
    chunks = sum(ONE.step(1, 256, end).seconds for end in range(256, 51201, 256))
    assert serve(ONE, Traffic(0.001, 51200, 2), 10, 256).first_token(50) == pytest.approx(chunks, rel=0.02)


def test_an_overloaded_server_says_so_and_stays_within_its_memory():
    on = serving.deploy("a100", QWEN25_7B)
    service = serve(on, Traffic(5, 8000, 8000), 50)
    assert not service.keeps_up and service.limit == "memory for the cache"
    assert service.mean_batch == pytest.approx(on.most_that_fit(16000), abs=1)


def test_observed_lengths_are_read_from_a_file(tmp_path):
    (tmp_path / "lengths.txt").write_bytes(b"\xef\xbb\xbf10\r\n 30 \r\n\r\n")
    drawn = islice(Traffic(1, str(tmp_path / "lengths.txt"), 5).requests(), 50)
    assert {(prompt, output) for _, prompt, output in drawn} == {(10, 5), (30, 5)}


def test_the_search_finds_the_fewest_chips_that_meet_the_targets():
    question = "h200", model_from_config(MIXTRAL), Traffic(40, 1000, 100), Targets(0.3, 0.04, 90)
    best = plan(*question, requests=200)[0]
    assert best.service.meets(question[-1]) and 2 < best.on.chips < 16
    for chips in (best.on.chips - 1, best.on.chips // 2):
        assert not plan(*question, chips, requests=200)[0].service.meets(question[-1])
