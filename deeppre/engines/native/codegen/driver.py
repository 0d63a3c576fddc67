"""What each thread runs: its list of tasks, step after step, the barrier, and the hand-over of a call to a team."""

from collections.abc import Callable

from llvmlite import ir

from deeppre.engines.native.codegen.builder import I32, I64, POINTER, VOID, WORD, Cell, Code, Value
from deeppre.engines.native.instruction_sets import InstructionSet
from deeppre.engines.native.table import BARRIER, CALL, END, TASK

LINE_WORDS = 16  # whatever two threads write is this far apart: two cache lines, which are fetched as a pair
FLAG_LINES = 16  # for each thread: its count of barriers, then a flag for each round of one
ASLEEP, LINGERING, CLAIMED, POSTED = range(4)  # the first word of a worker's mailbox; the second is the call's table
SPINS = 200  # before a waiting thread starts to offer its core to others
LINGER = 4000  # waits, about a millisecond, before a worker with no call goes back to sleep
_FLUSH_SUBNORMALS = 0x8040


def _read(address: Value) -> Value:
    return address.code.each(lambda p: address.code.ir.load_atomic(p, "acquire", WORD, typ=I64), address)


def _publish(address: Value, value: Value | int) -> None:
    code = address.code
    code.ir.atomic_rmw("xchg", address.parts[0], code.value(value).parts[0], "release")


def _replace(address: Value, old: int, new: int) -> Value:
    """Compare and swap; gives what was there."""
    code = address.code
    return code.each(
        lambda p: code.ir.extract_value(code.ir.cmpxchg(p, I64(old), I64(new), "acq_rel", "acquire"), 0), address
    )


def _wait_while(code: Code, isa: InstructionSet, give_way: Value, waiting: Callable[[Value], Value]) -> None:
    """`waiting` is given the number of waits so far."""
    waits = Cell(code.value(0))
    with code.repeat(lambda: waiting(waits.get())):
        waits.set(waits.get() + 1)
        with code.when(waits.get().compare(">", SPINS)):
            code.call(give_way, returns=I32)
        if isa.architecture == "x86_64":
            code.intrinsic("llvm.x86.sse2.pause", VOID)


def _barrier(code: Code, isa: InstructionSet, table: Value, thread: Value) -> None:
    """A dissemination barrier: log2(threads) rounds, and no word that more than two threads touch."""
    threads, flags = table.word(CALL.index("threads")), table.word(CALL.index("flags"), POINTER)

    def line(owner: Value, number: Value | int) -> Value:
        return flags + (owner * FLAG_LINES + number) * (LINE_WORDS * WORD)

    count = line(thread, 0).word(0) + 1
    line(thread, 0).store(count)
    turn = Cell(code.value(0))
    with code.repeat(lambda: (code.value(1) << turn.get()).compare("<", threads)):
        partner = (thread + (code.value(1) << turn.get())) % threads
        turn.set(turn.get() + 1)
        _publish(line(partner, turn.get()), count)
        own = line(thread, turn.get())
        _wait_while(code, isa, table.word(CALL.index("yield")), lambda _: _read(own).compare("<", count))


def _work(module: ir.Module, isa: InstructionSet) -> ir.Function:
    code = Code(module, "work", [POINTER, I64], isa.lanes)
    code.function.attributes.add("noinline")
    table, thread = code.arguments

    def field(name: str, kind: ir.Type = I64) -> Value:
        return table.word(CALL.index(name), kind)

    if isa.architecture == "x86_64":  # subnormal numbers, which decaying averages reach, are very slow there
        saved, flushing = code.local(I32), code.local(I32)
        code.intrinsic("llvm.x86.sse.stmxcsr", VOID, saved)
        flushing.store(saved.load(I32) | _FLUSH_SUBNORMALS)
        code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, flushing)
    scratch = field("scratch", POINTER) + thread * field("scratch_bytes")
    with code.loop(0, field("steps")) as step:
        scalars = field("scalars", POINTER) + step * field("scalar_bytes")
        key = (field("keys", POINTER) + step * 4).load(I32)
        first_row = field("first_row") + step * field("batch_size")
        task = Cell(field("tasks", POINTER).word(thread, POINTER))
        with code.repeat(lambda: task.get().word(0).compare("!=", END)):
            kernel = task.get().word(0)
            with code.either(kernel.compare("==", BARRIER)) as (then, otherwise):
                with then:
                    _barrier(code, isa, table, thread)
                with otherwise:
                    code.call(kernel, table, task.get(), scratch, scalars, key, first_row)
            task.set(task.get() + len(TASK) * WORD)
    if isa.architecture == "x86_64":
        code.intrinsic("llvm.x86.sse.ldmxcsr", VOID, saved)
    return code.finish()


def _serve(module: ir.Module, isa: InstructionSet, work: ir.Function) -> None:
    """`serve(mailbox, thread, yield)`: a worker runs calls as they are posted, and returns when none has come."""
    code = Code(module, "serve", [POINTER, I64, I64], isa.lanes)
    mailbox, thread, give_way = code.arguments

    def idle(waits: Value) -> Value:
        with code.when(waits.compare(">", LINGER)):
            _replace(mailbox, LINGERING, ASLEEP)
        state = _read(mailbox)
        return state.compare("==", LINGERING) | state.compare("==", CLAIMED)

    def posted() -> Value:
        _wait_while(code, isa, give_way, idle)
        return _read(mailbox).compare("==", POSTED)

    with code.repeat(posted):
        code.call(work, mailbox.word(1, POINTER), thread)
        _publish(mailbox, LINGERING)
    code.finish()


def _lead(module: ir.Module, isa: InstructionSet, work: ir.Function) -> None:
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
        code.call(work, table, code.value(0))
        with code.loop(spacing, end, spacing) as offset:
            give_way = table.word(CALL.index("yield"))
            _wait_while(code, isa, give_way, lambda _: _read(mailboxes + offset).compare("==", POSTED))
    code.finish(asleep.get())


def write_driver(module: ir.Module, isa: InstructionSet) -> None:
    work = _work(module, isa)
    _serve(module, isa, work)
    _lead(module, isa, work)
