"""`regogate completion` prints scripts that shells can use."""

import subprocess

import pytest

COMPLETE = """
source <("$0" completion bash)
COMP_WORDS=(regogate "$@")
COMP_CWORD=$#
_regogate regogate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("rep", "replay"),
        ("run --config-f", "--config-file"),
        ("completion z", "zsh"),
    ],
)
def test_bash_completes_commands_flags_and_values(regogate, typed, offered):
    done = subprocess.run(["bash", "-c", COMPLETE, regogate, *typed.split()], capture_output=True, check=True)
    assert done.stdout.decode().split() == [offered]


@pytest.mark.parametrize("shell", ["zsh", "fish", "powershell", "elvish"])
def test_other_shells_get_a_script_with_the_flags(regogate, shell):
    done = subprocess.run([regogate, "completion", shell], capture_output=True, check=True)
    assert b"config-file" in done.stdout
