"""Finding, reading and fixing jobs on a real cluster, through the commands and the clients."""

import asyncio
import json
import os
import pty

import pytest
from celery import chain, chord

import allotment
from allotment.model.errors import InvalidInput
from tests.support.apps.secrets import PICKLE, Tripwire, with_secrets
from tests.support.harness import Cluster, wait_until

NOWHERE = {"gpu": 9}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("on-call"), kill_grace=1) as cluster:
        flags = "--group", "heavy", "--allow-commands"
        node = cluster.node("n1", "cpu=4,memory=8GiB", *flags, app="tests.support.apps.secrets", wait=False)
        cluster.dispatcher()
        node.wait_for_log(" joined")
        yield cluster


def ended(*jobs):
    wait_until(lambda: all(job.state.final for job in jobs))
    return jobs


def ids(found):
    return {job.id for job in found}


def test_failures_are_grouped_by_task_reason_type_and_place(live):
    client = live.client
    keys = ended(*[client.submit("fail", [f"key {n}"], tenant="night") for n in range(3)])
    ended(client.submit("fail_until_open", ["never"], tenant="night"), client.submit(command=["false"], tenant="night"))
    ended(client.submit("fail", tenant="day"), client.submit("flaky", [1], tenant="night"))

    first, *others = client.failures(tenant="night", since="12h")

    assert (first.task, first.reason, first.exception, first.count) == ("fail", "error", "KeyError", 3)
    assert "main.py:" in first.place
    assert first.place.endswith(" in fail")
    assert first.example in ids(keys)
    assert first.first_at <= first.last_at
    assert {(each.task, each.exception) for each in others} == {("fail_until_open", "RuntimeError"), (None, None)}
    assert client.failures(until="12h") == []
    assert "3      fail" in live.allot("failures", "--since", "12h", "--tenant", "night").stdout


def test_a_misspelt_reason_is_not_taken_for_all_being_well(live):
    assert "out_of_memory" in live.allot("failures", "--reason", "out_of_memmory").stderr


def test_show_masks_secrets_before_and_after_the_message_is_deleted(live, sender):
    app = with_secrets(sender(live))
    options = {"api_token": "t0k3n", "db": {"url": "postgres://me:s3cr3t@db/x"}, "region": "eu-west"}
    good = live.client.job(app.tasks["login"].delay("bob", "hunter2", **options).id)
    bad = live.client.submit("login", ["eve", "hunter2"], options | {"fail": True})
    waiting = live.client.submit("login", ["amy", "hunter2"], options, needs=NOWHERE)
    command = live.client.submit(command=["true", "--password", "hunter2", "eu-west"])
    ended(good, bad, command)
    wait_until(lambda: good.details().used)

    for job in (good, bad, waiting, command):
        shown = job.details().model_dump_json()
        assert "eu-west" in shown
        assert not any(secret in shown for secret in ("hunter2", "t0k3n", "s3cr3t"))
    assert good.details().args == "('bob', '********')"
    assert good.details().result == {"user": "bob", "session": {"token": "********"}}
    assert [attempt.outcome for attempt in good.details().attempts] == ["succeeded"]
    assert waiting.details().waiting.reason == "infeasible"
    assert ids(live.client.jobs(grep="EU-west")) == ids([good, bad, waiting, command])
    assert ids(live.client.jobs(grep="no entry")) == {bad.id}
    assert live.client.jobs(grep="hunter2") == []
    text = live.allot("show", bad.id[:8]).stdout
    assert "('eve', '********')" in text
    assert "PermissionError: no entry for eve" in text


def test_the_secrets_of_urls_in_an_error_are_masked(live):
    (job,) = ended(live.client.submit("fail", ["no answer from db://me:s3cr3t@db, or /v1?api_key=s3cr3t&page=2"]))

    assert "s3cr3t" not in job.details().model_dump_json()
    assert job.info().message == "KeyError('no answer from db://me:********@db, or /v1?api_key=********&page=2')"
    assert live.client.jobs(grep="s3cr3t") == []


def test_arguments_are_never_unpickled_to_be_shown(live, sender, tmp_path):
    wire = Tripwire(tmp_path / "tripped")
    sent = sender(live, PICKLE).tasks["echo"].apply_async([wire], serializer="pickle", countdown=3600)

    assert "Tripwire object" in live.client.job(sent.id).details().args
    assert ids(live.client.jobs(grep="tripwire")) == {sent.id}
    assert not wire.path.exists()


def test_any_job_of_a_canvas_finds_all_of_it(live, sender):
    tasks = sender(live).tasks
    result = chain(tasks["add"].s(1, 1), chord([tasks["add"].s(n) for n in range(2)], tasks["total"].s()))()
    assert result.get(60) == 5
    wait_until(lambda: len(live.client.jobs("succeeded", root=result.id)) == 4)

    last = live.client.job(result.id).details()
    found = {job.task_id for job in live.client.jobs(root=last.root_id)}
    assert len(found) == 4
    assert {last.task_id, last.parent_id, last.root_id} <= found


def test_a_root_is_given_as_any_id_is_by_its_start_or_its_name(live):
    step = {"task": "add", "args": [1, 2]}
    run = live.client.submit_workflow("rooted", [{"name": "a", **step}])
    rollout = live.client.submit_rollout("rolled", [step], targets=["x", "y"])
    run.result(60), rollout.result(60)
    member = run.jobs()["a"].id

    def listed(root):
        return {job["id"] for job in json.loads(live.allot("jobs", "--root", root, "--json").stdout)}

    assert listed(member[:8]) == listed("rooted") == {run.id, member}
    assert len(listed(rollout.id[:8])) == 2


