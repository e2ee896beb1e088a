"""Linear maps from the sampler's coordinates z, where the posterior is roughly standard normal.

They play the part of the mass matrix. Each is refitted so that the spread of the draws matches
that of their gradients, which minimises the Fisher divergence from a standard normal, as nutpie's
adaptation does. Fields have a leading axis over chains, or none inside compiled code.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from partialbayes.core.inputs import Array

DENSE_UP_TO = 64
_RANK = 8
_WORTH_STRETCHING = np.log(1.5)


class Dense(NamedTuple):
    """x = centre + z @ axes."""

    centre: Array
    axes: Array

    def offsets(self, z: Any) -> Any:
        """Map rows of z to x - centre."""
        return z @ self.axes

    def refitted(self, z: Array, gradients: Array) -> Self:
        """Return a better map, centred on the last of these draws."""
        count, size = z.shape[1:]
        scale, draws, slopes = _balance(z, gradients)
        ridge = 1 + np.eye(size) * (size / (2 * count))
        spread, stiffness = (a.mT @ a * ridge + 1e-12 * np.eye(size) for a in (draws, slopes))
        root = np.linalg.cholesky(stiffness)
        values, vectors = np.linalg.eigh(root.mT @ spread @ root)
        factor = np.linalg.solve(root.mT, vectors * np.maximum(values, 1e-24)[:, None] ** 0.25)
        directions, lengths, _ = np.linalg.svd(factor)
        axes = (directions * lengths[:, None]).mT * scale[:, None] @ self.axes
        return type(self)(positions(self, z[:, -1:])[:, 0], axes)


class LowRank(NamedTuple):
    """x = centre + scale * (z, stretched along a few orthonormal directions)."""

    centre: Array
    scale: Array
    directions: Array
    stretch: Array

    def offsets(self, z: Any) -> Any:
        """Map rows of z to x - centre."""
        return self._stretched(z, self.stretch) * self.scale[..., None, :]

    def _stretched(self, z: Any, stretch: Any) -> Any:
        return z + (z @ self.directions.mT * (stretch[..., None, :] - 1)) @ self.directions

    def refitted(self, z: Array, gradients: Array) -> Self:
        """Return a better map, centred on the last of these draws."""
        scale, draws, slopes = _balance(
            self._stretched(z, self.stretch), self._stretched(gradients, 1 / self.stretch)
        )
        # The leading eigenvectors of the difference of their covariances, by subspace iteration.
        basis = np.linalg.qr((draws + slopes)[:, -2 * _RANK :].mT, mode="reduced").Q
        for _ in range(6):
            image = draws.mT @ (draws @ basis) - slopes.mT @ (slopes @ basis)
            previous, basis = basis, np.linalg.qr(image).Q
        values, vectors = np.linalg.eigh(previous.mT @ image)
        leading = np.argsort(-np.abs(values))[:, None, :_RANK]
        directions = previous @ np.take_along_axis(vectors, leading, axis=2)
        stretch = _balance(draws @ directions, slopes @ directions)[0]
        stretch[np.abs(np.log(stretch)) < _WORTH_STRETCHING] = 1
        order = np.argsort(stretch == 1, kind="stable")  # compiled code stops at the first 1
        return type(self)(
            positions(self, z[:, -1:])[:, 0],
            self.scale * scale,
            np.take_along_axis(directions.mT, order[..., None], axis=1),
            np.take_along_axis(stretch, order, axis=1),
        )


type Whitening = Dense | LowRank
SHORTEST_WINDOW = _RANK + 2


def diagonal(centre: Array, scale: Array) -> Whitening:
    """Return the map that only scales, of the kind that suits this many unknowns."""
    count, size = centre.shape
    if size <= DENSE_UP_TO:
        return Dense(centre, scale[:, None] * np.eye(size))
    return LowRank(centre, scale, np.zeros((count, _RANK, size)), np.ones((count, _RANK)))


def positions(whitening: Whitening, z: Any) -> Any:
    """Map rows of z to x."""
    return whitening.centre[..., None, :] + whitening.offsets(z)


def _balance(draws: Array, slopes: Array) -> tuple[Array, Array, Array]:
    """Centre both, and rescale each coordinate until they spread equally; a stuck one stays."""
    draws, slopes = (a - a.mean(axis=1, keepdims=True) for a in (draws, slopes))
    with np.errstate(all="ignore"):
        scale = (np.square(draws).sum(axis=1) / np.square(slopes).sum(axis=1)) ** 0.25
    usable = (scale > 1e-10) & (scale < 1e10)
    scale = np.where(usable, scale, 1)
    draws, slopes = (
        np.where(usable[:, None], a, 0) for a in (draws / scale[:, None], slopes * scale[:, None])
    )
    return scale, draws, slopes
