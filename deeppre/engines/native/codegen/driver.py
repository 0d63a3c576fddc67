"""What each thread runs: its list of tasks, step after step, the barrier, and the hand-over of a call to a team."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from deeppre.engines.native.codegen.builder import I8, I32, I64, POINTER, VOID, WORD, Cell, Code, Module, Type, Value
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.table import BARRIER, CALL, END, POOL, TAKE, TASK

LINE_WORDS = 16  # whatever two threads write is this far apart: two cache lines, which are fetched as a pair
FLAG_LINES = 16  # for each thread: its count of barriers, a flag for each round of one, and last two counts of claims
MASK_BYTES = 1024  # of a set of cores; Linux has at most 8192
ASLEEP, LINGERING, CLAIMED, POSTED = range(4)  # the first word of a worker's mailbox; the second is the call's table
SPINS = 200  # before a waiting thread starts to offer its core to others
LINGER = 4000  # waits, about a millisecond, before a worker with no call goes back to sleep
_FLUSH_SUBNORMALS = 0x8040


def _read(address: Value) -> Value:
    return address.code.emit(I64, "load atomic i64, ptr %s acquire, align 8", address)


def _publish(address: Value, value: Value | int) -> None:
    address.code.emit(I64, "atomicrmw xchg ptr %s, i64 %s release", address, address.code.value(value))


def _replace(address: Value, old: int, new: int) -> Value:
    """Compare and swap; gives what was there."""
    outcome = address.code.emit("{i64, i1}", f"cmpxchg ptr %s, i64 {old}, i64 {new} acq_rel acquire", address)
    return address.code.emit(I64, f"extractvalue {outcome.type} %s, 0", outcome)


def _wait_while(code: Code, isa: InstructionSet, sched_yield: Value, waiting: Callable[[Value], Value]) -> None:
    """`waiting` is given the number of waits so far."""
    waits = Cell(code.value(0))
    with code.repeat(lambda: waiting(waits.get())):
        waits.set(waits.get() + 1)
        with code.when(waits.get().compare(">", SPINS)):
            code.call(sched_yield, returns=I32)
        if isa.architecture == "x86_64":
            code.intrinsic("llvm.x86.sse2.pause", VOID)


def _flag(table: Value, owner: Value, number: Value | int) -> Value:
    return table.word(CALL.index("flags"), POINTER) + (owner * FLAG_LINES + number) * (LINE_WORDS * WORD)


def _claims(table: Value, owner: Value, barriers: Value) -> Value:
    """How many of the owner's blocks are taken. Phases use two counts in turn, so that the idle one can be cleared."""
    return _flag(table, owner, (barriers & 1) + (FLAG_LINES - 2))


def _going_on(table: Value) -> Value:
    return _read(table + CALL.index("stop") * WORD).compare("==", 0)


def _barrier(code: Code, isa: InstructionSet, table: Value, thread: Value) -> None:
    """A dissemination barrier: log2(threads) rounds, and no word that more than two threads touch."""
    threads, sched_yield = table.word(CALL.index("threads")), table.word(CALL.index("yield"))
    count = _flag(table, thread, 0).word(0) + 1
    _flag(table, thread, 0).store(count)
    _claims(table, thread, count).store(code.value(0))
    turn = Cell(code.value(0))
    with code.repeat(lambda: (code.value(1) << turn.get()).compare("<", threads)):
        partner = (thread + (code.value(1) << turn.get())) % threads
        turn.set(turn.get() + 1)
        _publish(_flag(table, partner, turn.get()), count)
        own = _flag(table, thread, turn.get())
        _wait_while(code, isa, sched_yield, lambda _: _read(own).compare("<", count) & _going_on(table))


@contextmanager
def _each_task(table: Value, first: Value) -> Iterator[Value]:
    task = Cell(first)
    with table.code.repeat(lambda: task.get().word(0).compare("!=", END) & _going_on(table)):
        yield task.get()
        task.set(task.get() + len(TASK) * WORD)


@contextmanager
def _each_claimed(table: Value, thread: Value, pool: Value) -> Iterator[Value]:
    """The blocks that this thread wins. It looks before it claims, so that an empty pool's count is only read."""
    code, count = table.code, pool.word(POOL.index("count"))
    claims = _claims(table, pool.word(POOL.index("owner")), _flag(table, thread, 0).word(0))
    with code.repeat(lambda: _read(claims).compare("<", count)):
        number = code.emit(I64, "atomicrmw add ptr %s, i64 1 monotonic", claims)
        with code.when(number.compare("<", count)):
            yield pool.word(POOL.index("blocks"), POINTER).word(number, POINTER)


