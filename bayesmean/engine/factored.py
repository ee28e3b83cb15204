"""The curves' own level of the likelihood: their effects and their noise, integrated out."""

import numpy as np

from bayesmean._types import Floats
from bayesmean.engine.effects import EffectBlocks
from bayesmean.engine.kinds import Bordered, Kinds
from bayesmean.engine.matrices import ModelMatrices
from bayesmean.engine.sums import CrossProducts, Gradient
from bayesmean.linalg.ragged import Ragged
from bayesmean.model.hyperparameters import Variances

NOT_ASKED: Floats = np.zeros(1)


class Factored:
    """Blocks with their covariances inverted at one theta.

    Wherever a method takes ``beta`` and ``covariance``, they are views of the posterior of all the
    coefficients in a row.

    Attributes:
        variances: those of its group.
        whitener, precision: F and Q = F' F.
        logdets: (b,) log|V| of one curve of each block.
        leftover, set_aside: the share of r' Q r that compression left, by column and in all.
    """

    def __init__(self, matrices: ModelMatrices, variances: Variances) -> None:
        self._of_all, variances = variances, variances.in_group(matrices.group)
        self.matrices, self.variances = matrices, variances
        self._effect = EffectBlocks(matrices.effect, variances.curve)
        covariance, self.noise = self._effect.covariance, variances.sigma2 * matrices.noise
        covariance.data[matrices.diagonal] += self.noise
        self.whitener, self.logdets = covariance.whitener()
        self.precision = self.whitener.T @ self.whitener
        self._asked: tuple[Bordered | Floats, Ragged] = NOT_ASKED, self.precision
        self.leftover, self.set_aside = NOT_ASKED, 0.0
        if rest := matrices.compression:
            self.logdets += rest.dropped * np.log(variances.sigma2) - rest.log_weight
            self.leftover = rest.squares / variances.sigma2
            self.set_aside = float(self.leftover.sum())

    def cross_products(self, kinds: Kinds | None = None, rows: int = 0) -> CrossProducts:
        """Given the kinds of the views, A is for one of each kind, and has only its first rows."""
        matrices, weights = self.matrices, self.precision
        gram = matrices.strip(weights, kinds, rows) if kinds else matrices.gram(weights)
        moment = matrices.collect((self.precision @ matrices.y).data[:, None])
        logdet = float(self.logdets.dot(matrices.blocks.counts))
        return CrossProducts(gram, moment, logdet)

    def quadratic(self, beta: Floats) -> tuple[float, Ragged]:
        """r' Q r, and alpha."""
        residuals = self.matrices.residuals(beta)
        alpha = self.precision @ residuals
        return float(residuals.data.dot(alpha.data)) + self.set_aside, alpha

    def leverage(self, covariance: Floats) -> Ragged:
        """H = F X P X' F', for one curve of each block."""
        fitted = self.matrices.of_mean(covariance)
        # Where the noise is tiny, the whitener would magnify any asymmetry that rounding leaves.
        return (self.whitener @ fitted @ self.whitener.T).symmetrised()

    def restricted(self, covariance: Bordered | Floats) -> Ragged:
        """Q - Q X P X' Q: the precision of one curve given all the others."""
        if covariance is not self._asked[0]:  # EP asks for its cavities, and then for the gradient
            fitted = self.matrices.of_mean(covariance)
            taken = (self.precision @ fitted @ self.precision).data
            self._asked = covariance, fitted.holding(np.subtract(self.precision.data, taken, taken))
        return self._asked[1]

    def shortfall(self, alpha: Ragged, covariance: Bordered | Floats) -> Ragged:
        """W: what the model expects of alpha alpha', less what it is, for each block's curves."""
        w = self.matrices.counted(self.restricted(covariance))
        return w.holding(w.data - (alpha @ alpha.T).data)

    def gradient(self, beta: Floats, covariance: Bordered | Floats, curvature: bool) -> Gradient:
        """In log sigma, in the curve effect's parameters, and in any groups' ratios."""
        found = self._gradient(beta, covariance, curvature)
        if self._of_all.ratios is None:
            return found
        return found.through(self._of_all.jacobian(self.matrices.group), curvature)

    def _gradient(self, beta: Floats, covariance: Bordered | Floats, curvature: bool) -> Gradient:
        matrices, (quadratic, alpha) = self.matrices, self.quadratic(beta)
        w = self.shortfall(alpha, covariance).data
        of_noise = 2 * w[matrices.diagonal].dot(self.noise)
        if rest := matrices.compression:
            of_noise += 2 * (rest.dropped @ matrices.blocks.counts - self.set_aside)
        of_effect, of_polynomial = self._effect.gradient(w)
        gradient = np.concatenate([[of_noise], of_effect])
        if not curvature:
            return Gradient(quadratic, gradient, NOT_ASKED, NOT_ASKED, NOT_ASKED)

        information, cross = self._information(alpha)
        information[0, 0] += 4 * self.set_aside
        second = np.zeros(information.shape)
        second[0, 0] = 2 * of_noise
        second[1:, 1:] = self.variances.curve.second_derivatives(of_effect, of_polynomial)
        return Gradient(quadratic, gradient, information, cross, second)

    def _information(self, alpha: Ragged) -> tuple[Floats, Floats]:
        """q' Q q and X' Q q. The polynomial's q are Z dD Z' alpha, and are never written out."""
        matrices, slopes = self.matrices, self.variances.curve.polynomial_slopes
        of_noise = 2 * matrices.per_entry(self.noise) * alpha.data
        q = np.array([of_noise, *self._effect.moves(alpha)]).T.copy()
        weighted = self.precision @ Ragged(q, matrices.sizes, alpha.columns * q.shape[1])
        flat, (count, r, _) = weighted.data.reshape(q.shape), slopes.shape
        information, cross = q.T @ flat, matrices.collect(flat)
        if not count:
            return information, cross

        z, d = matrices.effect.features, slopes.reshape(count, -1)
        qz, scores = self.precision @ z, alpha.T @ z
        zqz, squares = (x.data.reshape(-1, r * r) for x in (z.T @ qz, scores.T @ scores))
        own = d @ (zqz.T @ squares).reshape(r, r, r, r).swapaxes(1, 2).reshape(r * r, -1) @ d.T
        edge = (weighted.T @ z).data.reshape(-1, q.shape[1] * r).T @ scores.stacked()
        edge = edge.reshape(-1, r * r) @ d.T
        moved = (scores.stacked() @ slopes.reshape(-1, r).T).reshape(-1, count, r)
        whole, c = np.empty((count + len(edge),) * 2), len(edge)
        whole[:c, :c], whole[:c, c:], whole[c:, :c], whole[c:, c:] = information, edge, edge.T, own
        order = np.array([0, *range(c, len(whole)), *range(1, c)])
        parts = cross[..., :1], matrices.collect_product(qz, moved), cross[..., 1:]
        cross = np.empty((len(cross), len(whole), cross.shape[1]))  # whole rows are quicker to copy
        np.concatenate([x.mT for x in parts], axis=1, out=cross)
        return whole.take(order, 0).take(order, 1), cross.mT
