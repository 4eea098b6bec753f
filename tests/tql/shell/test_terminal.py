"""The shell as people use it: keys go to a pseudo-terminal, and an emulator shows what they would see."""

import os
import re
import stat
import sys
import time

import pexpect
import pyte
import pytest

import tql
from tests.conftest import ROOT

ENTER, TAB, UP, CTRL_C, CTRL_D, CTRL_R, ALT_ENTER = "\r", "\t", "\x1b[A", "\x03", "\x04", "\x12", "\x1b\r"
_PATIENCE = 60

pytestmark = pytest.mark.slow


class Terminal:
    def __init__(self, arguments, state, columns):
        environment = {
            key: value for key, value in os.environ.items() if key not in ("COLUMNS", "NO_COLOR", "TQL_PROGRESS")
        }
        environment |= {"TERM": "xterm", "XDG_STATE_HOME": str(state), "PYTHONPATH": str(ROOT), "PYTHONUTF8": "1"}
        command = ["-m", "tql", "shell", *arguments]
        self.process = pexpect.spawn(sys.executable, command, env=environment, dimensions=(100, columns))
        self.process.delaybeforesend = self.process.delayafterclose = 0
        self.screen, self.received = pyte.Screen(columns, 100), b""
        self.screen.write_process_input = self.process.send  # the prompt asks where the cursor is
        self._stream = pyte.ByteStream(self.screen)

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def _read(self):
        try:
            data = self.process.read_nonblocking(1 << 16, 0.05)
        except pexpect.TIMEOUT:
            return
        self.received += data
        self._stream.feed(data)

    def press(self, keys, until):
        """Until the screen ends with this pattern."""
        self.process.send(keys)
        deadline = time.monotonic() + _PATIENCE
        while not re.search(f"(?s:{until})\\Z", self.text):
            assert time.monotonic() < deadline, f"no {until!r} at the end of:\n{self.text}"
            self._read()

    def leave(self, keys=CTRL_D):
        self.process.send(keys)
        deadline = time.monotonic() + _PATIENCE
        with pytest.raises(pexpect.EOF):
            while time.monotonic() < deadline:
                self._read()
        assert self.process.wait() == 0
        assert "Traceback" not in self.text


@pytest.fixture
def start(zoo):
    terminals = []

    def start(*arguments, state=zoo / ".state", columns=100):
        terminals.append(terminal := Terminal(arguments, state, columns))
        terminal.press("", until="\ntql>")
        return terminal

    yield start
    for terminal in terminals:
        terminal.process.close(force=True)


def test_a_session_with_completion_several_lines_a_tensor_and_an_error(start):
    terminal = start("pets")
    terminal.press("SELECT images, weig" + TAB, until="tql> SELECT images, weight")
    terminal.press(", ';' AS mark -- not the end;" + ENTER, until=r"\n\.\.\.>")
    terminal.press("WHERE labels = 'c" + TAB, until=r"\.\.\.> WHERE labels = 'cat'")
    terminal.press(";" + ENTER, until=r"\(1 row\)\nTime: \d+\.\d{3} s\ntql>")
    assert "images           weight  mark\n---------------  ------  ----\nuint8 (4, 6, 3)       1  ;\n" in terminal.text
    typed = terminal.screen.buffer[terminal.text.split("\n").index("...> WHERE labels = 'cat';")]
    assert [typed[x].fg for x in (5, 11, 21)] == ["cyan", "default", "green"]
    terminal.press("SELECT wieght;" + ENTER, until=r'  SELECT wieght\n {9}\^{6}\nDid you mean "weight"\?\ntql>')
    terminal.press(".timer off" + ENTER, until=r"off\ntql>")
    terminal.press('SELECT owner."full name"; SELECT COUNT(*);' + ENTER, until=r"\(3 rows\).*  3\n\(1 row\)\ntql>")
    assert "\n山田太郎\n\\x1b[2Jb\\x07\n" in terminal.text
    assert b"\x1b[2J" not in terminal.received
    terminal.leave()


def test_history_is_kept_whole_and_private(start, zoo):
    first = start()
    first.press(f"SELECT 40 +{ENTER}{TAB}2 AS answer;{ENTER}", until=r"42\n.*\ntql>")
    first.press("SELECT 'other';" + ENTER, until=r"other\n\(1 row\)\n.*\ntql>")
    first.leave(".quit" + ENTER)
    assert stat.S_IMODE((zoo / ".state/tql/history").stat().st_mode) == 0o600
    second = start()
    second.press(UP * 3, until=r"tql> SELECT 40 \+\n\.\.\.>     2 AS answer;")
    second.press(ENTER, until=r"42\n.*\ntql>")
    second.press(CTRL_R + "othe", until="SELECT 'other';.*othe.*")
    second.press(ENTER * 2, until=r"other\n\(1 row\)\n.*\ntql>")
    second.leave()


def test_it_works_without_a_place_for_the_history(start, zoo):
    terminal = start(state=zoo / "pets/dataset.json")
    assert "The history lasts only until you leave" in terminal.text
    terminal.press("SELECT 7;" + ENTER, until=r"\(1 row\)\n.*\ntql>")
    terminal.press(UP, until="\ntql> SELECT 7;")
    terminal.press(CTRL_C, until="\ntql>")
    terminal.leave()


def test_ctrl_c_ends_a_line_or_a_query_and_ctrl_d_rolls_back(start):
    with tql.create("numbers") as ds:
        ds.create_tensor("n")
        ds.extend({"n": range(1_000_000)})
    terminal = start(".")
    terminal.press("BEGIN; DELETE FROM pets WHERE weight = 1;" + ENTER, until=r"not yet committed.*\ntql\*>")
    terminal.press("DELETE FROM pets" + ENTER, until=r"\.\.\.>")
    terminal.press(CTRL_C, until=r"\ntql\*>")
    endless = "SELECT COUNT(*) FROM numbers a, numbers b WHERE SIN(a.n + b.n) > 2;"
    terminal.press(f"SELECT 'go'; {endless} COMMIT;{ENTER}", until=r"go\n\(1 row\)\n.*Ctrl-C stops it\..*")
    terminal.press(CTRL_C, until=r"Interrupted\.\nNot run: 1 more statement\.\ntql\*>")
    terminal.press("SELECT COUNT(*) FROM pets;" + ENTER, until=r" 2\n\(1 row\)\n.*\ntql\*>")
    terminal.leave()
    assert terminal.text.endswith("The open transaction was rolled back.")
    assert len(tql.open("pets")) == 3


def test_pasting_the_menu_and_a_narrow_window(start):
    terminal = start("pets", columns=40)
    pasted = ".timer off\rSELECT\r\t'a;\rb' AS t LIMIT 1;\rSELECT * LIMIT 1;\r"
    terminal.press(f"\x1b[200~{pasted}\x1b[201~", until=r"LIMIT 1;\n\.\.\.>")
    terminal.press(ENTER, until=r"a;\\nb\n.*3 of 4 columns fit.*\ntql>")
    assert "\nuint8 (4, 6, 3)  0 (cat)       1\n" in terminal.text
    terminal.press("SELECT " + TAB, until="images +image.*labels +class_label.*text")
    terminal.press(TAB * 2, until="tql> SELECT labels\n.*")
    terminal.press(ENTER + " LIMIT 1;" + ALT_ENTER, until=r"tql> SELECT labels LIMIT 1;\n\.\.\.>")
    terminal.press(ENTER, until=r"0 \(cat\)\n\(1 row\)\ntql>")
    terminal.leave()
