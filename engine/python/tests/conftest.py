"""A tiny project with rendered heads and random weights. The tests run on the installed package."""

import json
import shutil
import subprocess
import sysconfig
from pathlib import Path

import experiment_engine as engine
import pytest

ENGINE = Path(sysconfig.get_path("scripts")) / "engine"
FILES = {
    "heads.toml": "format = 'synthetic'\npersons = 8\nimages_per_person = 3",
    "test.toml": "extends = 'heads.toml'\nfirst_person = 100\npersons = 2",
    "tiny.toml": """
        data = { train = "heads.toml", test = ["test.toml"] }
        input.size = 32
        backbone = { model = "resnet18", layer = "layer1", weights = "random" }
        space = { kernels = [1, 3], flops_multipliers = 1 }
        train = { epochs = 2, batch_size = 8 }
        optimizer = { kind = "random", budget = 2 }
        final.epochs = 2
    """,
}


def command(*arguments):
    return subprocess.run([ENGINE, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True).stdout


def faces_of_command(*arguments):
    return json.loads(command("predict", *arguments, "--json"))["faces"]


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """The working folder, whose name has what trips up shells and globs."""
    folder = tmp_path_factory.mktemp("project") / "é [ngine]"
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("ENGINE_CACHE_DIR", str(folder / "cache"))
        patch.delenv("ENGINE_DATA_DIR", raising=False)
        yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def results(project):
    return engine.run("tiny.toml", out="out")


@pytest.fixture(scope="session")
def photo(project, results):
    """A rendered head in which the detector finds a face."""
    command("dataset", "test.toml", "--csv", "--images", "heads")
    model = engine.Model(results.best)
    return next(path for path in sorted((project / "heads").rglob("*.png")) if model.predict(path))
