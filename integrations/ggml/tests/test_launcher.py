"""`softlane llama`, around programs that have nothing to do with llama.cpp."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from llama_support import LAUNCHER, PLUGIN, run


def test_the_path():
    assert Path(run([*LAUNCHER, "--path"]).stdout.strip()).samefile(PLUGIN)


def test_arguments_and_status_pass_through_and_it_says_that_nothing_ran():
    script = 'printf "%s|" "$@"; exit 7'
    done = run([*LAUNCHER, "--", "sh", "-c", script, "sh", "--", "-h", "a b"], status=7)
    assert done.stdout == "--|-h|a b|"
    assert done.stderr.count("the plug-in did not run") == 1


def test_other_preloads_stay():
    done = run([*LAUNCHER, "printenv", "LD_PRELOAD"], {"LD_PRELOAD": "libm.so.6"})
    assert done.stdout.split()[1:] == ["libm.so.6"]


def test_a_package_in_a_folder_with_a_space(tmp_path):
    folder = tmp_path / "my packages"
    shutil.copytree(PLUGIN.parent, folder / "softlane", ignore_dangling_symlinks=True)
    done = run([*LAUNCHER, "--", "cat", "/proc/self/maps"], {"PYTHONPATH": str(folder)})
    assert f"{folder}/softlane/{PLUGIN.name}" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "words"), [([], "give --path"), (["--", "llama-nothing"], "no such program")]
)
def test_bad_commands(arguments, words):
    assert words in run([*LAUNCHER, *arguments], status=1).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_signals_reach_the_program(number):
    script = "import time; print(flush=True); time.sleep(60)"
    command = [*LAUNCHER, "--", sys.executable, "-c", script]
    # A shell's background job ignores SIGINT, and so would the program.
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as launcher:
        launcher.stdout.readline()
        launcher.send_signal(number)
        assert launcher.wait(30) == 128 + number
