"""Generated street scenes: registered color and thermal frames, with boxes and masks.

Each shape has a color and a thermal intensity, which are sampled independently.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

CLASSES = ("person", "car")

Color = Sequence[float] | np.ndarray
Points = Sequence[tuple[float, float]] | np.ndarray

_OVERSAMPLING = 3
_REFERENCE_SIZE = (160, 128)  # the lengths below are pixels at this size
_SKY_COLORS = (
    ((96, 156, 226), (206, 228, 244)),
    ((128, 178, 230), (236, 238, 232)),
    ((112, 128, 196), (250, 204, 164)),
    ((160, 174, 192), (224, 228, 230)),
)
_WALL_COLORS = ((214, 190, 160), (188, 122, 100), (226, 218, 202), (150, 164, 180), (206, 168, 112))
_OBJECT_COLORS = (
    (204, 54, 50),
    (44, 96, 180),
    (238, 238, 234),
    (36, 40, 50),
    (240, 190, 54),
    (52, 140, 104),
    (226, 122, 48),
    (132, 82, 158),
)
_SKIN_COLORS = ((244, 206, 176), (216, 164, 122), (160, 110, 76), (104, 70, 50))
_TROUSER_COLORS = ((40, 52, 88), (34, 34, 38), (190, 172, 136), (70, 104, 150))


@dataclass(frozen=True)
class Scene:
    color: np.ndarray  # uint8 (H, W, 3)
    thermal: np.ndarray  # uint8 (H, W)
    boxes: np.ndarray  # float32 (N, 4), xyxy
    labels: np.ndarray  # int64 (N,), indices of CLASSES
    mask: np.ndarray  # uint8 (H, W): 0 for background, else label + 1
    polygons: tuple[list[np.ndarray], ...]  # per box, (P, 2) polygons


class _Canvas:
    """Renders color, thermal intensity and the current object's mask together."""

    def __init__(self, width: int, height: int) -> None:
        shape = height * _OVERSAMPLING, width * _OVERSAMPLING
        self.layers = np.zeros((*shape, 4), np.uint8)  # red, green, blue, thermal
        self.object_mask = np.zeros(shape, np.uint8)
        self.set_viewport(0, 0, width, height)

    def set_viewport(self, left: float, top: float, width: float, height: float) -> None:
        """Map the unit square to this rectangle in pixels. A negative `width` flips it."""
        self._origin = np.array([left, top]) * _OVERSAMPLING
        self._extent = np.array([width, height]) * _OVERSAMPLING

    def fill_polygon(self, points: Points, rgb: Color, thermal: float) -> None:
        pixels = [np.rint(self._origin + np.asarray(points) * self._extent).astype(np.int32)]
        cv2.fillPoly(self.layers, pixels, (*map(float, rgb), float(thermal)))
        cv2.fillPoly(self.object_mask, pixels, 255)

    def fill_rect(self, x: float, y: float, w: float, h: float, rgb: Color, thermal: float) -> None:
        self.fill_polygon([(x, y), (x + w, y), (x + w, y + h), (x, y + h)], rgb, thermal)

    def fill_ellipse(
        self, x: float, y: float, rx: float, ry: float, rgb: Color, thermal: float
    ) -> None:
        angles = np.linspace(0, 2 * np.pi, 20, endpoint=False)
        self.fill_polygon(np.c_[x + rx * np.cos(angles), y + ry * np.sin(angles)], rgb, thermal)


def _sample_color(rng: np.random.Generator, colors: Sequence[Color]) -> np.ndarray:
    return np.clip(colors[int(rng.integers(len(colors)))] + rng.normal(0, 7, 3), 0, 255)


def _render_sky(canvas: _Canvas, rng: np.random.Generator, horizon: float) -> None:
    zenith_color, horizon_color = _SKY_COLORS[rng.integers(len(_SKY_COLORS))]
    height = np.linspace(0, 1 / horizon, len(canvas.layers)).clip(max=1)[:, None]
    column = (1 - height) * (*zenith_color, 12) + height * (*horizon_color, 46)
    canvas.layers[:] = column.astype(np.uint8)[:, None]
    for x, y in rng.uniform((0, 0.04), (1, 0.18), (rng.integers(1, 4), 2)):
        for dx, dy in ((-0.05, 0.01), (0, -0.008), (0.05, 0.01)):
            canvas.fill_ellipse(x + dx, y + dy, 0.055, 0.024, (246, 246, 248), 34)


