import pytest
import torch

from cmst_utils.common.runtime import RuntimeContext
from cmst_utils.data.preparation.prepare import prepare_data
from cmst_utils.params.datasets import DataSettings
from cmst_utils.params.translators import PROFILES, TranslatorParams
from cmst_utils.structures.frames import FrameSet
from cmst_utils.stylizers.base import FitData
from cmst_utils.stylizers.registry import METHODS


class FitHarness:
    """Fits the registry's neural methods on a few generated scenes."""

    def __init__(self, tmp_path_factory):
        scenes = {"train": 16, "val": 8, "test": 1, "color": 16, "width": 80, "height": 64}
        self.prepared = prepare_data(DataSettings(scenes=scenes), tmp_path_factory.mktemp("data"))
        self.tmp_path_factory = tmp_path_factory

    def create_fit_data(self, name):
        """Return the data that the recipe's flags allow."""
        recipe = METHODS[name].stylizer
        train = self.prepared.thermal.train
        color = self.prepared.color
        frames = train.pairs if recipe.needs_pairs else train.unpaired
        if not (recipe.uses_labels or recipe.uses_color_labels):
            color = color.without_labels
        return FitData(
            color=color if recipe.uses_color else FrameSet(),
            thermal=frames.without_labels,
            labelled=frames if recipe.uses_labels else FrameSet(),
            visible=train.visible if recipe.uses_visible else FrameSet(),
        )

    def create_settings(self, name, profile="smoke", **overrides):
        """Return the profile's settings, ignoring the `overrides` that the method lacks."""
        group = METHODS[name].stylizer.settings
        settings_type = type(getattr(TranslatorParams(), group))
        applicable = {
            key: value for key, value in overrides.items() if key in settings_type.model_fields
        }
        return settings_type(**{**PROFILES[profile].get(group, {}), **applicable})

    def create_trainer(self, name, profile="smoke", **overrides):
        torch.manual_seed(0)
        trainer_class = METHODS[name].stylizer.fit_function.__self__
        return trainer_class(
            self.create_fit_data(name), self.create_settings(name, profile, **overrides)
        )

    def create_context(self):
        return RuntimeContext(self.tmp_path_factory.mktemp("job"))

    def fit(self, name, steps=3, seed=0, data=None, context=None, **overrides):
        step_counts = dict.fromkeys(["warm_up_steps", "encoder_steps", "classifier_steps"], 2)
        settings = self.create_settings(name, **{**step_counts, "steps": steps, **overrides})
        fit = METHODS[name].stylizer.fit_function
        return fit(
            data or self.create_fit_data(name), settings, seed, context or self.create_context()
        )


@pytest.fixture(scope="session")
def harness(tmp_path_factory):
    return FitHarness(tmp_path_factory)


@pytest.fixture(
    scope="module",
    params=[name for name, method in METHODS.items() if method.stylizer and method.stylizer.neural],
)
def method(request):
    return request.param


@pytest.fixture(scope="module", autouse=True)
def limit_torch_threads():
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)
