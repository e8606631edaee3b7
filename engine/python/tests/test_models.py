import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import experiment_engine as engine
import numpy as np
import pytest
from conftest import command, faces_of_command
from PIL import Image


@pytest.fixture(scope="session")
def model(results):
    return engine.Model(results.best)


@pytest.fixture(scope="session")
def image(photo):
    return np.asarray(Image.open(photo))


def angles(faces):
    return [(face.yaw, face.pitch, face.roll, face.uncertainty) for face in faces]


def test_faces_are_those_of_the_command(model, photo, image):
    expected = faces_of_command(model.path, photo)
    bgr = np.ascontiguousarray(image[:, :, ::-1])
    for given in [photo, str(photo), image, bgr[:, :, ::-1], np.asfortranarray(image), Image.open(photo)]:
        assert [vars(face) for face in model.predict(given)] == expected
    assert [vars(face) for face in model.predict(image, cropped=True)] == faces_of_command(
        model.path, photo, "--cropped"
    )
    assert model.predict(np.zeros((50, 60, 3), np.uint8)) == []
    assert engine.Model(model.path, min_face=500).predict(image) == []


def test_a_grey_array_gives_what_a_grey_file_does(model, photo):
    grey = Image.open(photo).convert("L")
    grey.save("grey.png")
    assert model.predict(np.asarray(grey), cropped=True) == model.predict("grey.png", cropped=True)


def test_own_boxes_need_no_detector(model, image):
    face, other = model.predict(image)[0], [10, 20, 90, 120]
    faces = engine.Model(model.path, detector="absent").predict(image, np.array([other, face.box]))
    assert [own.box for own in faces] == [other, face.box] and faces[1].score is None
    assert angles(faces[1:]) == angles([face]) != angles(model.predict(image, face.box, box_kind="landmarks"))
    assert model.predict(image, boxes=[]) == []


def test_other_tasks_give_their_columns(photo):
    header, *rows = command("dataset", "heads.toml", "--csv", "--images", "sorted").splitlines()
    with open("sorted.csv", "w") as table:
        print(f"{header},eye colour", *(f"{row},{'ab'[n % 2]}" for n, row in enumerate(rows)), sep="\n", file=table)
    keys = {"task": {"kind": "classification", "columns": ["eye colour"]}, "data.train": "sorted.csv", "data.test": []}
    model = engine.Model(engine.run("tiny.toml", set=keys, out="classes").best)
    face = model.predict(photo)[0]
    assert model.names == ["eye colour"] and face.probabilities[face["eye colour"]] == face.probability
    assert face.uncertainty is None and not hasattr(face, "yaw")


def test_bad_input_is_explained(model, image):
    for error, words, call in [
        (FileNotFoundError, "absent.jpg", lambda: model.predict("absent.jpg")),
        (FileNotFoundError, "cannot load the model", lambda: engine.Model("absent")),
        (engine.EngineError, "not a JPEG", lambda: model.predict("tiny.toml")),
        (TypeError, "float64", lambda: model.predict(image / 255)),
        (ValueError, r"\(3, 192, 192\)", lambda: model.predict(image.transpose(2, 0, 1))),
        (ValueError, r"\(0, 192, 3\)", lambda: model.predict(image[:0])),
        (ValueError, "convert", lambda: model.predict(Image.fromarray(image).convert("P"))),
        (ValueError, r"\(1, 5\)", lambda: model.predict(image, [[0, 0, 9, 9, 0.9]])),
        (ValueError, "either", lambda: model.predict(image, [0, 0, 9, 9], cropped=True)),
        (engine.EngineError, "does not lie on the image", lambda: model.predict(image, [500, 0, 600, 90])),
        (engine.EngineError, "does not lie on the image", lambda: model.predict(image, [np.nan] * 4)),
        (engine.EngineError, "landmarks, detector", lambda: model.predict(image, [0, 0, 9, 9], box_kind="tight")),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_other_threads_run_during_a_prediction(model, image):
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(model.predict, np.tile(image, (6, 6, 1)))
        turns = 0
        while not work.done():
            turns += len(model.predict(image, cropped=True))
    assert turns > 3 and len(work.result()) > 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_model_works_in_a_forked_process(model, image):
    expected = model.predict(image)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(model.predict, [image]).get(30) == expected
    assert pickle.loads(pickle.dumps(model)).predict(image) == expected
