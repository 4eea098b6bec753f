"""`tql serve` and `show()`: starting, failing to start, and leaving nothing behind."""

import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner

import tql
from tests.tql.viewer.asking import ENDLESS, Client, processes_in, wait_until
from tql.cli.main import main
from tql.viewer.server import start


@pytest.fixture
def ds(tmp_path):
    with tql.create(tmp_path / "ds") as ds:
        ds.create_tensor("n")
        ds.extend({"n": [1, 2, 3]})
    return ds


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_command_leaves_no_process_behind(ds, ending):
    command = [sys.executable, "-m", "tql", "serve", ds.url, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            client = Client(process.stdout.readline().strip())
            assert client.url == f"http://127.0.0.1:{client.port}/" and client.values("SELECT MAX(n)") == [[3]]
            session = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())
            before = len(processes_in(session))
            with client.connect() as slow:
                slow.request("GET", f"/api/query?{urlencode({'q': ENDLESS})}")
                wait_until(lambda: len(processes_in(session)) > before)
                process.send_signal(ending)
                assert process.communicate(timeout=30) == ("", "Press Ctrl-C to stop.\n")
                assert process.returncode == (-ending if ending == signal.SIGKILL else 0)
                wait_until(lambda: not processes_in(session))
        finally:
            process.kill()


def test_a_command_that_cannot_start_says_why(ds, tmp_path, monkeypatch):
    def message(*arguments):
        result = CliRunner().invoke(main, ["serve", *map(str, arguments)])
        assert result.exit_code == 1 and not result.stdout and "Traceback" not in result.stderr
        return result.stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert f"the port {taken.getsockname()[1]} is in use" in message(ds.url, "--port", taken.getsockname()[1])
    assert "missing" in message(tmp_path / "missing")
    assert "--memory-limit" in message(ds.url, "--memory-limit", "lots")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert 'pip install "tensorql[viewer]"' in message(ds.url)


def test_show_prints_and_opens_its_address(ds, monkeypatch, capsys):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr("webbrowser.open", (opened := []).append)
    with ds.query("SELECT n * 2 WHERE n > 1").show() as viewer:
        assert opened == [viewer.url] == capsys.readouterr().out.split()
        client = Client(viewer.url)
        assert client.values() == [[4], [6]] and client.send("/api/dataset").status == 403
    wait_until(lambda: not processes_in(viewer._process))
    with pytest.raises(ConnectionError):
        client.get("dataset")


def test_show_is_a_frame_in_a_notebook_and_old_ones_are_closed(ds, monkeypatch, capsys):
    shown = []
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=object())))
    monkeypatch.setitem(sys.modules, "IPython.display", SimpleNamespace(display=lambda data, raw: shown.append(data)))
    monkeypatch.setattr("tql.viewer.server._MOST_SHOWN", 1)
    with ds.show() as old, ds.show() as new:
        assert [re.match('<iframe src="(.*?)"', each["text/html"])[1] for each in shown] == [old.url, new.url]
        assert "closed" in repr(old) and Client(new.url).values() == [[1], [2], [3]]
    assert not capsys.readouterr().out


def test_a_server_holds_none_of_its_parents_connections(ds):
    ours, theirs = socket.socketpair()
    with ours, start(ds):
        theirs.close()
        ours.settimeout(30)
        assert ours.recv(1) == b""


@pytest.mark.parametrize("options", [{"port": -1}, {"port": "80"}, {"time_limit": 0}, {"memory_limit": "much"}])
def test_show_checks_its_options(ds, options):
    with pytest.raises(tql.ArgumentError, match=next(iter(options))):
        ds.show(**options)
