"""Predicting."""

from __future__ import annotations

import json
import os
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._experiment import folder

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


class Face(SimpleNamespace):
    """A face, with the fields of `engine predict --json`. `vars(face)` gives them as a dict.

    A model of numbers or classes has its columns in place of the angles: `face.age`, or `face["eye colour"]`.
    """

    box: list[float]
    """x0, y0, x1, y1, in pixels of the upright image."""
    score: float | None
    """The detector's probability of a face. None with `boxes` or `cropped`."""
    yaw: float
    """In degrees, positive when the nose turns to the image's left."""
    pitch: float
    """In degrees, positive upwards."""
    roll: float | None
    """In degrees, positive clockwise. None if the model has not learnt it."""
    direction: list[float]
    """The unit vector in which the face points."""
    uncertainty: float | dict[str, float] | None = None
    """The expected error, by column if there are several. None if the model has not learnt it."""
    landmarks: list[list[float]] | None = None
    """The eyes, the nose and the corners of the mouth, from the detector."""

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


class Model:
    """A model file, ready to predict. Threads may share it, and it can be sent to other processes.

    `detector` names the face detector's weights, and `min_face` the side of the smallest face that it looks for. `f32`
    runs the backbone in f32, as an ONNX export does.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        detector: str | os.PathLike[str] | None = None,
        min_face: int | None = None,
        device: str = "auto",
        f32: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self.path = Path(path).absolute()
        weights = detector and Path(detector).absolute()
        self.__setstate__((self.path, weights, min_face, device, f32, folder(cache_dir, "ENGINE_CACHE_DIR")))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Any, ...]) -> None:
        self.path, self._arguments, self._native = arguments[0], arguments, _native.Model(*arguments)

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    @property
    def names(self) -> list[str]:
        """What it predicts: the angles, or the columns of its training table."""
        return self._native.names

    def predict(
        self,
        image: str | os.PathLike[str] | ArrayLike,
        boxes: ArrayLike | None = None,
        *,
        box_kind: Literal["detector", "landmarks", "pointing04"] = "detector",
        cropped: bool = False,
    ) -> list[Face]:
        """The faces in an image, the largest first, or one for each of `boxes`, in their order.

        The image is a path, or an array of bytes: RGB as [height, width, 3], or grey as [height, width]. Each box is
        x0, y0, x1, y1 in pixels. A "detector" box reaches from the hairline to the chin, and a "landmarks" box from the
        brows. With `cropped`, the image is a ready-made crop of one face.
        """
        if cropped and boxes is not None:
            raise ValueError("a ready-made crop has no boxes\nhint: pass either `boxes` or `cropped`")
        if boxes is None and box_kind != "detector":
            raise ValueError("`box_kind` describes your own boxes\nhint: pass `boxes`, or leave it out")
        corners = None if boxes is None else as_corners(boxes)
        if isinstance(image, (str, os.PathLike)):
            faces = self._native.predict(image, True, corners, box_kind, cropped)
        else:
            faces = self._native.predict(as_rgb(image), False, corners, box_kind, cropped)
        return [Face(**face) for face in json.loads(faces)]


def as_rgb(image: Any) -> NDArray[np.uint8]:
    """An array that is contiguous RGB already is not copied."""
    import numpy as np

    # The array of a Pillow image may hold a palette's indices, or other colours than RGB.
    if getattr(image, "mode", "RGB") not in ("RGB", "L"):
        raise ValueError(f'the image has the mode {image.mode!r}\nhint: pass image.convert("RGB")')
    array = np.asarray(image)
    if array.dtype != np.uint8:
        raise TypeError(
            f"the image holds {array.dtype}\nhint: pass a path, or an array of uint8 with values from 0 to 255"
        )
    if array.ndim == 2 or array.shape[2:] == (1,):
        array = np.dstack([array] * 3)
    if array.shape[2:] != (3,) or array.size == 0:
        raise ValueError(f"the image has the shape {array.shape}\nhint: pass [height, width, 3], or [height, width]")
    return np.ascontiguousarray(array)


def as_corners(boxes: ArrayLike) -> list[list[float]]:
    import numpy as np

    array = np.asarray(boxes, np.float32)
    if array.size and (array.ndim > 2 or array.shape[-1:] != (4,)):
        raise ValueError(f"the boxes have the shape {array.shape}\nhint: pass [[x0, y0, x1, y1], ...]")
    corners: list[list[float]] = array.reshape(-1, 4).tolist()
    return corners
