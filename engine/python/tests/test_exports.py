"""Exports under ONNX Runtime, in Python and in a browser, against the engine's own answers."""

import functools
import http.server
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import experiment_engine as engine
import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import command
from PIL import Image

EXAMPLES = Path(__file__).parents[3] / "examples/onnx"
# Small, large enough to be shrunk, past each edge, oblong, and around the whole image.
BOXES = [
    [200.3, 150.8, 212.1, 166.5],
    [100, 80, 228, 208],
    [31.7, 22.2, 371.4, 399.9],
    [-60, -45.5, 90, 120],
    [380, 300, 520, 470],
    [10, 200, 440, 206],
    [-400, -300, 900, 800],
]


def exported(model, *options):
    command("export", model, "--onnx", "pose.onnx", *options)
    onnx.checker.check_model("pose.onnx", full_check=True)
    return onnxruntime.InferenceSession("pose.onnx")


def answers(session, image, boxes):
    return np.hstack(session.run(None, {"image": image, "boxes": np.array(boxes, np.float32).reshape(-1, 4)}))


def own_answers(model, image, boxes, kind="detector"):
    faces = engine.Model(model, f32=True).predict(image, boxes, box_kind=kind)
    numbers = [(face.yaw, face.pitch, face.roll, face.uncertainty) for face in faces]
    return np.array([[number for number in face if number is not None] for face in numbers])


def angle_errors(found, expected):
    """The last column is the uncertainty, which grows exponentially with what it reads, and so is compared by ratio."""
    np.testing.assert_allclose(np.mean(found[:, 3] / expected[:, 3]), 1, atol=0.05)
    return np.abs(found - expected)[:, :3]


@pytest.fixture(scope="session")
def image(photo):
    """With noise, which any other way of shrinking would average differently. Its sides are primes."""
    picture = np.asarray(Image.open(photo).resize((457, 409)))
    return (picture * 0.6 + np.random.default_rng(0).uniform(0, 100, picture.shape)).astype(np.uint8)


@pytest.mark.parametrize(
    ("kind", "crop", "normalize"),
    [
        ("detector", "square", "imagenet"),
        ("landmarks", "square", "per-image"),
        ("pointing04", "square", "symmetric"),
        ("detector", "thesis", "unit"),
        ("landmarks", "thesis", "none"),
    ],
)
def test_the_graph_crops_as_the_engine_does(image, kind, crop, normalize):
    keys = {"input.crop": crop, "input.normalize": normalize, "optimizer.budget": 1}
    model = engine.run("tiny.toml", set=keys, out=f"{crop}-{normalize}").best
    expected = own_answers(model, image, BOXES, kind)
    error = angle_errors(answers(exported(model, f"--boxes={kind}"), image, BOXES), expected)
    effect_of_a_pixel = np.abs(own_answers(model, image, np.add(BOXES, 1), kind) - expected)[:, :3]
    assert error.max() < 0.02 and error.mean() < effect_of_a_pixel.mean() / 20


def test_a_box_that_the_engine_refuses_gives_nan_and_spares_the_others(results, image):
    session = exported(results.best, "--boxes")
    refused = [[0, 0, 0, 0], [90, 90, 10, 10], [600, 10, 700, 110], [np.nan] * 4, [0, 0, np.inf, 9], [0, 0, 1e9, 1e9]]
    found = answers(session, image, [*refused, BOXES[1]])
    assert np.isnan(found[:-1]).all()
    assert angle_errors(found[-1:], own_answers(results.best, image, BOXES[1])).max() < 0.02
    assert answers(session, image, []).shape == (0, found.shape[1])
    assert np.isfinite(answers(session, image[:1, :1], [0, 0, 1, 1])).all()


@pytest.mark.parametrize("genome", [None, "layout=stages,blocks=0022,widths=16/32/48/80,depths=0112"])
def test_int8_is_small_and_close(results, photo, genome):
    model = results.best
    if genome:
        Path("whole.toml").write_text(f"""
            data.train = "heads.toml"
            backbone.model = "none"
            train = {{ epochs = 3, batch_size = 8 }}
            final.epochs = 8
            optimizer = {{ kind = "list", genomes = ["{genome}"] }}
        """)
        model = engine.run("whole.toml").best
    image, boxes = np.asarray(Image.open(photo)), np.add([50, 40, 140, 150], np.arange(-12, 12, 2)[:, None])
    exact, size = answers(exported(model, "--boxes"), image, boxes), os.path.getsize("pose.onnx")
    error = angle_errors(answers(exported(model, "--boxes", "--int8"), image, boxes), exact)
    assert 0 < error.mean() < 0.05 and os.path.getsize("pose.onnx") < 0.36 * size


def test_the_python_example(results, photo):
    exported(results.best, "--boxes")
    arguments = [sys.executable, EXAMPLES / "pose.py", "pose.onnx", photo, "40", "30", "150", "170"]
    name, *angles = subprocess.check_output(arguments, text=True).splitlines()[0].split()
    assert name == "angles"
    expected = own_answers(results.best, photo, [40, 30, 150, 170])[0, :3]
    np.testing.assert_allclose(np.array(angles, float), expected, atol=0.02)


# Uses the page as a person would, and reports what it then shows.
USER = """<iframe src="index.html" width="900" height="900"></iframe><script type="module">
const frame = document.querySelector("iframe"), find = (tag) => frame.contentDocument.querySelector(tag);
async function shown(pattern) {
  while (!pattern.test(find("output")?.value)) await new Promise((resume) => setTimeout(resume, 20));
  return find("output").value;
}
shown(/yaw|Failed|empty/).then((text) => fetch("/", { method: "POST", body: text }));
await shown(/ready/);
const chosen = new DataTransfer();
chosen.items.add(new File([await (await fetch("photo.png")).blob()], "photo.png"));
find("input").files = chosen.files;
find("input").dispatchEvent(new Event("change"));
await shown(/Drag/);
const { left, top } = find("canvas").getBoundingClientRect();
for (const [type, x, y] of [["pointerdown", 300, 330], ["pointerup", 60, 40]])
  find("canvas").dispatchEvent(new PointerEvent(type, { clientX: left + x, clientY: top + y, bubbles: true }));
</script>"""


@pytest.mark.skipif("ENGINE_NODE_MODULES" not in os.environ, reason="needs Chromium and ENGINE_NODE_MODULES")
def test_the_page_in_chromium(results, image, tmp_path):
    session = exported(results.best, "--boxes", "--int8")
    for file in ["pose.onnx", EXAMPLES / "index.html"]:
        shutil.copy(file, tmp_path)
    (tmp_path / "node_modules").symlink_to(os.environ["ENGINE_NODE_MODULES"])
    (tmp_path / "user.html").write_text(USER)
    Image.fromarray(image).save(tmp_path / "photo.png")
    reports = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            reports.put(self.rfile.read(int(self.headers["Content-Length"])).decode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = ["--headless", "--no-sandbox", "--disable-gpu", f"--user-data-dir={tmp_path / 'profile'}"]
        offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        page = f"http://127.0.0.1:{server.server_port}/user.html"
        with subprocess.Popen(["chromium", *options, *offline, page]) as browser:
            try:
                shown = reports.get(timeout=120)
            finally:
                browser.terminate()
                server.shutdown()
    angles = [float(angle) for angle in re.findall(r"(?:yaw|pitch|roll) (\S+)°", shown)]
    expected = answers(session, image, [60, 40, 300, 330])[0, :3]
    np.testing.assert_allclose(angles, expected, atol=0.03, err_msg=shown)
