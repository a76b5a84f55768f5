"""Preconditioned L-BFGS for relative steps on matrices (Ablin, Cardoso and Gramfort 2018)."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from unbraid_compute.tasks import checkpoint


class Point(Protocol):
    """An objective, evaluated somewhere."""

    @property
    def loss(self) -> float: ...
    @property
    def gradient(self) -> np.ndarray: ...
    def precondition(self, gradient: np.ndarray) -> np.ndarray:
        """Solve with an approximate Hessian that is positive definite."""


Memory = deque[tuple[np.ndarray, np.ndarray, float]]


@dataclass(frozen=True)
class Descent[PointT: Point]:
    point: PointT
    iterations: int
    converged: bool


def new_memory() -> Memory:
    return deque(maxlen=10)


def minimise[PointT: Point](
    point: PointT,
    move: Callable[[PointT, np.ndarray], PointT],
    *,
    tolerance: float,
    max_iterations: int,
    noise: float = 0.0,
    memory: Memory | None = None,
    revise: Callable[[PointT], PointT] = lambda point: point,
) -> Descent[PointT]:
    """Step until the largest entry of the gradient is below `tolerance`.

    `move(point, step)` evaluates the objective one step away. `noise` is the rounding error of the
    loss. `revise` may return the same place under a changed objective, which clears the memory.
    """
    memory = new_memory() if memory is None else memory
    iteration = 0
    while True:
        checkpoint()
        if (revised := revise(point)) is not point:
            point = revised
            memory.clear()
        converged = bool(np.abs(point.gradient).max() < tolerance)
        if converged or iteration >= max_iterations:
            return Descent(point, iteration, converged)
        iteration += 1
        found = _line_search(point, _direction(point, memory), move, noise)
        if found is None:
            if not memory:
                return Descent(point, iteration, False)
            memory.clear()
            continue
        step, reached = found
        change = reached.gradient - point.gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            memory.append((step, change, 1 / curvature))
        point = reached


def _direction(point: Point, memory: Memory) -> np.ndarray:
    q, alphas = point.gradient, []
    for step, change, rho in reversed(memory):
        alphas.append(rho * np.vdot(step, q))
        q = q - alphas[-1] * change
    z = point.precondition(q)
    for (step, change, rho), alpha in zip(memory, reversed(alphas), strict=True):
        z = z + (alpha - rho * np.vdot(change, z)) * step
    return -z


def _line_search[PointT: Point](
    point: PointT, step: np.ndarray, move: Callable[[PointT, np.ndarray], PointT], noise: float
) -> tuple[np.ndarray, PointT] | None:
    step = step / max(1.0, float(np.abs(step).max()))
    for _ in range(10):
        reached = move(point, step)
        slope, rise = float(np.vdot(point.gradient, step)), reached.loss - point.loss
        # Near the optimum the loss drowns in rounding, and the slope has to decide.
        if rise < -noise or (rise <= noise and np.vdot(reached.gradient, step) < -0.9 * slope):
            return step, reached
        parabola = -slope / (2 * (rise - slope)) if rise > slope else 0.5
        step = step * min(max(parabola, 0.1), 0.5)
    return None
