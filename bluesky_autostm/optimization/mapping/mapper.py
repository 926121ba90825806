"""Chooses where to take spectra, and predicts the rest of the grid."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..surrogate import one_thread
from . import inputs
from .components import Components
from .grid import Array, Steps
from .kernels import Kernels
from .maximum import plan_maximum
from .model import Fitted, learn
from .planning import Request, plan_map
from .predicting import predict
from .prediction import Outcome, Prediction, Progress
from .route import holes, landmarks, opening, short_tour
from .stopping import judge
from .topography import Topography

Place = tuple[int, int]

_FEWEST_TO_FIT = 8
_FEWEST_TO_STOP = 32
_GROWTH = 0.1  # the model is refitted when the spectra have grown by this share
_SETTLED = 120  # with more spectra, the weights change little from fit to fit
_SPOT_SHARE = 0.12  # of each batch goes to spots not yet measured, in case one only looks like the others
_WIDEST_HOLE = 1.25  # no place is further from a spectrum than this many mean spacings
_WIDEST_FINAL_HOLE = 0.16  # of the grid's side, before stopping: a larger hidden domain is found
_PAIRS = 10  # of adjacent places are measured before variation is called scatter


class SpectrumMapper:
    """Maps spectra over a grid from a few of its places, with error bars, and says when to stop.

    Parameters
    ----------
    z_pm
        The topography [row, column], on the grid to be mapped and in register with it. It needs no leveling.
    seed
        The same seed and the same spectra give the same suggestions.
    target_error
        `done` turns True at this rms error, as a share of the spectra's rms deviation from their mean.
    quantity
        A function from a spectrum to one number, such as a gap. Places are then chosen for that number.
        It may return NaN or None where the spectrum has no such thing.
    goal
        "map" maps the spectra or the quantity. "maximum" seeks the place where the quantity is largest.
    travel_cost
        The time to move by one pixel, over the time for one spectrum. Above 0, places follow short tours.

    Examples
    --------
    >>> rows, columns = np.indices((24, 24))
    >>> z_pm = 40 * np.exp(-((rows - 8) ** 2 + (columns - 15) ** 2) / 8)
    >>> mapper = SpectrumMapper(z_pm, seed=0)
    >>> while not mapper.done:
    ...     place = mapper.suggest()
    ...     mapper.ingest(place, 1 + z_pm[place] * np.hanning(50))
    >>> mapper.predict().mean.shape, mapper.progress.outcome
    ((24, 24, 50), 'reached')
    """

    @one_thread()
    def __init__(
        self,
        z_pm: ArrayLike,
        seed: int | None = 0,
        *,
        target_error: float = 0.25,
        quantity: Callable[[Array], float | None] | None = None,
        goal: Literal["map", "maximum"] = "map",
        travel_cost: float = 0.0,
    ) -> None:
        inputs.check_options(target_error, goal, quantity, travel_cost, seed)
        self._target_error, self._quantity, self._goal = target_error, quantity, goal
        self._travel_cost, self._rng = travel_cost, np.random.default_rng(seed)
        self._topography = topography = Topography(inputs.checked_topography(z_pm))
        self._grid, self._fitted = topography.grid, Fitted.prior(Kernels(topography))
        self._landmarks = landmarks(topography)
        self._widest_final_hole_px = max(1.5, _WIDEST_FINAL_HOLE * np.sqrt(self._grid.size))

        self._spectra: dict[int, Array] = {}  # the mean of the repeats at each place
        self._repeats: dict[int, int] = {}
        self._noises: dict[int, Array] = {}
        self._quantities: dict[int, float] = {}
        self._closed = np.zeros(self._grid.size, bool)  # measured or skipped
        self._route = self._tour(0, opening(topography, self._rng))

        self._progress, self._last_outcome = Progress(), "mapping"
        self._work: Steps[None] | None = None
        self._replan_at = len(self._route) - 1
        self._spectra_during_plan = self._spectra_ahead = 1  # a plan begins this far before it is needed

    def suggest(self, pending: Iterable[Place] = ()) -> Place:
        """Return the (row, column) to measure next. It stays the same until it is ingested or skipped.

        `pending` are places whose spectra are on their way, and which are not suggested. Once every place has
        been measured, those with the fewest repeats are suggested again.
        """
        busy = {inputs.checked_place(place, self._grid) for place in pending}
        if busy.issuperset(self._route):
            self._route.append(self._emptiest_place(busy))
        return divmod(
            next((place for place in self._route if place not in busy), self._route[-1]), self._grid.columns
        )

    def ingest(self, place: Place, spectrum: ArrayLike, *, noise: ArrayLike | None = None) -> None:
        """Learn a spectrum, from any (row, column). Spectra from one place are averaged.

        `noise` is a sample of its noise, such as half the difference of the two directions whose mean it is.
        Given for every spectrum, it tells hum and vibration from the surface's own variation.
        """
        index = inputs.checked_place(place, self._grid)
        points = len(next(iter(self._spectra.values()))) if self._spectra else None
        values = inputs.checked_spectrum(spectrum, self._grid, points)
        sample = None if noise is None else inputs.checked_spectrum(noise, self._grid, len(values))
        repeats = self._repeats.get(index, 0) + 1
        if repeats > 1:
            values = self._spectra[index] + (values - self._spectra[index]) / repeats
        if self._quantity:
            self._quantities[index] = inputs.checked_quantity(self._quantity(values.copy()))
        self._spectra[index], self._repeats[index] = values, repeats
        if sample is not None:
            self._noises[index] = sample / repeats**0.5
        self._close(index)
        self._advance_plan()

    def skip(self, place: Place) -> None:
        """Never suggest this (row, column), where no good spectrum can be had. It is still predicted."""
        self._close(inputs.checked_place(place, self._grid))
        self._advance_plan()

    def predict(self) -> Prediction:
        """Return the predicted spectra, with `mean` and `sd` as [row, column, point]."""
        return self._predict(self._spectra)

    def predict_quantity(self) -> Prediction:
        """Return the predicted quantity, with `mean` and `sd` as [row, column]."""
        if not self._quantity:
            raise ValueError(
                "This mapper has no quantity. Pass quantity= to SpectrumMapper, or call predict()."
            )
        prediction = self._predict(self._targets())
        return dataclasses.replace(prediction, mean=prediction.mean[..., 0], sd=prediction.sd[..., 0])

    @property
    def best(self) -> tuple[Place, float] | None:
        """The measured place with the largest quantity, and that value. None until there is one."""
        if not self._quantity or not (targets := self._targets()):
            return None
        index = max(targets, key=self._quantities.__getitem__)
        return divmod(index, self._grid.columns), self._quantities[index]

    @property
    def progress(self) -> Progress:
        """The expected error and whether to stop. It is renewed as the spectra grow by a tenth."""
        if self._closed.all():
            return dataclasses.replace(self._progress, outcome="complete", spectra=len(self._spectra))
        return self._progress

    @property
    def done(self) -> bool:
        """Whether more spectra would be wasted. It is advice: everything goes on working after it."""
        return self.progress.outcome != "mapping"

    def _close(self, index: int) -> None:
        self._closed[index] = True
        if index in self._route:
            self._route.remove(index)

    def _targets(self) -> dict[int, Array]:
        """Return the values that places are chosen for."""
        if not self._quantity:
            return self._spectra
        return {index: np.array([value]) for index, value in self._quantities.items() if np.isfinite(value)}

    def _noises_of(self, targets: dict[int, Array]) -> Array | None:
        is_known = targets is self._spectra and len(self._noises) == len(targets)
        return np.array([self._noises[index] for index in targets]) if is_known else None

    def _can_fit(self) -> bool:
        return len(self._targets()) >= _FEWEST_TO_FIT and not self._closed.all()

    @one_thread()
    def _advance_plan(self) -> None:
        """Do a few steps of the next plan, so that no decision is slow and the plan is ready in time."""
        count = len(self._spectra)
        if not self._work and (count >= self._replan_at or not self._route) and self._can_fit():
            self._work, self._spectra_during_plan = self._replan(), 0
        if self._work:
            self._spectra_during_plan += 1
            # A step costs more with more spectra, until the map is cut into tiles; then there are more steps.
            steps = max(2, min(20, round((640 / count) ** 1.5)), count // 250)
            if sum(1 for _ in itertools.islice(self._work, steps)) < steps:
                self._work = None

    def _replan(self) -> Steps[None]:
        """Refit the model, judge it, and add a batch of places to the route."""
        targets, has_pairs = self._targets(), self._has_pairs()
        places, values = np.array(list(targets)), np.array(list(targets.values()))
        del self._route[self._spectra_ahead + 2 :]  # left over if the caller chooses places itself
        components, rounds = Components(values, self._noises_of(targets)), 2 if len(places) < _SETTLED else 1
        model = yield from learn(self._fitted, places, components, rounds, self._rng)
        self._fitted = model.fitted

        count = max(3, self._spectra_ahead + 1, round(_GROWTH * len(places)))
        self._route += self._checks(count)
        # Spectra that came during the fit, or lack the quantity, count as pending: the model has none.
        pending = np.array(self._route + np.setdiff1d(list(self._spectra), places).tolist(), int)
        closed = self._closed.copy()
        closed[pending] = True
        request = Request(places=count, pending=pending, closed=closed, travel_cost=self._travel_cost)
        if self._goal == "maximum":
            batch, margin = yield from plan_maximum(model, request, self._rng)
            outcome: Outcome = "reached" if margin <= self._target_error else "mapping"
            progress = Progress(outcome=outcome, expected_error=margin, spectra=len(places))
        else:
            batch, variances = yield from plan_map(model, request, self._rng)
            progress = judge(variances, self._target_error, spectra=len(places), has_pairs=has_pairs)
        if not np.ptp(values, axis=0).any():
            progress = Progress(outcome="uniform", expected_error=0.0, spectra=len(places))
        self._adopt(progress)

        route = [index for index in dict.fromkeys(self._route + batch) if not self._closed[index]]
        self._route = route[:1] + self._tour(route[0], route[1:]) if route else []
        self._spectra_ahead = round(1.2 * self._spectra_during_plan)
        self._replan_at = len(self._spectra) + max(1, len(self._route) - self._spectra_ahead)

    def _checks(self, count: int) -> list[int]:
        """Return places that test what the model cannot know: unseen spots, and adjacent pixels."""
        known = np.array([*self._spectra, *self._route])
        distance_px = self._grid.nearest(known)[1]
        spots = [int(index) for index in self._topography.spot_places() if distance_px[index] > 1.5]
        checks = [index for index in self._landmarks if distance_px[index] > 0]
        checks += spots[: int(_SPOT_SHARE * count + self._rng.random())]
        if self._progress.noise_share > 0.4 and not self._has_pairs():
            checks += self._rng.permutation(np.flatnonzero(distance_px == 1))[:3].tolist()
        widest_px = _WIDEST_HOLE * np.sqrt(self._grid.size / len(known))
        if self._last_outcome != "mapping":
            widest_px = min(widest_px, self._widest_final_hole_px)
        checks += holes(self._grid, known, widest_px, count)
        return [index for index in checks if not self._closed[index]]

    def _has_pairs(self) -> bool:
        image = np.isin(np.arange(self._grid.size), list(self._spectra)).reshape(self._grid.shape)
        return bool(np.sum(image[1:] & image[:-1]) + np.sum(image[:, 1:] & image[:, :-1]) >= _PAIRS)

    def _adopt(self, progress: Progress) -> None:
        """Advise stopping only if two fits in a row do, and each look in the topography has been measured."""
        is_sure = self._last_outcome != "mapping" and progress.spectra >= _FEWEST_TO_STOP
        is_sure &= bool(self._closed[self._landmarks].all())
        is_sure &= not holes(self._grid, np.flatnonzero(self._closed), self._widest_final_hole_px, 1)
        self._last_outcome = progress.outcome
        self._progress = progress if is_sure else dataclasses.replace(progress, outcome="mapping")

    def _tour(self, start: int, places: list[int]) -> list[int]:
        return short_tour(self._grid, start, places) if self._travel_cost else places

    def _emptiest_place(self, busy: set[int]) -> int:
        """Return the open place furthest from all others, or else the one with the fewest repeats."""
        taken = np.union1d(np.flatnonzero(self._closed), list(busy)).astype(int)
        if len(taken) < self._grid.size:
            return int(self._grid.nearest(taken)[1].argmax())
        if not self._repeats:
            raise RuntimeError("Every place has been skipped or is pending. Ingest a spectrum first.")
        return min(self._repeats, key=lambda index: (index in busy, self._repeats[index]))

    @one_thread()
    def _predict(self, targets: dict[int, Array]) -> Prediction:
        if not targets:
            raise RuntimeError("There is nothing to predict from. Ingest a spectrum first.")
        places, values = np.array(list(targets)), np.array(list(targets.values()))
        mean, sd = predict(self._fitted, places, values, self._noises_of(targets))
        measured, shape = np.isin(np.arange(self._grid.size), list(self._spectra)), self._grid.shape
        return Prediction(
            mean=mean.reshape(*shape, -1), sd=sd.reshape(*shape, -1), measured=measured.reshape(shape)
        )
