"""Compiling, threads, BLAS, progress and interruption."""

import _thread
import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import surefit as sf
from surefit._runtime import progress, threads
from surefit._runtime.blas import single_threaded_blas


def python(code, cwd=None, **environment):
    command = [sys.executable, "-B", "-c", code]
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_import_loads_nothing_heavy():
    code = "import sys, surefit; print(*{'numpy', 'numba', 'pandas', 'sklearn'} & set(sys.modules))"
    assert python(code) == []
    assert all(callable(getattr(sf, name)) for name in sf.__all__)


@pytest.fixture
def package(tmp_path):
    """A kernel whose constant lies two imports away."""
    (tmp_path / "toy").mkdir()
    header = "from surefit._runtime.compiling import inline, kernel\n"
    for name, source in {
        "__init__": "",
        "constants": "STEP = 1\n",
        "callee": header
        + "from toy import (\n    constants,\n)\n@inline\ndef up(x): return x + constants.STEP\n",
        "caller": header + "from toy.callee import up\n@kernel\ndef run(x): return up(x)\n",
    }.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)

    def run(cache=tmp_path / "cache", first="pass"):
        code = f"{first}; from toy.caller import run; print(run(1), len(run.stats.cache_hits))"
        return python(code, cwd=tmp_path, SUREFIT_CACHE_DIR=str(cache))

    return run


def test_cache_cannot_go_stale(package, tmp_path):
    assert package() == ["2", "0"]
    assert package() == ["2", "1"]
    (tmp_path / "toy" / "constants.py").write_text("STEP = 5\n")
    assert package() == ["6", "0"]


def test_edit_under_a_live_process_does_not_poison_the_cache(package):
    edit = "import toy.callee; open('toy/constants.py', 'w').write('STEP = 5')"
    assert package(first=edit) == ["2", "0"]
    assert package() == ["6", "0"]


def test_damaged_or_unwritable_cache_is_harmless(package, tmp_path):
    package()
    (entry,) = (tmp_path / "cache").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert package() == ["2", "0"]
    assert package(cache=entry / "not a folder") == ["2", "0"]


def test_a_new_kernel_can_call_a_cached_one(package, tmp_path):
    package()
    (tmp_path / "toy" / "outer.py").write_text(
        "from toy.caller import kernel, run\n@kernel\ndef twice(x): return run(run(x))\n"
    )
    assert package(first="import toy.outer; print(toy.outer.twice(1))") == ["3", "2", "1"]


def test_numba_is_left_as_it_was_for_other_code(package):
    own = (
        "import gc, numba, toy.caller; toy.caller.run(1); "
        "print(numba.cfunc('int64(int64)')(lambda x: abs(x) + 1).ctypes(-4), gc.isenabled())"
    )
    assert package(first=own) == ["5", "True", "2", "0"]


def test_a_machine_on_which_nothing_can_be_written(tmp_path):
    """Root ignores permissions, so a hook refuses every write, as a read-only mount would."""
    code = """
import errno, os, sys
def refuse(event, arguments):
    opens_to_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if opens_to_write or event in ("os.mkdir", "os.rename", "os.utime"):
        refused.append(str(arguments[0]))
        raise OSError(errno.EROFS, "Read-only file system")
refused = []
sys.addaudithook(refuse)
import surefit as sf
model = sf.LinearRegression(formula="y ~ x").fit({"x": [1, 2, 4], "y": [3, 5, 9]})
print(round(model.predict({"x": 3})[0], 9), os.environ["SUREFIT_CACHE_DIR"] in refused)
"""
    assert python(code, SUREFIT_CACHE_DIR=str(tmp_path / "cache")) == ["7.0", "True"]
    assert not list(tmp_path.iterdir())


