"""Constraints on a model's parameters, which every optimizer keeps."""

from abc import ABC, abstractmethod

from deeppre.plan.graph import Node, inverse_sqrt

TINY = 1e-20  # keeps a row of zeros finite


class Constraint(ABC):
    """sgd and adam project the parameter after each update. lbfgs and cg minimise the loss of its projection."""

    is_by_rows = False  # whether each row is projected on its own

    @abstractmethod
    def project(self, parameter: Node) -> Node:
        """The nearest value that meets the constraint."""

    @abstractmethod
    def backward(self, parameter: Node, gradient: Node) -> Node:
        """The gradient by `parameter`, given that by `project(parameter)`."""


class UnitNormRows(Constraint):
    """Each row of a matrix has a length of 1."""

    is_by_rows = True

    def project(self, parameter: Node) -> Node:
        return parameter * _inverse_norms(parameter)

    def backward(self, parameter: Node, gradient: Node) -> Node:
        direction = self.project(parameter)
        along = (gradient * direction).sum(1).T
        return (gradient - along * direction) * _inverse_norms(parameter)


def _inverse_norms(matrix: Node) -> Node:
    """(rows, 1)"""
    return inverse_sqrt((matrix * matrix).sum(1) + TINY).T
