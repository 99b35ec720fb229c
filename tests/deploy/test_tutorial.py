"""The tutorial's commands print what its page shows."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import ALLOT, PATIENCE, ROOT, wait_until

# Times, sizes and random ids differ from run to run, and so does where a long line is cut.
VARYING = re.compile(r"\b[0-9a-f]{8}\b|[\d.]+ (s|B|[KMGT]iB)\b|\d{4}-\S+ \S+|cpu [\d.]+(?=, memory \S+ MiB)")
CUT = re.compile(r"(.{120}).*\.\.\.$")


def settled(output):
    return [CUT.sub(r"\1", VARYING.sub("#", " ".join(line.split()))) for line in output.splitlines()]


@pytest.mark.full
def test_the_tutorial_shows_what_its_commands_print(cluster):
    page = (ROOT / "docs/tutorial.md").read_text().replace("redis://127.0.0.1:6390/0", cluster.url)
    steps = page[page.index("## 2.") : page.index("## 6.")]
    path = {"PATH": f"{Path(ALLOT).parent}{os.pathsep}{os.environ['PATH']}"}

    def run(command):
        options = {"env": cluster.env | path, "cwd": cluster.folder, "timeout": PATIENCE}
        return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True, **options).stdout

    def check(command, shown):
        def prints_it():
            print(printed := run(command))
            return settled(printed) == settled(shown)

        wait_until(prints_it, f"`{command}` to print\n{shown}")

    blocks = re.findall(r"^```(\w+)[^\n]*\n(.*?)^```", steps, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in blocks} == {"python", "sh", "console"}
    for language, code in blocks:
        if language == "python":
            (cluster.folder / "media.py").write_text(code)
        elif language == "console":
            for example in re.split(r"^\$ ", code, flags=re.MULTILINE)[1:]:
                check(*example.split("\n", 1))
        elif servers := re.findall(r"^(.*) &$", code, re.MULTILINE):
            for command in servers:
                cluster.start("server", ["sh", "-c", f'cd "$TEST_FOLDER" && exec {command}'], path)
        else:
            run(code)
