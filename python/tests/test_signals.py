import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import FLAGS, TINY, tensors

import flashover

# It goes on until it is stopped.
ENDLESS = {**TINY, "epochs": 100_000, "schedule": "constant", "print_freq": 1}
HOST = """
import signal, sys, flashover
def handlers():
    return [signal.getsignal(it) for it in signal.valid_signals()], [
        line for line in open("/proc/self/status") if line.startswith(("SigCgt", "SigIgn"))
    ]
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGUSR1, print)
before = handlers()
try:
    flashover.fit(sys.argv[1], out="a", **{options})
except KeyboardInterrupt:
    print("interrupted", handlers() == before)
"""


def start(command):
    """Returns once the run has taken a step."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(command, **pipes, text=True, start_new_session=True)
    assert any("step 2" in line for line in process.stderr)
    return process


def host(flowers):
    return start([sys.executable, "-c", HOST.format(options=ENDLESS), flowers])


def assert_resumes(flowers):
    steps = len(Path("a/metrics.csv").read_text().splitlines()) + 2
    resumed = []
    flashover.fit(flowers, out="a", resume="auto", max_steps=steps, on_metrics=resumed.append)
    assert resumed[0]["step"] > 1
    assert tensors("a") == tensors(flashover.fit(flowers, **ENDLESS, max_steps=steps).path)


# A terminal and Jupyter signal the whole group, and `kill` one process.
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_ctrl_c_saves_raises_and_leaves_the_handlers(flowers, send):
    process = host(flowers)
    send(process.pid, signal.SIGINT)
    assert process.communicate()[0] == "interrupted True\n"
    assert_resumes(flowers)


def test_a_run_saves_and_ends_when_its_interpreter_is_killed(flowers):
    process = host(flowers)
    process.kill()
    process.communicate()
    with open("a/.lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert_resumes(flowers)


@pytest.mark.parametrize(
    ("number", "message"), [(signal.SIGKILL, "was killed"), (signal.SIGTERM, "by signal 15")]
)
def test_a_signal_to_the_run_alone_is_an_exception(flowers, number, message):
    def send(row):
        children = Path(f"/proc/self/task/{os.getpid()}/children").read_text()
        os.kill(int(children), number)

    with pytest.raises(flashover.Error, match=message):
        flashover.fit(flowers, **ENDLESS, on_metrics=send)


def test_the_command_saves_at_ctrl_c(flowers):
    flags = [*FLAGS, "--epochs=100000", "--schedule=constant", "-p1", "--out=a"]
    process = start([sys.executable, "-m", "flashover", "fit", flowers, *flags])
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert_resumes(flowers)
