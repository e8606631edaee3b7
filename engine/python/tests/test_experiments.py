import _thread
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import experiment_engine as engine
import numpy as np
import polars as pl
import pytest
from conftest import ENGINE, command

ENDLESS = {"optimizer.budget": 1, "final.epochs": 10_000, "augment.views": 64}


def test_results_are_those_of_the_command(results):
    command("run", "tiny.toml", "--out", "by-command", "--cache-dir", "other-cache")
    others = engine.Results("by-command")
    assert results.best.read_bytes() == others.best.read_bytes()
    assert isinstance(results.table("trials"), pl.DataFrame) and len(results.table("trials")) == 2
    assert results.table("tests").equals(others.table("tests"))
    assert results.report.name == "report.html" and results.manifest["complete"]
    with pytest.raises(ValueError, match="it has summary, trials"):
        results.table("trails")


def test_settings_take_the_values_of_python(project):
    keys = {"optimizer": {"budget": np.int64(1)}, "data.test": [Path("test.toml")], "sweep.train.epochs": range(1, 3)}
    assert engine.run(project / "tiny.toml", set=keys, jobs=1).table("trials")["train.epochs"].to_list() == [1, 2]
    assert engine.Results("results/tiny").table("summary")["trials"].to_list() == [1, 1]


def test_a_plan_says_what_is_left_to_do(results):
    assert engine.plan("tiny.toml", out="out").stages.filter(stage="features")["status"].to_list()[0] == "cached"
    plan = engine.plan("tiny.toml", set={"input.size": 40}, out="out")
    printed = json.loads(command("plan", "tiny.toml", "--set", "input.size=40", "--out", "out", "--json"))
    assert plan.stages.to_dicts() == printed["stages"] and plan.bytes == printed["bytes"] > 0


def test_a_loaded_model_does_not_keep_its_folder_from_being_written(project):
    model = engine.Model(engine.run("tiny.toml", out="again").best)
    before = model.path.read_bytes()
    assert engine.run("tiny.toml", set={"final.epochs": 1}, out="again").best.read_bytes() != before


def test_errors_are_ordinary_exceptions_with_the_commands_messages(project):
    arguments = [ENGINE, "plan", "tiny.toml", "--set", "train.epohcs=1"]
    printed = subprocess.run(arguments, capture_output=True, text=True, check=False)
    with pytest.raises(engine.EngineError, match="epochs") as raised:
        engine.run("tiny.toml", set={"train.epohcs": 1})
    assert (printed.returncode, printed.stderr) == (1, f"error: {raised.value}\n")
    for error, words, call in [
        (FileNotFoundError, "absent.toml", lambda: engine.plan("absent.toml")),
        (engine.EngineError, "no manifest.json", lambda: engine.Results(".")),
        (engine.EngineError, "`seed` is set to null", lambda: engine.run("tiny.toml", set={"seed": None})),
        (TypeError, "cannot hold", lambda: engine.run("tiny.toml", set={"seed": object()})),
        (TypeError, "ouy", lambda: engine.run("tiny.toml", ouy="typo")),
        (ValueError, "jobs is 0", lambda: engine.run("tiny.toml", jobs=0)),
        (ValueError, "slurm", lambda: engine.run("tiny.toml", executor="cloud")),
    ]:
        with pytest.raises(error, match=words):
            call()


def running(cache):
    """The leases of the runs that are using the cache."""
    return list(cache.glob("*/*/*lease-*"))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("interrupt", [lambda: os.kill(os.getpid(), signal.SIGINT), _thread.interrupt_main])
def test_ctrl_c_stops_a_run_and_the_next_one_works(results, capsys, interrupt):
    """`capsys` replaces `sys.stderr` as a notebook does, and the thread runs only if the lock is free."""
    cache, sent = results.folder.parent / "cache", []
    # A shell's background job starts with Ctrl-C ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def press():
        wait_until(lambda: running(cache))
        time.sleep(0.3)
        sent.append(time.monotonic())
        interrupt()

    threading.Thread(target=press).start()
    with pytest.raises(KeyboardInterrupt):
        engine.run("tiny.toml", set=ENDLESS, out="endless")
    assert time.monotonic() - sent[0] < 3 and not running(cache)
    assert "finished work is kept" in capsys.readouterr().err
    assert engine.run("tiny.toml", out="endless").best.read_bytes() == results.best.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "ending", "status"),
    [
        ([sys.executable, "-c", f"import experiment_engine as e; e.run('tiny.toml', set={ENDLESS})"], "SIGKILL", -9),
        ([ENGINE, "run", "tiny.toml", *(f"--set={key}={value}" for key, value in ENDLESS.items())], "SIGINT", 130),
    ],
)
def test_a_run_ends_with_whoever_started_it(project, arguments, ending, status):
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as caller:
        assert any("tiny: 1 run" in line for line in caller.stderr)
        caller.send_signal(signal.Signals[ending])
        log = caller.communicate(timeout=10)[1]
    assert caller.returncode == status and "interrupted" in log and "Traceback" not in log
    assert not running(project / "cache")


def test_the_workers_of_a_cluster_are_this_package(results, monkeypatch, tmp_path):
    (tmp_path / "queue").mkdir()
    for tool in ["sbatch", "squeue", "scancel"]:
        (tmp_path / tool).symlink_to(Path(__file__).parents[3] / "tests/slurm/stand-in")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    keys = {"slurm.poll_seconds": 0.1}
    on_cluster = engine.run("tiny.toml", set=keys, executor="slurm", cache_dir="cluster", out="clustered")
    assert on_cluster.best.read_bytes() == results.best.read_bytes()


def test_the_command_has_the_packages_version():
    assert command("--version") == f"engine {engine.__version__}\n"