def test_a_bulk_retry_takes_only_what_matches_and_only_when_told_to(live):
    client = live.client
    mine = ended(*[client.submit("fail_until_open", ["bulk"], tenant="bulk") for _ in range(3)])
    (other,) = ended(client.submit("fail", ["card"], tenant="bulk"))
    live.open_gate("bulk")
    flags = "retry", "--tenant", "bulk", "--task", "fail_*"

    refused = live.allot(*flags, input="y\n")
    assert refused.returncode == 2
    assert "--yes" in refused.stderr
    assert json.loads(live.allot(*flags, "--dry-run", "--json").stdout)["by_task"] == {"fail_until_open": 3}
    assert len(client.jobs("failed", tenant="bulk")) == 4

    assert "3 jobs retried" in live.allot(*flags, "--yes").stdout
    assert [job.result(60) for job in mine] == ["through"] * 3
    assert other.info().attempt == 1


def test_a_workflow_and_its_failed_member_are_retried_once(live):
    run = live.client.submit_workflow("both", [{"name": "a", "task": "fail_until_open", "args": ["both"]}])
    ended(run)
    live.wait_until_idle()
    live.open_gate("both")

    result = live.client.retry_jobs(root=run.id)

    assert (len(result.changed), result.skipped) == (2, {})
    wait_until(lambda: run.state == "succeeded")


@pytest.mark.full
@pytest.mark.parametrize(("answer", "code", "state"), [(b"n\n", 1, "waiting"), (b"y\n", 0, "cancelled")])
def test_on_a_terminal_it_shows_the_counts_and_asks(live, answer, code, state):
    job = live.client.submit("echo", needs=NOWHERE, tenant=f"asked-{code}")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    done = live.allot("cancel", "--tenant", f"asked-{code}", stdin=terminal)
    os.close(keyboard)
    os.close(terminal)

    assert "echo  1" in done.stdout
    assert "Cancel 1 job?" in done.stderr
    assert (done.returncode, job.state) == (code, state)


@pytest.mark.parametrize("how", ["cancel", "revoke"])
def test_a_cancelled_job_can_be_retried_with_its_chain(live, sender, how):
    tasks = sender(live).tasks
    result = chain(tasks["hold"].s(how), tasks["add"].s(40))()
    live.wait_for_journal("start", how)
    job = live.client.job(result.parent.id)
    job.cancel() if how == "cancel" else result.parent.revoke(terminate=True)
    wait_until(lambda: job.state == "cancelled" and result.parent.state == "REVOKED")
    live.wait_until_idle()
    live.open_gate(how)

    job.retry()

    assert job.result(60) == 2
    wait_until(lambda: tasks["add"].AsyncResult(result.id).state == "SUCCESS")


def test_an_edit_lets_a_job_run_that_could_not(live):
    job = live.client.submit("context", needs={"cpu": 64}, groups=["absent"], tenant="edited")
    (listed,) = live.client.job_page(tenant="edited", group="absent", reason="infeasible").jobs
    assert "never run" in listed.waiting.message

    live.allot("edit", job.id, "--priority", 10, "--needs", "cpu=1", "--group", "heavy", check=True)

    seen = job.result(60)
    assert (seen["priority"], seen["needs"]) == (10, {"cpu": 1, "memory": 1024**3})
    assert ids(live.client.jobs(tenant="edited", group="heavy", node="n1")) == {job.id}
    assert [step.message for step in job.history() if step.event == "edited"] == ["cpu 1, priority 10, groups heavy"]
    with pytest.raises(InvalidInput, match="only a waiting job"):
        job.edit(priority=1)


def test_the_async_client_has_the_same_calls(live):
    async def use():
        async with allotment.AsyncClient(live.url) as client:
            jobs = await client.map("echo", range(3), needs=NOWHERE, tenant="async")
            await jobs[0].edit(priority=3)
            assert (await jobs[0].details()).priority == 3
            assert len((await client.edit_jobs(priority=5, tenant="async")).changed) == 3
            page = await client.job_page(limit=2, tenant="async")
            rest = await client.job_page(cursor=page.cursor, tenant="async")
            assert [(job.id, job.priority) for job in page.jobs + rest.jobs] == [(job.id, 5) for job in jobs]
            assert (await client.cancel_jobs(tenant="async")).matched == 3
            assert (await client.retry_jobs(tenant="async")).matched == 0
            assert len((await client.retry_jobs("cancelled", tenant="async", needs={"gpu": 0})).changed) == 3
            assert [await job.result(60) for job in jobs] == [0, 1, 2]
            assert await client.failures(tenant="async") == []

    asyncio.run(use())


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        (lambda client: client.jobs(since="yesterday"), "since: expected an age"),
        (lambda client: client.jobs(since="1h", until="2h"), "later than until"),
        (lambda client: client.jobs(tennant="x"), "did you mean 'tenant'"),
        (lambda client: client.cancel_jobs(tenant=""), "tenant: '' must be"),
        (lambda client: client.job_page(cursor="x"), "not one that a page gave"),
        (lambda client: client.retry_jobs("succeeded"), "succeeded job cannot be retried"),
        (lambda client: client.edit_jobs(task="echo"), "nothing to change"),
    ],
)
def test_a_wrong_filter_is_refused(live, call, fault):
    with pytest.raises(InvalidInput, match=fault):
        call(live.client)
