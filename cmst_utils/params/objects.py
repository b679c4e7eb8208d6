"""Settings of `mlst_object`. The defaults apply to every profile."""

from typing import Annotated

from pydantic import Field

from cmst_utils.params.base import NonNegativeFloat, Settings, UnitInterval

CountPerTile = Annotated[NonNegativeFloat, Field(le=100)]


class ObjectSettings(Settings):
    heat: bool = True  # apply thermal signatures to the color images' objects
    cold_share: UnitInterval = 0.1  # fraction of those objects that keep the background's mapping
    background: bool = True  # match each image to a real frame's intensity distribution
    inverted_share: UnitInterval = 0.85  # fraction of images and objects in which dark maps to warm
    sensor: bool = True  # add a real frame's blur and noise
    match_sizes: bool = True  # select and scale images to match real object sizes and shapes
    extra_objects: CountPerTile = 1.5  # mean number of objects pasted into a tile
    decoys: CountPerTile = 0.5  # mean number of warm distractors per tile
    real_share: UnitInterval = 0.25  # fraction of tiles whose background is a labeled frame
