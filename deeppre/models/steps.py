"""A model's graph and an optimizer, put together into the plans that train them."""

from dataclasses import dataclass, field
from functools import cache

from deeppre.models.graph import StepGraph
from deeppre.models.optimizers import Optimizer
from deeppre.plan.graph import TOP_K, Node, as_node, variable, walk
from deeppre.plan.precision import Probe, training_programs, with_precision
from deeppre.plan.sparse import Nomination, cut_sparse, has_sparse_plan
from deeppre.plan.stages import Plan, cut
from deeppre.plan.sums import in_passes


@dataclass(frozen=True)
class TrainingStep:
    """One update, or for a full-batch optimizer one evaluation of the loss and its gradient.

    Steps that differ only in sizes, rates and penalties are equal, and so share their plans.
    """

    assignments: tuple[tuple[Node, Node], ...]  # each variable with its new value
    probe: Probe
    optimizer: Optimizer
    beside: tuple[tuple[str, tuple[tuple[Node, Node], ...]], ...]  # the same of each program between updates
    graph: StepGraph = field(compare=False)

    @classmethod
    def of(cls, graph: StepGraph, optimizer: Optimizer) -> "TrainingStep":
        program = _gradient_program(graph) if optimizer.is_full_batch else _update_program(graph, optimizer)
        beside = tuple((name, tuple(each.items())) for name, each in graph.gradients.beside.items())
        return cls(tuple(program.items()), graph.probe, optimizer, beside, graph)

    @property
    def program(self) -> dict[Node, Node]:
        return dict(self.assignments)

    @property
    def parameters(self) -> list[str]:
        return [parameter.attr for parameter in self.graph.gradients.of]

    @property
    def carried(self) -> list[str]:
        """The variables that one update hands to the next, in any precision."""
        return [node.attr for node in self.carried_variables]

    @property
    def carried_variables(self) -> list[Node]:
        """With the temperatures of replicas, which the host sets."""
        beside = self.graph.gradients.beside.values()
        read = (node for each in beside for node in walk(each.values()) if node.op == "variable")
        of_replicas = (node for node in read if "replicas" in node.axes)
        return [*self.program, *of_replicas]

    @property
    def loss_variables(self) -> list[str]:
        """The vectors whose entries add up to the loss of a full batch."""
        return [f"loss{n}" for n in range(len(self.graph.gradients.loss_terms))]


def _update_program(graph: StepGraph, optimizer: Optimizer) -> dict[Node, Node]:
    """It also adds to "squared_error"."""
    assert optimizer.update
    program = {**graph.gradients.state, **_accumulate_squares("squared_error", graph.gradients.residual)}
    for parameter, gradient in graph.gradients.of.items():
        if parameter in graph.constraints:
            gradient = graph.constraints[parameter].backward(parameter, gradient)
        program |= optimizer.update(parameter, gradient)
    program |= graph.after_update(program)
    for parameter, constraint in graph.constraints.items():
        program[parameter] = constraint.project(program[parameter])
    return program


def _gradient_program(graph: StepGraph) -> dict[Node, Node]:
    """It sets "gradient.<parameter>", "loss<n>" and "squared_error". Constraints are left to the caller."""
    gradients, residual = graph.gradients, graph.gradients.residual
    program = {variable(f"gradient.{each.attr}", each.axes): gradient for each, gradient in gradients.of.items()}
    program |= {variable(f"loss{n}", term.axes): term for n, term in enumerate(gradients.loss_terms)}
    program[variable("squared_error", (None, residual.axes[1]))] = (residual * residual).sum(0)
    return program


def _accumulate_squares(name: str, residual: Node) -> dict[Node, Node]:
    """Each column's sum of squares, which grows until the host resets it."""
    total = variable(name, (None, residual.axes[1]))
    return {total: (residual * residual).sum(0) + total}


@cache
def training_plans(step: TrainingStep, precision: str, unsigned_left: bool = True) -> dict[str, Plan]:
    """The plans "step", those beside it and, in narrow precisions, "check" and "prime"; see `training_programs`."""
    programs = training_programs(step.program, step.probe, precision, unsigned_left, step.graph.gradients.beside)
    return {name: cut(program) for name, program in programs.items()}


@cache
def is_sparse_step(step: TrainingStep) -> bool:
    return not step.optimizer.is_full_batch and has_sparse_plan(step.program)


@cache
def sparse_training_plans(step: TrainingStep, precision: str) -> dict[str, Plan]:
    """The plans "step" and, in narrow precisions, "check", which counts in "picked" how often each unit wins."""
    if precision == "float32":
        return {"step": cut_sparse(step.program, Nomination(precision))}
    (codes,) = (node for node in walk([step.probe.reconstruction]) if node.op == TOP_K)
    check = {variable("picked", (None, codes.axes[1])): (as_node(0) < codes).sum(0)}
    return {
        "step": cut_sparse(step.program, Nomination(precision, gathered="bfloat16")),
        "check": cut_sparse(check, Nomination(precision)),
    }


@cache
def validation_plan(probe: Probe, precision: str, is_sparse: bool) -> Plan:
    """Adds the squared error, without any noise, to "validation_error". `precision` is that of training."""
    program = _accumulate_squares("validation_error", probe.reconstruction - probe.target)
    if is_sparse:
        return cut_sparse(program, Nomination(precision))
    return cut(with_precision(program, "float64" if precision == "float64" else "float32"))


@cache
def gradient_plans(step: TrainingStep, precision: str, in_parts: bool) -> dict[str, Plan]:
    """Each plan passes over all the rows, in turn. Only "closing", which comes with rows `in_parts`, takes none."""
    program = with_precision(step.program, precision)
    if not in_parts:
        return {"whole": cut(program)}
    passes = in_passes(program)
    return {f"pass{n}": cut(adding) for n, adding in enumerate(passes.adding)} | {"closing": cut(passes.closing)}