def test_later_processes_compile_nothing():
    code = """
import numba.core.event, surefit as sf
with numba.core.event.install_recorder("numba:compile") as compiles:
    table = sf.load_example("penguins").dropna()
    for model in (
        sf.GLM("gamma", formula="body_mass_g ~ s(bill_depth_mm) + sex"),
        sf.LinearRegression(formula="body_mass_g ~ sex", cov="HC0"),
        sf.LogisticRegression(formula="species ~ body_mass_g"),
    ):
        model.fit(table).predict(table)
print(len(compiles.buffer))
"""
    python(code)
    assert python(code) == ["0"]


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def slow_identity(item):
    time.sleep(0.002 * (item % 3))
    return item, threading.get_ident()


@pytest.mark.parametrize(
    ("n_jobs", "expected"), [(None, 4), (1, 1), (2, 2), (-1, 4), (-2, 3), (9, 4)]
)
def test_results_come_in_order_from_the_threads_asked_for(four_cores, n_jobs, expected):
    with threads.Jobs(n_jobs):
        items, workers = zip(*threads.parallel_map(slow_identity, range(90)), strict=True)
    assert items == tuple(range(90))
    assert len(set(workers)) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_is_honoured():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert threads.thread_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_errors_and_nested_calls(four_cores):
    with pytest.raises(ZeroDivisionError):
        threads.parallel_map(lambda item: 1 / (item - 30), range(60))
    assert threads.ordered_sum(lambda k: threads.ordered_sum(int, range(k + 1)), range(20)) == 1330


def test_ctrl_c_stops_every_thread(four_cores, request):
    # A shell starts its background jobs with Ctrl-C ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    started = []

    def task(item):
        started.append(item)
        if item == 10:
            _thread.interrupt_main()
        time.sleep(0.005)

    with pytest.raises(KeyboardInterrupt):
        threads.for_each(task, range(2000))
    count = len(started)
    time.sleep(0.05)
    assert len(started) == count < 2000


def large_fit(_=None):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30_000, 140))
    return sf.LogisticRegression().fit(X, X[:, 0] + rng.logistic(size=len(X)) > 0).coef_.tobytes()


def test_fits_from_several_threads_agree_and_restore_blas():
    before, expected = threadpoolctl.threadpool_info(), large_fit()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(large_fit, range(6))) == {expected}
    assert threadpoolctl.threadpool_info()[: len(before)] == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fit_after_fork():
    expected, context = large_fit(), multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put((large_fit(), threading.active_count())))
    child.start()
    found, n_threads = results.get(timeout=120)
    child.join()
    assert found == expected
    assert n_threads >= min(2, threads.thread_count())


def test_blas_limit_is_counted():
    def counts():
        return {
            pool["num_threads"]
            for pool in threadpoolctl.threadpool_info()
            if pool["user_api"] == "blas"
        }

    with threadpoolctl.threadpool_limits(2, "blas"):
        with single_threaded_blas():
            with single_threaded_blas():
                assert counts() == {1}
            assert counts() == {1}
        assert counts() == {2}


def test_blas_limit_can_be_set_by_one_thread_and_lifted_by_another():
    def counts():
        return [
            pool["num_threads"]
            for pool in threadpoolctl.threadpool_info()
            if pool["user_api"] == "blas"
        ]

    before = counts()
    threadpoolctl.threadpool_limits(max(before), "blas")  # leaves this thread in control
    first, second = single_threaded_blas(), single_threaded_blas()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        assert set(counts()) == {1}
        second.__enter__()
        other.submit(first.__exit__, None, None, None).result()
        assert set(counts()) == {1}
        second.__exit__(None, None, None)
    assert counts() == before


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_in_a_terminal_and_is_erased(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    sf.GLM("gamma", formula="foodexp ~ income").fit(sf.load_example("engel"))
    assert ("Fitting: " in stream.getvalue()) == terminal
    assert not stream.getvalue().rstrip("\r").rpartition("\r")[2].strip()


def test_a_busy_pool_keeps_no_finished_work_alive(four_cores):
    release = threading.Event()
    threads.offer(release.wait, max(3, threads._pool._size))
    try:
        data = np.zeros(3)
        reference = weakref.ref(data)
        assert threads.parallel_map(len, [data, data]) == [3, 3]
        del data
        assert reference() is None
    finally:
        release.set()