def _render_houses(canvas: _Canvas, rng: np.random.Generator, horizon: float) -> None:
    left = rng.uniform(-0.1, 0)
    while left < 1:
        width = rng.uniform(0.13, 0.25)
        top = horizon - rng.uniform(0.15, 0.35)
        wall = _sample_color(rng, _WALL_COLORS)
        thermal = rng.uniform(68, 104)
        canvas.fill_rect(left, top, width, horizon - top, wall, thermal)
        canvas.fill_rect(left - 0.005, top - 0.014, width + 0.01, 0.014, wall * 0.6, thermal - 22)
        column_count = round(width / 0.055)
        for y in np.arange(top + 0.03, horizon - 0.06, 0.07):
            for x in left + (np.arange(column_count) + 0.5) * width / column_count:
                glass = (250, 226, 150) if rng.random() < 0.15 else (84, 108, 134)
                canvas.fill_rect(x - 0.012, y, 0.024, 0.038, glass, thermal + rng.uniform(-20, 26))
        left += width + rng.choice([0, 0.01, 0.07])


def _render_street(canvas: _Canvas, rng: np.random.Generator, horizon: float) -> None:
    curb = horizon + 0.13
    thermal = rng.uniform(74, 98)
    canvas.fill_rect(0, horizon, 1, 0.03, _sample_color(rng, [(108, 152, 88)]), thermal - 24)
    canvas.fill_rect(0, horizon + 0.03, 1, 0.1, _sample_color(rng, [(196, 190, 180)]), thermal - 8)
    asphalt = np.array([1, 1.01, 1.07]) * rng.uniform(88, 128)
    for depth in np.linspace(0, 1, 12, endpoint=False):
        top = curb + depth * (1 - curb)
        canvas.fill_rect(0, top, 1, 1 - top, asphalt * (1 - 0.14 * depth), thermal + 14 * depth)
    canvas.fill_rect(0, curb, 1, 0.008, (222, 220, 214), thermal - 16)
    for x in np.arange(rng.uniform(-0.2, 0), 1, 0.22):
        canvas.fill_rect(x, 0.45 * curb + 0.55, 0.11, 0.012, (236, 232, 214), thermal - 8)
    for x in rng.uniform(0, 1, rng.integers(1, 4)):
        leaves = _sample_color(rng, [(66, 126, 72), (98, 146, 66)])
        size = rng.uniform(0.04, 0.06)
        canvas.fill_rect(x - 0.007, horizon - 0.1, 0.014, 0.12, (98, 74, 54), 78)
        for dx, dy, gain in ((-0.6, 0, 0.88), (0.6, 0, 0.94), (0, -0.9, 1.06)):
            y = horizon - 0.11 + dy * size
            canvas.fill_ellipse(x + dx * size, y, size, 1.15 * size, leaves * gain, 58 * gain)


def _render_person(canvas: _Canvas, rng: np.random.Generator) -> None:
    skin = _sample_color(rng, _SKIN_COLORS)
    shirt = _sample_color(rng, _OBJECT_COLORS)
    trousers = _sample_color(rng, _TROUSER_COLORS)
    thermal = rng.uniform(190, 220)
    stride = rng.uniform(0.13, 0.34)
    for sign in (-1, 1):
        foot = 0.5 + sign * stride
        hand = 0.5 + sign * (0.27 + 0.45 * stride)
        leg = [(0.5, 0.52), (0.5 + sign * 0.24, 0.52), (foot + sign * 0.1, 1)]
        canvas.fill_polygon([*leg, (foot - sign * 0.1, 1)], trousers, thermal - 16)
        arm = [(0.5 + sign * 0.12, 0.22), (0.5 + sign * 0.28, 0.22), (hand + sign * 0.07, 0.52)]
        canvas.fill_polygon([*arm, (hand - sign * 0.07, 0.53)], shirt * 0.85, thermal - 6)
        canvas.fill_ellipse(hand, 0.55, 0.07, 0.033, skin, thermal + 20)
    canvas.fill_polygon([(0.26, 0.19), (0.74, 0.19), (0.73, 0.56), (0.27, 0.56)], shirt, thermal)
    hair = _sample_color(rng, [(52, 38, 30), (150, 110, 56)])
    canvas.fill_ellipse(0.5, 0.08, 0.2, 0.08, hair, thermal + 8)
    canvas.fill_ellipse(0.53, 0.12, 0.17, 0.08, skin, thermal + 32)


