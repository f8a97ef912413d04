"""A model spread over chips, what it needs of their memory, and one forward pass."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

from quarkstream.dataflow.machine import Machine
from quarkstream.dataflow.network.description import Network
from quarkstream.errors import OutOfMemoryError
from quarkstream.room.cost import costs_of
from quarkstream.room.cost.storage import Storage
from quarkstream.room.models.model import Model
from quarkstream.room.models.passes import Cut, Pass

ACTIVATION_BYTES = 2
WORKING_TOKENS = 8192  # whose activations are in memory at once; a longer prompt goes through in pieces


@dataclass(frozen=True, eq=False)
class Deployment:
    """Replicas of `tensor` chips each serve their own sequences. Groups of `expert` chips share out the experts."""

    machine: Machine
    network: Network
    model: Model
    cache: Storage
    chips: int
    tensor: int
    expert: int

    @property
    def replicas(self) -> int:
        return self.chips // self.tensor

    @property
    def in_step(self) -> int:
        """The replicas that share experts, and so take each step together."""
        return max(1, self.expert // self.tensor)

    @cached_property
    def cut(self) -> Cut:
        costs, hidden = costs_of(self.machine), self.model.hidden
        return Cut(costs, self.network, hidden, self.tensor, self.expert, ACTIVATION_BYTES, self.cache.bytes)

    def sequence_bytes(self, context: int) -> float:
        """Of one sequence's cache and states, on each of its chips."""
        return self.model.cache_size(context, self.tensor) * self.cache.bytes + self.model.state_bytes(self.tensor)

    def memory(self, batch: int, context: int) -> dict[str, float]:
        """Bytes on each chip."""
        model, matrices = self.model, (matrix for block in self.model.blocks for matrix in block.matrices)
        width = 4 * model.hidden + 1.5 * max((matrix.shape(self.tensor)[0] for matrix in matrices), default=0)
        return {
            "weights": model.weight_bytes(self.tensor, self.expert),
            "embedding": model.tables / self.tensor * ACTIVATION_BYTES,
            "cache": ceil(batch / self.replicas) * self.sequence_bytes(context),
            "activations": WORKING_TOKENS * width * ACTIVATION_BYTES,
        }

    @cached_property
    def room(self) -> float:
        """The bytes of each chip that are left for sequences."""
        return self.machine.memory_bytes - sum(self.memory(0, 1).values())

    def most_that_fit(self, context: int) -> int:
        """The largest batch whose caches fit beside the weights."""
        return max(0, int(self.room // max(1, self.sequence_bytes(context)))) * self.replicas

    def require_fit(self, batch: int, context: int) -> None:
        if batch <= (most := self.most_that_fit(context)):
            return
        needs = self.memory(batch, context)
        remedy = f"the largest batch that fits is {most:,}" if most else "use more chips or a narrower type"
        raise OutOfMemoryError(
            f"a batch of {batch:,} with {context:,} tokens does not fit on {self.chips:,} x {self.machine.name}: "
            f"each chip needs {sum(needs.values()) / 1e9:.4g} GB "
            f"(weights {(needs['weights'] + needs['embedding']) / 1e9:.4g}, "
            f"KV cache {needs['cache'] / 1e9:.4g}) and has {self.machine.memory_bytes / 1e9:.4g}; {remedy}"
        )

    def step(self, batch: int, new: int, context: int) -> Pass:
        """`batch` sequences, over all replicas, get `new` tokens each, and then have `context`."""
        self.require_fit(batch, context)
        step, sequences, blocks = Pass(self.cut), ceil(batch / self.replicas), self.model.blocks
        step.project(blocks, sequences * new)
        step.mix(blocks, sequences, new, context)
        step.route(blocks, new * ceil(batch * self.in_step / self.replicas))
        step.project({self.model.head: 1}, sequences)
        return step
