"""One-class solvers on precomputed kernels: SVDD (Tax and Duin) and SimpleMKL (Rakotomamonjy et al.)."""

import warnings

import numpy as np

from shapedex.arrays import Array
from shapedex.settings import import_isolated

_MAX_ITERATIONS = 200
_DUALITY_GAP_TOLERANCE = 1e-4
# Fraction of the predicted decrease that a step must achieve.
_ARMIJO_FACTOR = 0.25


def solve_svdd(kernel: Array, nu: float) -> Array:
    """Return the `(n,)` α that minimises αᵀKα subject to Σα = 1 and 0 ≤ α ≤ 1/(`nu`·n), for the `(n, n)` `kernel` K.

    The centre of the minimum enclosing sphere is Σ αᵢ φ(xᵢ). For a kernel with a constant diagonal, such as the
    Gaussian, this is also the dual of the one-class SVM.
    """
    # scikit-learn is slow to import.
    svm = import_isolated("sklearn.svm").OneClassSVM(kernel="precomputed", nu=nu, tol=1e-9).fit(kernel)
    alphas = np.zeros(len(kernel))
    alphas[svm.support_] = svm.dual_coef_[0]
    return np.asarray(alphas / alphas.sum())


def solve_simple_mkl(kernels: Array, nu: float) -> tuple[Array, Array]:
    """Return `(m,)` weights d on the simplex for `(m, n, n)` `kernels`, and the `(n,)` SVDD α of their mixture.

    Reduced-gradient descent on J(d) = −½ min_α αᵀ(Σ dₘKₘ)α, until the relative duality gap is within tolerance.
    """

    def solve_mixture(weights: Array) -> tuple[Array, Array]:
        alphas = solve_svdd(np.tensordot(weights, kernels, 1), nu)
        return alphas, -0.5 * kernels @ alphas @ alphas

    weights = np.full(len(kernels), 1 / len(kernels))
    alphas, gradient = solve_mixture(weights)
    for _ in range(_MAX_ITERATIONS):
        # J is linear in d for fixed α, so J = d·∇J, and no J is below the least component of ∇J.
        objective = weights @ gradient
        if objective - gradient.min() <= _DUALITY_GAP_TOLERANCE * abs(objective):
            return weights, alphas
        direction = _compute_descent_direction(weights, gradient)
        step_size = (weights[direction < 0] / -direction[direction < 0]).min()
        while True:
            trial_weights = np.maximum(weights + step_size * direction, 0)
            trial_weights[trial_weights < 1e-12] = 0
            trial_alphas, trial_gradient = solve_mixture(trial_weights)
            # Armijo's rule.
            if (
                trial_weights @ trial_gradient
                <= objective + _ARMIJO_FACTOR * step_size * (gradient @ direction) + 1e-12
            ):
                break
            step_size /= 2
        if (
            np.abs(trial_weights - weights).max() < 1e-9
            and trial_weights.astype(bool).sum() == weights.astype(bool).sum()
        ):
            return weights, alphas
        weights, alphas, gradient = trial_weights, trial_alphas, trial_gradient
    warnings.warn(f"SimpleMKL did not converge in {_MAX_ITERATIONS} iterations", stacklevel=2)
    return weights, alphas


def _compute_descent_direction(weights: Array, gradient: Array) -> Array:
    """Return the negative reduced gradient, which preserves Σd = 1 and does not decrease a zero weight."""
    pivot = weights.argmax()
    direction = gradient[pivot] - gradient
    direction[(weights == 0) & (direction < 0)] = 0
    direction[pivot] = -direction.sum()
    return np.asarray(direction)