def _render_car(canvas: _Canvas, rng: np.random.Generator) -> None:
    color = _sample_color(rng, _OBJECT_COLORS)
    thermal = rng.uniform(138, 164)
    rear = rng.uniform(0.04, 0.18)
    cabin = [(rear, 0.42), (rear + 0.12, 0), (0.6, 0), (0.77, 0.42)]
    canvas.fill_polygon(cabin, color, thermal - 6)
    body = [(0, 0.46), (0.04, 0.38), (0.78, 0.38), (0.97, 0.48), (1, 0.6), (1, 0.82), (0, 0.82)]
    canvas.fill_polygon(body, color, thermal)
    hood = [(0.76, 0.4), (0.96, 0.5), (0.98, 0.78), (0.7, 0.78)]
    canvas.fill_polygon(hood, color * 0.95, thermal + 42)
    windows = [(rear + 0.06, 0.38), (rear + 0.15, 0.09), (0.58, 0.09), (0.7, 0.38)]
    canvas.fill_polygon(windows, (156, 196, 218), thermal - 78)
    canvas.fill_rect(0.43, 0.06, 0.025, 0.34, color, thermal - 6)
    canvas.fill_rect(0.94, 0.53, 0.05, 0.09, (255, 240, 176), thermal + 60)
    canvas.fill_rect(0, 0.5, 0.035, 0.1, (200, 36, 36), thermal + 10)
    for x in (0.21, 0.78):
        canvas.fill_ellipse(x, 0.79, 0.1, 0.21, (28, 28, 32), thermal + 56)
        canvas.fill_ellipse(x, 0.79, 0.045, 0.095, (186, 188, 194), thermal + 24)


def _sample_layout(
    rng: np.random.Generator, width: int, height: int, horizon: float
) -> list[tuple[int, np.ndarray]]:
    """Sample (label, xyxy box) pairs without overlap, farthest first. Nearer objects are larger."""
    scale = min(width / _REFERENCE_SIZE[0], height / _REFERENCE_SIZE[1])
    labels = [1, 0] + [1] * rng.integers(2) + [0] * rng.integers(3)
    layout: list[tuple[int, np.ndarray]] = []
    for label in labels:
        for _ in range(30):
            proximity = rng.uniform(0.3 if label else 0, 1)
            bottom = height * (horizon + 0.09 + proximity * (0.89 - horizon))
            length = scale * rng.uniform(0.92, 1.08) * (26 + proximity * (29 if label else 18))
            size = np.array([1, 0.46] if label else [0.44, 1]) * length
            left = rng.uniform(1, width - size[0] - 1)
            box = np.array([left, bottom - size[1], left + size[0], bottom])
            if all((box[:2] > b[2:] + 1).any() or (b[:2] > box[2:] + 1).any() for _, b in layout):
                layout.append((label, box))
                break
    return sorted(layout, key=lambda item: item[1][3])


def generate_scene(rng: np.random.Generator, width: int, height: int) -> Scene:
    """Render a random street with people and cars, in color and in thermal."""
    canvas = _Canvas(width, height)
    horizon = rng.uniform(0.38, 0.48)
    for render in (_render_sky, _render_houses, _render_street):
        render(canvas, rng, horizon)

    mask = np.zeros((height, width), np.uint8)
    layout = _sample_layout(rng, width, height, horizon)
    polygons = []
    for label, (left, top, right, bottom) in layout:
        start, end = (left, right) if rng.random() < 0.5 else (right, left)
        canvas.set_viewport(start, top, end - start, bottom - top)
        canvas.object_mask[:] = 0
        (_render_person, _render_car)[label](canvas, rng)
        coverage = cv2.resize(canvas.object_mask, (width, height), interpolation=cv2.INTER_AREA)
        mask[coverage > 127] = label + 1
        contours, _ = cv2.findContours(canvas.object_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
        contour = cv2.approxPolyDP(np.concatenate(contours), 0.7, closed=True).reshape(-1, 2)
        polygons.append([((contour + 0.5) / _OVERSAMPLING).astype(np.float32)])

    layers = cv2.resize(canvas.layers, (width, height), interpolation=cv2.INTER_AREA)
    color = layers[..., :3] * rng.uniform(0.85, 1.05) + rng.normal(0, 1.5, (height, width, 3))
    thermal = cv2.GaussianBlur(layers[..., 3].astype(np.float32), (0, 0), 0.7)
    thermal = thermal + rng.uniform(-8, 8) + rng.normal(0, 2, (height, width))
    return Scene(
        color=color.clip(0, 255).astype(np.uint8),
        thermal=thermal.clip(0, 255).astype(np.uint8),
        boxes=np.array([np.r_[points.min(0), points.max(0)] for [points] in polygons], np.float32),
        labels=np.array([label for label, _ in layout], np.int64),
        mask=mask,
        polygons=tuple(polygons),
    )
