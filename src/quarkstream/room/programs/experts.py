"""A mixture-of-experts layer as a program: dispatch, the experts' work, and the weighted combine."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from quarkstream.arguments import whole_number
from quarkstream.dataflow import Conditions, Machine, Node, Program, Region, Run, Tally, data_type
from quarkstream.errors import InputError
from quarkstream.room.programs.crew import Crew, crews

MOST_ROUTED = 200_000  # pairs of a token and an expert, on all chips
Expert = Callable[[int, np.ndarray], np.ndarray]


class ExpertsRun(NamedTuple):
    """Both times include the network's time to launch a collective."""

    result: np.ndarray
    seconds: float
    dispatch_seconds: float  # until every chip has the tokens of its experts
    run: Run


class _Chip:
    """A chip's tokens, and the places for their experts' answers. Tokens take its memories in turn."""

    def __init__(self, node: Node, tokens: np.ndarray, chosen: int) -> None:
        self.node, self.lanes = node, crews(node, node.chip.memory_count)
        memories = [self.lane(token).memory for token in range(len(tokens))]
        width, dtype = tokens.shape[1], tokens.dtype
        self.tokens = [memory.array(token[None], name="token") for memory, token in zip(memories, tokens)]
        self.answers = [memory.alloc((chosen, width), dtype, "answers") for memory in memories]
        self.results = [memory.alloc((1, width), dtype, "result") for memory in memories]
        self.arrived, self.answered = Tally(node.semaphore("arrived")), Tally(node.semaphore("answered"))

    def lane(self, number: int) -> Crew:
        return self.lanes[number % len(self.lanes)]


def _answer(expert: Expert, number: int, rows: np.ndarray) -> np.ndarray:
    return expert(number, rows[0])


def _weighted(gates: np.ndarray, *answers: np.ndarray) -> np.ndarray:
    return np.tensordot(gates, answers, 1)


def require_routed(pairs: int) -> None:
    if pairs > MOST_ROUTED:
        raise InputError(f"a program routes at most {MOST_ROUTED:,} tokens to experts, not {pairs:,}")


def _check(tokens: np.ndarray, choices: np.ndarray, gates: np.ndarray, experts: int) -> None:
    if tokens.ndim != 3 or choices.ndim != 3 or choices.shape[:2] != tokens.shape[:2] or gates.shape != choices.shape:
        raise InputError(
            "tokens are [chip, token, element], and choices and gates both [chip, token, choice], "
            f"not {list(tokens.shape)}, {list(choices.shape)} and {list(gates.shape)}"
        )
    if not tokens.size or not choices.size or data_type(tokens.dtype).bits < 8:
        raise InputError("each chip needs a token of numbers that fill whole bytes, and each token an expert")
    if choices.dtype.kind not in "iu" or choices.min() < 0 or choices.max() >= experts:
        raise InputError(f"choices must be whole numbers from 0 to {experts - 1}")
    require_routed(choices.size)


def run_experts(
    machine: str | os.PathLike[str] | Machine,
    tokens: Any,
    choices: Any,
    gates: Any,
    experts: int,
    expert: Expert,
    network: str | None = None,
    conditions: Conditions | None = None,
) -> ExpertsRun:
    """result[chip, token] = the sum over its choices of gate times `expert(choice, token)`.

    An expert is charged an FMA for each number, so the time is that of moving the tokens.
    Chips hold equal runs of the experts. Each writes its tokens straight into its own inbox on their experts' chips.
    """
    tokens, choices, gates = map(np.asarray, (tokens, choices, gates))
    _check(tokens, choices, gates, whole_number("the number of experts", experts, 1, 2**31))
    count, width = len(tokens), tokens.shape[2]
    program = Program(machine, chips=count, network=network, conditions=conditions)
    chips = [_Chip(node, own, choices.shape[2]) for node, own in zip(program.chips, tokens)]
    routes = defaultdict(list)  # first by the steps to the experts' chip, so that no chip is everyone's first
    for (sender, token, choice), number in np.ndenumerate(choices):
        steps = (int(number) * count // experts - sender) % count
        routes[steps, sender, token % len(chips[0].lanes)].append((int(number), token, choice))

    visits = []
    for (steps, sender, lane), routed in sorted(routes.items()):
        home, away = chips[sender], chips[(sender + steps) % count]
        rows: list[Region] = [home.tokens[token] for _, token, _ in routed]
        if steps:
            inbox = away.lane(lane).memory.alloc((len(routed), width), tokens.dtype, "inbox")
            home.lane(lane).messenger.write(inbox, rows, arrived=away.arrived.signal())
            rows = [inbox[row : row + 1] for row in range(len(routed))]
        visits.append((home, away, away.lane(lane), routed, rows))
    arrivals = [chip.arrived.all_so_far() for chip in chips]
    for home, away, crew, routed, rows in visits:
        answers = [home.answers[token][choice : choice + 1] for _, token, choice in routed]
        worked = home.answered if away is home else Tally(away.node.semaphore("worked"))
        for (number, _, _), row, answer in zip(routed, rows, answers):
            crew.apply(
                answer if away is home else row,
                partial(_answer, expert, number),
                [row],
                arrivals[away.node.id],
                worked,
                whole_rows=True,
            )
        if away is not home:
            crew.messenger.write(answers, rows, worked.all_so_far(), arrived=home.answered.signal())
    for chip, own_gates in zip(chips, gates):
        combined = Tally(chip.node.semaphore("combined"))
        for token, (total, given) in enumerate(zip(chip.results, chip.answers)):
            terms = [given[row : row + 1] for row in range(len(given))]
            weigh = partial(_weighted, own_gates[token])
            chip.lane(token).apply(total, weigh, terms, chip.answered.all_so_far(), combined)

    run, launch = program.run(), program.network.transport.launch_seconds * (count > 1)
    result = np.array([[region.read()[0] for region in chip.results] for chip in chips])
    return ExpertsRun(result, run.seconds + launch, run.seconds_until(*arrivals) + launch, run)
