"""Write a table's constraints as limits in a prover's mixed-integer program.

What is not linear is left out, so the program allows at least what the threat does.
"""

import numpy as np

from jostle.domains.tables.rules.constraints import Constraints, Formula, Room
from jostle.domains.tables.rules.terms import Term
from jostle.proofs.estimators.row_program import ALWAYS, Expression, RowProgram, constant, total


class TableProgram(RowProgram):
    """`room` belongs to one row, and must hold every value that the computed columns may reach."""

    def __init__(self, constraints: Constraints, room: Room, taken: int) -> None:
        super().__init__(room.clean, room.low, room.high, room.whole, constraints.units(len(room.clean)), taken)
        if constraints.max_changed is not None:
            self.require(total(self._unit_changed.values()) - constant(constraints.max_changed))
        for group in constraints.one_hot:
            if self._movable[list(group)].any():
                self._require_equal(total(map(self.value, group)) - constant(1))
        for formula in constraints.formulas:
            if self._movable[formula.column]:
                self._follow(formula)
        for rule in constraints.rules:
            self._impose(rule.condition, ALWAYS)

    def _any_changed(self, term: Term) -> Expression:
        return total(self.changed[column] for column in term.columns if column in self.changed)

    def _follow(self, formula: Formula) -> None:
        column, clean = formula.column, self.clean
        self.changed[column] = self._variable(0, 1, True)
        self.require(self.changed[column] - self._any_changed(formula.term))
        if (result := self._linear(formula.term)) is not None:
            stored_off = abs(float(formula.term.value(clean[None])[0]) - clean[column])
            self._require_equal(self.value(column) - result, slack=max(stored_off, 0.5 * formula.whole))

    def _impose(self, condition: Term, when: Expression) -> None:
        if condition.op == "and":
            for part in condition.parts:
                self._impose(part, when)
        elif condition.op == "or":
            for part, chosen in zip(condition.parts, self._one_of(len(condition.parts), when)):
                self._impose(part, chosen)
        elif not np.isnan(self.clean[condition.columns]).any():
            self._compare(condition, when)

    def _one_of(self, count: int, when: Expression) -> list[Expression]:
        ways = [self._variable(0, 1, True) for _ in range(count)]
        self.require(when - total(ways))
        return ways

    def _compare(self, comparison: Term, when: Expression) -> None:
        if not comparison.holds(self.clean[None])[0]:  # Then one of its columns must change, linear or not.
            self.require(when - self._any_changed(comparison))
        if not self._movable[comparison.columns].any():
            return
        left, right = map(self._linear, comparison.parts)
        if left is None or right is None:
            return
        gap = left - right
        in_steps = all(self.integrality[number] and weight % 1 == 0 for number, weight in gap.weights.items())
        step = constant(in_steps and gap.constant % 1 == 0)  # A strict comparison must be cleared by this.
        if comparison.op == "==":
            self._require_equal(gap, when)
        elif comparison.op == "!=":
            below, above = self._one_of(2, when)
            self.require(gap + step, below)
            self.require(gap * -1 + step, above)
        else:
            self.require(gap + step if comparison.op == "<" else gap, when)

    def _linear(self, term: Term) -> Expression | None:
        """Return None if the term is not linear. A column that cannot move counts as a constant."""
        if not self._movable[term.columns].any():
            value = term.value(self.clean[None])[0]
            return constant(value) if np.isfinite(value) else None
        if term.op == "column":
            return self.value(term.column)
        if term.op == "category":
            return self.by_category(term.column, term.values)
        if term.op not in ("+", "negative", "*", "/"):
            return None
        parts = [part for part in map(self._linear, term.parts) if part is not None]
        if len(parts) < len(term.parts):
            return None
        if term.op in ("+", "negative"):
            return total(parts) * (1 if term.op == "+" else -1)
        left, right = parts
        if term.op == "/":
            return left * (1 / right.constant) if right.constant and not right.weights else None
        if not left.weights:
            return right * left.constant
        return None if right.weights else left * right.constant