@contextmanager
def _on_own_core(table: Value, thread: Value) -> Iterator[None]:
    """If the call names cores, the thread stays on its own inside, and has its former set of cores back afterwards."""
    code, cores = table.code, table.word(CALL.index("cores"))
    former, own, pinned = code.local(I8, MASK_BYTES), code.local(I8, MASK_BYTES), Cell(code.value(0))

    def succeeds(routine: str, mask: Value) -> Value:
        arguments = code.value(0, I32), code.value(MASK_BYTES), mask
        return code.call(table.word(CALL.index(routine)), *arguments, returns=I32).compare("==", 0)

    with code.when(cores.compare("!=", 0)), code.when(succeeds("get_affinity", former)):
        core = cores.convert("inttoptr", POINTER).word(thread)
        with code.loop(0, MASK_BYTES, WORD) as offset:
            (own + offset).store(code.value(0))
        (own + core // 64 * WORD).store(code.value(1) << core % 64)
        pinned.set(succeeds("set_affinity", own).convert("zext", I64))
    yield
    with code.when(pinned.get().compare("!=", 0)):
        succeeds("set_affinity", former)


def _heed_deadline(table: Value, thread: Value, step: Value) -> None:
    """The first thread makes this step the last. It has a barrier, so no other thread can have gone past it."""
    code, deadline = table.code, table.word(CALL.index("deadline"))
    with code.when(thread.compare("==", 0) & deadline.compare("!=", 0)):
        now = code.local(I64, 2)  # seconds and nanoseconds
        code.call(table.word(CALL.index("clock")), code.value(time.CLOCK_MONOTONIC, I32), now, returns=I32)
        with code.when((now.word(0) * 10**9 + now.word(1)).compare(">", deadline)):
            _publish(table + CALL.index("steps") * WORD, step + 1)


def _work(module: Module, isa: InstructionSet) -> None:
    code = Code(module, "work", [POINTER, I64], isa.lanes)
    table, thread = code.arguments

    def field(name: str, kind: Type = I64) -> Value:
        return table.word(CALL.index(name), kind)

    if isa.architecture == "x86_64":  # subnormal numbers, which decaying averages reach, are very slow there
        saved, flushing = code.local(I32), code.local(I32)
        code.intrinsic("llvm.x86.sse.stmxcsr", VOID, saved)
        flushing.store(saved.load(I32) | _FLUSH_SUBNORMALS)
        code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, flushing)
    scratch = field("scratch", POINTER) + thread * field("scratch_bytes")
    done = Cell(code.value(0))
    steps = table + CALL.index("steps") * WORD
    with _on_own_core(table, thread), code.repeat(lambda: done.get().compare("<", _read(steps)) & _going_on(table)):
        step = done.get()
        done.set(step + 1)
        _heed_deadline(table, thread, step)
        scalars = field("scalars", POINTER) + step * field("scalar_bytes")
        key = (field("keys", POINTER) + step * 4).load(I32)
        first_row = field("first_row") + step * field("batch_size")
        with _each_task(table, field("tasks", POINTER).word(thread, POINTER)) as task:
            kernel = task.word(0)
            with code.when(kernel.compare(">", 0)):
                code.call(kernel, table, task, scratch, scalars, key, first_row)
            with code.when(kernel.compare("==", BARRIER)):
                _barrier(code, isa, table, thread)
            with (
                code.when(kernel.compare("==", TAKE)),
                _each_claimed(table, thread, task) as block,
                _each_task(table, block) as won,
            ):
                code.call(won.word(0), table, won, scratch, scalars, key, first_row)
    if isa.architecture == "x86_64":
        code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, saved)
    code.finish()


def _serve(module: Module, isa: InstructionSet) -> None:
    """`serve(mailbox, thread, yield)`: a worker runs calls as they are posted, and returns when none has come."""
    code = Code(module, "serve", [POINTER, I64, I64], isa.lanes)
    mailbox, thread, sched_yield = code.arguments

    def idle(waits: Value) -> Value:
        with code.when(waits.compare(">", LINGER)):
            _replace(mailbox, LINGERING, ASLEEP)
        state = _read(mailbox)
        return state.compare("==", LINGERING) | state.compare("==", CLAIMED)

    def posted() -> Value:
        _wait_while(code, isa, sched_yield, idle)
        return _read(mailbox).compare("==", POSTED)

    with code.repeat(posted):
        code.call("work", mailbox.word(1, POINTER), thread)
        _publish(mailbox, LINGERING)
    code.finish()


def _lead(module: Module, isa: InstructionSet) -> None:
    """`lead(table, mailboxes)` runs a call on all its threads; or, if some sleep, on none, and says how many do."""
    code = Code(module, "lead", [POINTER, POINTER], isa.lanes, returns=I64)
    table, mailboxes = code.arguments
    spacing = LINE_WORDS * WORD
    end, asleep = table.word(CALL.index("threads")) * spacing, Cell(code.value(0))
    with code.loop(spacing, end, spacing) as offset:
        state = _replace(mailboxes + offset, LINGERING, CLAIMED)
        asleep.set(asleep.get() + state.compare("==", ASLEEP).convert("zext", I64))
    with code.when(asleep.get().compare("==", 0)):
        with code.loop(spacing, end, spacing) as offset:
            (mailboxes + offset + WORD).store(table)
            _publish(mailboxes + offset, POSTED)
        code.call("work", table, code.value(0))
        with code.loop(spacing, end, spacing) as offset:
            sched_yield = table.word(CALL.index("yield"))
            _wait_while(code, isa, sched_yield, lambda _: _read(mailboxes + offset).compare("==", POSTED))
    code.finish(asleep.get())


def write_driver(module: Module, isa: InstructionSet) -> None:
    for write in (_work, _serve, _lead):
        write(module, isa)
