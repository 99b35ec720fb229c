"""Run an Ansible playbook through ansible-runner, as a job that is sized by its forks."""

import os
import sys
import tempfile
from pathlib import Path

import ansible_runner
from celery import Celery

import allotment

HERE = Path(__file__).resolve().parent
# What AWX allows for a fork.
CPU_FOR_A_FORK, MIB_FOR_A_FORK = 0.25, 100

app = Celery("playbooks", broker=os.environ.get("ALLOTMENT_URL"))
allotment.install(app)


def needs_of(hosts: int, forks: int) -> dict[str, object]:
    """Ansible starts no more workers than there are hosts, and has one process more that directs them."""
    processes = min(hosts, forks) + 1
    return {"cpu": processes * CPU_FOR_A_FORK, "memory": f"{processes * MIB_FOR_A_FORK}MiB"}


@app.task(name="run_playbook")
def run_playbook(playbook: str, hosts: list[str], forks: int, variables: dict[str, str]) -> dict[str, dict[str, int]]:
    """Every host stands for this machine. Returns Ansible's recap."""
    local = {"ansible_connection": "local", "ansible_python_interpreter": sys.executable}
    with tempfile.TemporaryDirectory() as scratch:
        run = ansible_runner.run(
            private_data_dir=scratch,
            project_dir=str(HERE),
            playbook=playbook,
            inventory={"all": {"hosts": dict.fromkeys(hosts), "vars": local}},
            extravars=variables,
            forks=forks,
            # So that ansible-playbook is found beside this Python, even if its environment is not activated.
            envvars={"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])},
            quiet=True,
        )
        if run.status != "successful":
            with run.stdout as output:
                raise RuntimeError(f"the playbook ended as {run.status}: {output.read()[-800:]}")
        return {kind: run.stats[kind] for kind in ("ok", "changed")}


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "out").resolve()
    hosts, forks = ["web1", "web2", "web3"], 2
    arguments = ["site.yaml", hosts, forks, {"folder": str(folder)}]
    job = allotment.Client().submit("run_playbook", arguments, needs=needs_of(len(hosts), forks))
    recap = job.result()
    print(f"ran on {job.node} with {job.info().needs}: {recap}")
