"""Measures what a painted mask, or an image that ends at the face, costs a pose model.

python benches/hard_faces.py target/release/engine MODEL datasets/aflw2000.toml --data-dir DIR
"""

import argparse
import csv
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import output_of
from PIL import Image, ImageDraw

Box = tuple[float, float, float, float]
Change = Callable[[Image.Image, Box], tuple[Image.Image, Box]]
CORNERS = ("x0", "y0", "x1", "y1")
SURGICAL_BLUE = (150, 200, 230)
# In shares of the landmarks' box: from the bridge of the nose to below the chin. Training paints no such shape.
MASK = [(0.05, 0.45), (0.5, 0.35), (0.95, 0.45), (0.9, 0.85), (0.5, 1.03), (0.1, 0.85)]


def masked(image: Image.Image, box: Box) -> tuple[Image.Image, Box]:
    x0, y0, x1, y1 = box
    ImageDraw.Draw(image).polygon([(x0 + x * (x1 - x0), y0 + y * (y1 - y0)) for x, y in MASK], SURGICAL_BLUE)
    return image, box


def cut_to_square(image: Image.Image, box: Box) -> tuple[Image.Image, Box]:
    x0, y0, x1, y1 = box
    side = round(max(x1 - x0, y1 - y0))
    left, top = round((x0 + x1 - side) / 2), round((y0 + y1 - side) / 2)
    return image.crop((left, top, left + side, top + side)), (x0 - left, y0 - top, x1 - left, y1 - top)


def write_changed(rows: list[dict[str, str]], change: Change, folder: Path) -> Path:
    """Writes each row's image after the change, and gives the table that lists them."""
    table = folder / "faces.csv"
    with table.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        for number, row in enumerate(rows):
            x0, y0, x1, y1 = (float(row[corner]) for corner in CORNERS)
            image, box = change(Image.open(row["image"]).convert("RGB"), (x0, y0, x1, y1))
            image.save(folder / f"{number}.bmp")
            writer.writerow({**row, "image": f"{number}.bmp", **dict(zip(CORNERS, box, strict=True))})
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("engine")
    parser.add_argument("model")
    parser.add_argument("dataset")
    arguments, options = parser.parse_known_args()

    def error_on(dataset: str) -> float:
        return float(
            json.loads(output_of([arguments.engine, "eval", arguments.model, dataset, "--json", *options]))["mae"]
        )

    rows = list(
        csv.DictReader(output_of([arguments.engine, "dataset", arguments.dataset, "--csv", *options]).splitlines())
    )
    plain = error_on(arguments.dataset)
    print(f"as they are: {plain:.2f} degrees on {len(rows)} faces")
    for name, change in [("with a mask", masked), ("cut to the face's square", cut_to_square)]:
        with tempfile.TemporaryDirectory() as folder:
            error = error_on(str(write_changed(rows, change, Path(folder))))
        print(f"{name}: {error:.2f} ({error - plain:+.2f})")


if __name__ == "__main__":
    main()
