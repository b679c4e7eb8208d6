"""The entry point of every notebook: validated params, prepared data and a worker pool."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress, product
from pathlib import Path
from typing import Any

import numpy as np

from cmst_utils.common.bundled import POLICY_DIRECTORIES
from cmst_utils.common.errors import CmstError
from cmst_utils.common.files import compute_digest
from cmst_utils.data.classes import ClassNameResolver
from cmst_utils.data.preparation.prepare import prepare_data, prepare_thermal
from cmst_utils.data.preprocessing import Preprocessing
from cmst_utils.data.splitting.signatures import HELD_OUT, TRAINING, find_shared_frames
from cmst_utils.jobs.job import Job
from cmst_utils.jobs.keys import select_keyed_fields, serialize_job_argument
from cmst_utils.jobs.pool import create_pool
from cmst_utils.params.datasets import ThermalSettings
from cmst_utils.params.load import apply_overrides
from cmst_utils.params.study import Params
from cmst_utils.structures.frames import FrameSet, ThermalData
from cmst_utils.study import run_directory
from cmst_utils.study.external_images import match_stylized_images
from cmst_utils.study.fits import fit_stylizer, select_fit_data
from cmst_utils.study.methods import get_skip_reason, load_methods
from cmst_utils.stylizers.base import Stylizer
from cmst_utils.stylizers.recipe import Recipe
from cmst_utils.stylizers.serialization import ARRAYS_FILE, SETTINGS_FILE, open_stylizer

Overrides = Mapping[str, Mapping[str, Any]]  # group: key: value
STYLIZER_FILES = (ARRAYS_FILE, SETTINGS_FILE)
NO_COLOR_REASON = "its detector needs labeled color images, and color.path is not set"


class Study:
    """The constructor validates everything that can be validated before training."""

    def __init__(self, params: Params) -> None:
        self.params = params
        self.directory = params.out_dir
        self.available_methods = load_methods(params)
        self._saved_directories = POLICY_DIRECTORIES | params.saved_stylizers
        self.pool = create_pool(params)
        run_directory.initialize_run_directory(params)
        self.data = prepare_data(params, self.directory / "data")
        self.preprocessing = Preprocessing(self.data.stretch, params.thermal)
        run_directory.save_params(params)
        run_directory.save_provenance(params, self.data, self.pool.devices)

        self.tuned: dict[str, Overrides] = {}  # by method name; set by tune_settings
        self._external_datasets: dict[Path, ThermalData] = {}
        self._fit_datasets: dict[Path, ThermalData] = {}
        self._external_images = {
            name: match_stylized_images(self.data.color, path)
            for name, path in params.stylized_folders.items()
        }
        self.skip_reasons = {
            name: reason
            for name in [*params.methods, *params.also_fit]
            if (reason := get_skip_reason(self.available_methods[name], self.data))
        }
        requested = [*params.methods, *params.saved_stylizers, *params.stylized_folders]
        self.methods = self._exclude_skipped([*requested, *params.also_fit])
        if self.data.has_labels and not self.data.color:  # the stylizers can still be fitted
            for name in requested:
                if self.available_methods[name].stylizer:
                    self.skip_reasons.setdefault(name, NO_COLOR_REASON)
        self.benchmarked_methods = self._exclude_skipped(requested)
        self._check_inputs()
        self.cameras = {name: self._prepare_dataset(item) for name, item in params.cameras.items()}

    def _exclude_skipped(self, names: list[str]) -> list[str]:
        return [name for name in dict.fromkeys(names) if name not in self.skip_reasons]

    def _check_inputs(self) -> None:
        """Create every fit job and read any weights files, to report missing inputs early."""
        serialize_job_argument(self.params.detector)
        for directory in self.params.other_runs:
            run_directory.get_detection_table_path(directory)
        for name in self._saved_directories.keys() & self.methods:
            self.load_stylizer(name)
        for count, seed in product(self.frame_counts, self.params.seeds):
            if self.data.has_labels and not self.sample_labeled_frames(count, seed).box_count:
                raise CmstError(
                    f"The {count} frames sampled with seed {seed} contain no object. "
                    "Increase real_frames, or choose other seeds."
                )
            for name in self.methods:
                for recipe in self.available_methods[name].recipes:
                    self.get_fit(name, recipe, count, seed)

    def list_methods_in_groups(self, *groups: str) -> list[str]:
        return [name for name in self.methods if self.available_methods[name].group in groups]

    def get_settings(self, name: str, group: str, overrides: Overrides | None = None) -> Any:
        """Return a params group for one method, with its tuned values and then `overrides`."""
        values = {**self.tuned.get(name, {}).get(group, {}), **(overrides or {}).get(group, {})}
        params = apply_overrides(self.params, {group: values}) if values else self.params
        return getattr(params, group)

    def _get_data_directory(self, settings: ThermalSettings) -> Path:
        if set(settings.paths) == set(self.params.thermal.paths):
            return self.directory / "data"
        values = settings.model_dump(mode="json", include=set(select_keyed_fields(settings)))
        return self.directory / "data" / "other" / compute_digest(values)

    def _prepare_dataset(self, settings: ThermalSettings) -> ThermalData:
        """Prepare another thermal dataset. `thermal.path` resolves to the study's splits."""
        directory = self._get_data_directory(settings)
        if directory == self.directory / "data":
            return self.data.thermal
        if directory not in self._external_datasets:
            resolver = ClassNameResolver(self.params.class_aliases, self.params.lookalikes)
            dataset = prepare_thermal(settings, self.data.classes, directory, resolver)
            self._external_datasets[directory] = dataset
        return self._external_datasets[directory]

    def _find_shared_frames(
        self,
        settings: ThermalSettings,
        groups: Sequence[str],
        other_settings: ThermalSettings,
        other_groups: Sequence[str],
    ) -> np.ndarray:
        """Return a mask of the frames in `groups` that also occur in `other_groups`."""
        self._prepare_dataset(settings)
        self._prepare_dataset(other_settings)
        directory = self._get_data_directory(settings) / "thermal"
        other_directory = self._get_data_directory(other_settings) / "thermal"
        if directory == other_directory:  # its split has already separated them
            return np.zeros(1, bool)
        return find_shared_frames(directory, groups, other_directory, other_groups)

    def _get_fit_dataset(self, settings: ThermalSettings) -> ThermalData:
        """Return a dataset in `fit_on`, without the frames that this study holds out."""
        dataset = self._prepare_dataset(settings)
        if dataset is self.data.thermal:
            return dataset
        directory = self._get_data_directory(settings)
        if directory not in self._fit_datasets:
            mask = ~self._find_shared_frames(settings, TRAINING, self.params.thermal, [HELD_OUT])
            train = dataset.train.with_frames(compress(dataset.train, mask))
            unlabeled = compress(dataset.unlabeled, mask[len(dataset.train) :])
            self._fit_datasets[directory] = replace(
                dataset, train=train, unlabeled=train.with_frames(unlabeled)
            )
        return self._fit_datasets[directory]

    def get_unseen_test_frames(self, camera: ThermalSettings) -> FrameSet:
        """Return the test frames of `camera`, without those that any fit may have used."""
        test = self._prepare_dataset(camera).test
        if test is self.data.thermal.test:
            return test
        is_seen = np.zeros(len(test), bool)
        for settings in [self.params.thermal, *chain.from_iterable(self.params.fit_on.values())]:
            is_seen |= self._find_shared_frames(camera, ["test"], settings, TRAINING)
        return test.with_frames(compress(test, ~is_seen))

    def get_color_frames(self, name: str = "") -> FrameSet:
        """Return a method's color images. The fallback is the thermal frames' paired images."""
        frames = self._external_images.get(name) or self.data.color
        return frames or self.data.thermal.fit_frames.visible

    @property
    def frame_counts(self) -> list[int]:
        """The values of `real_frames`, clamped to the number of training frames."""
        total = len(self.data.thermal.train)
        counts = [min(n, total) if isinstance(n, int) else total for n in self.params.real_frames]
        return list(dict.fromkeys(counts))

    @property
    def synthetic_counts(self) -> Sequence[int | None]:
        return self.params.synthetic_per_batch or [None]

    def sample_labeled_frames(self, count: int, seed: int) -> FrameSet:
        """Sample the labeled frames that all methods use with `seed`."""
        return self.data.thermal.train.sample(count, seed)

    def create_job(
        self,
        kind: str,
        label: str,
        function: Callable[..., Any],
        cost: float,
        version: int = 1,
        /,
        **arguments: Any,
    ) -> Job:
        return Job(kind, label, function, arguments, self.directory / "jobs", version, cost)

    def get_fit(
        self,
        name: str,
        recipe: Recipe | None,
        real_frames: int | None = None,
        seed: int | None = None,
        overrides: Overrides | None = None,
    ) -> Job | Path | None:
        """Return a recipe's fit job or saved directory, or None if it needs no fit.

        `real_frames` and `seed` default to their first values in the params.
        """
        if name in self._saved_directories and recipe:
            return self._saved_directories[name]
        if recipe is None or recipe.fit is None:
            return None
        if seed is None or not (recipe.uses_labels or self.params.refit_per_seed):
            seed = self.params.seeds[0]
        thermal, labeled = self._select_fit_frames(name, real_frames or self.frame_counts[0], seed)
        return self.create_job(
            f"fit-{recipe.name}",
            f"fit {recipe.name}, seed {seed}",
            fit_stylizer,
            1 if recipe.trains else 0.02,
            recipe=recipe,
            data=select_fit_data(recipe, self.get_color_frames(name), thermal, labeled),
            settings=self.get_settings(name, recipe.settings, overrides)
            if recipe.settings
            else None,
            seed=seed,
        )

    def _select_fit_frames(self, name: str, count: int, seed: int) -> tuple[FrameSet, FrameSet]:
        """Return every frame that a method is fitted on, and those whose labels it may use."""
        datasets = list(map(self._get_fit_dataset, self.params.fit_on.get(name, [])))
        frames = []
        labeled = []
        for dataset in dict.fromkeys(datasets or [self.data.thermal]):
            if not dataset.fit_frames:
                raise CmstError(
                    f"A dataset in fit_on.{name} has no training frames that this study does not "
                    "hold out. Remove it, or set `split: scenes` in its entry."
                )
            frames.append(dataset.fit_frames)
            is_primary = dataset is self.data.thermal
            labeled.append(self.sample_labeled_frames(count, seed) if is_primary else dataset.train)
        return _concatenate_frames(frames), _concatenate_frames(labeled)

    def list_fit_jobs(self, *names: str) -> list[Job]:
        """List the fit jobs of these methods, for the first frame count and seed."""
        methods = [self.available_methods[name] for name in names]
        fits = [self.get_fit(m.name, recipe) for m in methods for recipe in m.recipes]
        return list({fit.key: fit for fit in fits if isinstance(fit, Job)}.values())

    def run_jobs(self, jobs: Iterable[Job | None]) -> None:
        """Run the unfinished jobs, and update `stylizers/`."""
        try:
            self.pool.run(jobs)
        finally:
            for name in dict.fromkeys([*self.methods, "histogram_match"]):
                fit = self.get_main_fit(name)
                if isinstance(fit, Job) and fit.is_finished:
                    target = self.directory / "stylizers" / name
                    run_directory.copy_artifacts(fit.directory, target, STYLIZER_FILES)

    def get_main_fit(self, name: str) -> Job | Path | None:
        """Return the first fit of a method's stylizer, or else that of its augmenter."""
        return self.get_fit(name, next(iter(self.available_methods[name].recipes), None))

    def load_stylizer(self, name: str) -> Stylizer:
        """Load the result of `get_main_fit`, which must have finished."""
        fit = self.get_main_fit(name)
        directory = fit.directory if isinstance(fit, Job) else fit
        recipe = self.available_methods[name].recipes[0]
        return open_stylizer(recipe, directory).for_classes(self.data.classes)

    def format_caveat(self, name: str = "", include_detector: bool = False) -> str:
        """Return the `note` column of a result table's row."""
        notes = ["generated scenes"] if self.data.generated else []
        method = self.available_methods.get(name)
        recipes = method.recipes if method and name not in self._saved_directories else []
        groups = [recipe.settings for recipe in recipes if recipe.settings and recipe.trains]
        if groups and self.params.profile != "paper":
            notes.append("reduced fit")
        notes += [getattr(getattr(self.params, group), "caveat", "") for group in groups]
        if include_detector and self.params.detector.model != "yolov3u":
            notes.append("reduced detector")
        return "; ".join(filter(None, notes))


def _concatenate_frames(sets: Sequence[FrameSet]) -> FrameSet:
    return sets[0] if len(sets) == 1 else sets[0].with_frames(chain.from_iterable(sets))
