"""What is made from the table of commands: the reference, the manual page and the completions."""

import subprocess

import pytest
from harness import PATIENCE_S, REPOSITORY, stallwatch


def test_committed_reference_is_current():
    page = (REPOSITORY / "docs/commands.md").read_text()
    assert page == stallwatch("manual", "--markdown").stdout, (
        "run: build/stallwatch manual --markdown >docs/commands.md"
    )


def test_manual_page_renders_without_warnings():
    command = ["groff", "-man", "-Tascii", "-ww", "-P-cbou"]
    page = subprocess.run(command, input=stallwatch("manual").stdout, capture_output=True, text=True, check=True)
    assert page.stderr == ""
    assert "--stuck-after SECONDS" in page.stdout and "STALLWATCH_STUCK_AFTER" in page.stdout


LINES = {
    "stallwatch rep": "report",
    "stallwatch run --stuck-a": "--stuck-after",
    "stallwatch run --gpu al": "always",
    "stallwatch explain slow-b": "slow-backward",
    "stallwatch run -- sha224s": "sha224sum",
}


@pytest.mark.parametrize("line", LINES)
def test_bash_completes(line):
    words = line.split()
    ask = f'COMP_WORDS=({line}) COMP_CWORD={len(words) - 1}; _stallwatch; printf "%s\\n" "${{COMPREPLY[@]}}"'
    replies = subprocess.check_output(["bash", "-c", stallwatch("completion", "bash").stdout + ask], text=True)
    assert set(replies.split()) == {LINES[line]}


# Completion runs only in the line editor, so a second zsh types into one on a terminal.
TYPIST = r"""
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'fpath=($PWD $fpath); autoload compinit; compinit -uD; stallwatch() { print -r "got=$*=end" }'
zpty -w shell "$1"$'\t'
zpty -r shell seen '*got=[a-z]*=end*'
print -r -- $seen
"""


@pytest.mark.parametrize("line", LINES)
def test_zsh_completes(tmp_path, line):
    (tmp_path / "_stallwatch").write_text(stallwatch("completion", "zsh").stdout)
    seen = subprocess.check_output(["zsh", "-fc", TYPIST, "zsh", line], cwd=tmp_path, text=True, timeout=PATIENCE_S)
    assert "got=" + " ".join([*line.split()[1:-1], LINES[line]]) in seen


def test_unknown_shell_is_named():
    refusal = stallwatch("completion", "fish", check=False)
    assert refusal.returncode == 2 and "`fish`" in refusal.stderr
