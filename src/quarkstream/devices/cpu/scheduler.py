"""Prints the loops in which threads share out the chunks of a launch.

They meet at a board of 64-bit words. The leader posts a launch there under a new ticket, works on it, withdraws the
ticket, and waits for the helpers that are inside. It never waits for one that is asleep or late.
"""

from quarkstream.devices.cpu.builder import Builder

# Words that different threads write are two cache lines apart.
_TICKET, _LAUNCH, _TICKETS_ISSUED, _INSIDE, _NEXT_CHUNK, BOARD_WORDS = 0, 1, 2, 16, 32, 48
LEADING, DEPARTURES = 3, 17  # whether the leader has launches left, and how often a helper has gone to sleep
_ROW = ("ptr", "ptr", "i64", "i64", "i64")  # function, arguments, first chunk, end of chunks, chunks taken at a time
_POLLS = 2000  # about half a millisecond, which bridges the Python between two calls of the leader


class _Board(Builder):
    def word(self, index: int) -> str:
        return self.offset("i64", "%board", index)

    def read(self, index: int) -> str:
        return self.value(f"load atomic i64, ptr {self.word(index)} seq_cst, align 8")

    def write(self, index: int, value: object) -> None:
        self.do(f"store atomic i64 {value}, ptr {self.word(index)} seq_cst, align 8")

    def add(self, index: int, value: object) -> str:
        return self.value(f"atomicrmw add ptr {self.word(index)}, i64 {value} seq_cst")

    def differ(self, a: object, b: object) -> str:
        return self.value(f"icmp ne i64 {a}, {b}")

    def launch(self, row: str) -> list[str]:
        return [self.value(f"load {kind}, ptr {self.offset('i64', row, i)}") for i, kind in enumerate(_ROW)]

    def work(self, row: str) -> None:
        function, arguments, _, end, run = self.launch(row)
        with self.forever() as leave:
            first = self.add(_NEXT_CHUNK, run)
            leave(self.value(f"icmp sge i64 {first}, {end}"))
            with self.loop(first, self.least(self.value(f"add i64 {first}, {run}"), end)) as chunk:
                self.do(f"call void {function}(ptr {arguments}, i64 {chunk})")

    def pause(self) -> None:
        """Lets another thread have the core, if there are more threads than cores."""
        self.value("call i32 @sched_yield()")

    def module(self) -> str:
        return "declare i32 @sched_yield()\n" + self.function("void @run(ptr %board, ptr %table)")


def print_leader() -> str:
    """Runs each row of the table, up to one of zeros."""
    board = _Board()
    with board.loop(0, 2**62, len(_ROW)) as index:
        row = board.offset("i64", "%table", index)
        function, arguments, first, end, _ = board.launch(row)
        with board.when(board.value(f"icmp eq ptr {function}, null")):
            board.finish()
        is_shared = board.differ(board.value(f"add i64 {first}, 1"), end)
        with board.when(board.value(f"xor i1 {is_shared}, true")):
            board.do(f"call void {function}(ptr {arguments}, i64 {first})")
        with board.when(is_shared):
            board.write(_NEXT_CHUNK, first)
            board.write(_LAUNCH, board.value(f"ptrtoint ptr {row} to i64"))
            board.write(_TICKET, board.value(f"add i64 {board.add(_TICKETS_ISSUED, 1)}, 1"))
            board.work(row)
            board.write(_TICKET, 0)
            with board.forever() as leave:
                leave(board.value(f"icmp eq i64 {board.read(_INSIDE)}, 0"))
                board.pause()
    return board.module()


def print_helper() -> str:
    board = _Board()
    served, polls = board.stack("i64", 1), board.stack("i64", 1)
    for counter in (served, polls):
        board.do(f"store i64 0, ptr {counter}")
    with board.forever() as leave:
        ticket = board.read(_TICKET)
        is_new = board.differ(ticket, board.value(f"load i64, ptr {served}"))
        with board.when(board.value(f"and i1 {is_new}, {board.differ(ticket, 0)}")):
            board.add(_INSIDE, 1)
            with board.when(board.differ(board.read(_TICKET), 0)):  # it may have been withdrawn meanwhile
                board.work(board.value(f"inttoptr i64 {board.read(_LAUNCH)} to ptr"))
            board.add(_INSIDE, -1)
            board.do(f"store i64 {ticket}, ptr {served}")
            board.do(f"store i64 0, ptr {polls}")
        count = board.value(f"add i64 {board.value(f'load i64, ptr {polls}')}, 1")
        count = board.value(f"select i1 {board.differ(board.read(LEADING), 0)}, i64 0, i64 {count}")
        board.do(f"store i64 {count}, ptr {polls}")
        leave(board.value(f"icmp sgt i64 {count}, {_POLLS}"))
        board.pause()
    board.add(DEPARTURES, 1)
    return board.module()
