"""Each test starts a fresh Python, as a user's script, with none of Ray's variables set."""

import http.server
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import psutil
import pytest

from tests.helpers import eventually

FAMILY = """
import json, os, psutil
def report(**facts):
    family = [process.pid for process in psutil.Process().children(recursive=True)]
    print(json.dumps({"family": family, **facts}), flush=True)
"""


@pytest.fixture
def start(tmp_path, tmp_path_factory):
    started = []

    def start(source, launcher=(), **variables):
        (tmp_path / "script.py").write_text(FAMILY + textwrap.dedent(source))
        env = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        env |= {"HOME": str(tmp_path_factory.mktemp("home")), **variables}
        command = [*launcher, sys.executable, "script.py"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=env, start_new_session=True, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def finish(process):
    out, err = process.communicate(timeout=120)
    assert (process.returncode, err) == (0, "")
    return json.loads(out)


def gone(pids):
    def ended(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, pids))


@pytest.fixture
def proxy():
    requests = []

    class Recorder(http.server.BaseHTTPRequestHandler):
        def parse_request(self):
            requests.append(self.raw_requestline)
            return False

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


@pytest.mark.parametrize("first", ["", "import ray"])
def test_the_start_is_quiet_and_leaves_nothing(start, proxy, first):
    url, requests = proxy
    script = f"""
        {first}
        import subprocess, sys, time
        import tilestream as ts

        total = ts.run(ts.MemoryDataset(shape=(10, 2, 2)), ts.Sum())[0, 0]
        time.sleep(2)  # stock Ray makes its requests after the start has returned

        import ray
        address = ray.get_runtime_context().gcs_address
        me = psutil.Process()
        sockets = [s for p in (me, *me.children(recursive=True)) for s in p.net_connections()]
        knock = f"import ray; ray._raylet.GcsClient({{address!r}}).internal_kv_keys(b'')"
        stranger = subprocess.run(
            [sys.executable, "-c", knock],
            env=os.environ | {{"RAY_AUTH_TOKEN": "wrong"}},
            capture_output=True,
            text=True,
        )
        report(
            total=total,
            hosts=[end.ip for s in sockets for end in (s.laddr, s.raddr) if end],
            stranger=stranger.stderr,
            folder=ray._private.worker._global_node.temp_dir,
            variables=[name for name in os.environ if name.startswith("RAY_AUTH")],
            home=os.listdir(os.environ["HOME"]),
        )
    """
    facts = finish(
        start(script, http_proxy=url, https_proxy=url, no_proxy="127.0.0.1,localhost", NO_PROXY="")
    )
    assert facts["total"] == 55
    assert requests == []
    assert set(facts["hosts"]) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "Authentication" in facts["stranger"]
    assert facts["variables"] == []
    assert ".ray" not in facts["home"]
    assert gone(facts["family"])
    assert not Path(facts["folder"]).exists()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_script_that_is_interrupted_or_killed(start, ending):
    process = start("""
        import threading
        import tilestream as ts
        from tilestream.testing import SlowConsumer

        ts.run(ts.MemoryDataset(shape=(4, 2, 2)), SlowConsumer(0))
        threading.Timer(0.5, report).start()
        ts.run(ts.MemoryDataset(shape=(10**6, 2, 2), tile_delay=0.01), SlowConsumer())
    """)
    family = json.loads(process.stdout.readline())["family"]
    os.killpg(process.pid, ending)
    assert process.wait(30) != 0
    eventually(lambda: gone(family))


def test_ctrl_c_while_joining_leaves_the_process_sound(start):
    script = """
        import signal, ray, tilestream as ts
        signal.signal(signal.SIGINT, signal.default_int_handler)
        connect = ray._private.worker.connect
        def interrupted(*args, **options):
            connect(*args, **options)
            signal.raise_signal(signal.SIGINT)
        ray._private.worker.connect = interrupted
        try:
            ts.Engine()
        except KeyboardInterrupt:
            report(joined=ray.is_initialized())
    """
    assert finish(start(script)) == {"family": [], "joined": False}


def test_one_cpu_and_the_life_of_a_notebook(start):
    """The engine starts in a passing thread, lives through Ctrl-C, and can be made again."""
    facts = finish(
        start("""
        import signal, threading
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        import tilestream as ts
        from tilestream.testing import SlowConsumer

        ramp = ts.MemoryDataset(shape=(10, 2, 2))
        thread = threading.Thread(target=ts.run, args=(ramp, ts.Sum()))
        thread.start()
        thread.join()
        try:
            threading.Timer(0.3, os.killpg, (0, signal.SIGINT)).start()
            slow = ts.MemoryDataset(shape=(10**6, 2, 2), partitions=10**4, tile_delay=0.001)
            ts.run(slow, ts.Sum())
        except KeyboardInterrupt:
            results = ts.run(ramp, {"sum": ts.Sum(), "slow": SlowConsumer(0)}, fuse=False)
        try:
            ts.Engine("127.0.0.1:1")
        except ts.TilestreamError as error:
            conflict = str(error)
        ts.shutdown()
        between = len(psutil.Process().children())
        with ts.Engine() as engine:
            total, workers = results["sum"][0, 0], engine.plan(ramp).workers
            report(total=total, workers=workers, conflict=conflict, between=between)
        """)
    )
    assert (facts["total"], facts["workers"], facts["between"]) == (55, 1, 0)
    assert "conflicts with a private local Ray" in facts["conflict"]


@pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")
def test_it_runs_under_uv(start):
    script = """
        import ray
        import tilestream as ts

        total = ts.run(ts.MemoryDataset(shape=(10, 2, 2)), ts.Sum())[0, 0]
        report(total=total, uploaded=dict(ray.get_runtime_context().runtime_env))
    """
    facts = finish(start(script, launcher=("uv", "run", "--quiet", "--offline", "--no-project")))
    assert (facts["total"], facts["uploaded"]) == (55, {})
