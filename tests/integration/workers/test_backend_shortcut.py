"""When a commit may write to the result backend, and that it writes what Celery would."""

from datetime import UTC, datetime

import pytest
from celery import Celery
from celery.app.task import Context
from celery.backends.base import DisabledBackend
from celery.backends.redis import RedisBackend

from allotment.broker_config.settings import Settings
from allotment.celery_glue.internals import backends
from allotment.model.payload import Blob
from allotment.store.connection import Store
from allotment.workers.executor.backend_shortcut import BackendShortcut, shares_redis
from tests.support.harness import PATIENCE

# Nothing connects to it.
TCP = "redis://ann:secret@state.invalid:7000/2"


def shared(state, backend):
    return shares_redis(Celery(backend=backend, set_as_current=False).backend, Store.open(Settings(url=state)))


@pytest.mark.parametrize(("state", "backend"), [(TCP, TCP), (TCP, TCP[:-1] + "3"), ("redis://state.invalid",) * 2])
def test_a_backend_on_the_same_server_is_shared(state, backend):
    assert shared(state, backend)


@pytest.mark.parametrize(
    "backend",
    [TCP.replace(*change) for change in [("state", "other"), ("7000", "7001"), ("ann", "bob")]]
    + ["redis+socket:///nowhere/redis.sock", "cache+memory://", None],
)
def test_any_other_backend_is_left_to_celery(backend):
    assert not shared(TCP, backend)


def test_a_backend_that_the_app_has_wrapped_is_left_to_celery(monkeypatch):
    def wrapper(*arguments, **options):
        return None

    wrapper.original = RedisBackend.store_result
    monkeypatch.setattr(RedisBackend, "store_result", wrapper)
    assert not shared(TCP, TCP)


@pytest.mark.parametrize(
    ("head", "fields", "taken"),
    [
        ({"children": []}, {"group": "g", "callbacks": [{}], "a_header_of_the_apps": 1}, True),
        ({"unadopted": [{}]}, {}, False),
        ({"added_next_year": 1}, {}, False),
        ({}, {"chord": {"task": "body"}}, False),
    ],
)
def test_the_shortcut_is_taken_only_for_what_it_names(head, fields, taken):
    shortcut = BackendShortcut(Celery(backend=TCP, set_as_current=False).backend, Store.open(Settings(url=TCP)))
    assert (shortcut.offer("id", 1, Blob(head), Context(fields), stored=True) is not None) == taken


def test_each_field_of_celerys_request_has_been_judged_for_the_shortcut():
    """A new one is safe as it is, but a job that sets it takes the slow path."""
    assert backends._OTHER_FIELDS == ["chord"]


def test_the_commit_stores_the_entry_that_celery_would_with_its_expiry(running, sender):
    app = sender(running)
    backend = app.backend
    backend.client.config_resetstat()
    result = app.tasks["echo"].delay({"a": [1]})
    assert result.get(PATIENCE) == {"a": [1]}
    assert "cmdstat_setex" not in backend.client.info("commandstats")

    backend.store_result("by-celery", {"a": [1]}, "SUCCESS", request=Context())
    ours, celerys = (backend.decode(backend.get(backend.get_key_for_task(name))) for name in (result.id, "by-celery"))
    assert ours | {"date_done": celerys["date_done"], "task_id": "by-celery"} == celerys
    assert 0 < backend.client.ttl(backend.get_key_for_task(result.id)) <= backend.expires


@pytest.mark.parametrize("conf", [{}, {"timezone": "Asia/Kolkata"}, {"result_extended": True}])
@pytest.mark.parametrize("fields", [{}, {"group": "g", "parent_id": "p", "args": [1]}])
def test_an_entry_has_the_fields_that_celery_would_give_it_in_the_same_order(conf, fields):
    app, context = Celery(backend=TCP, set_as_current=False), Context(fields)
    app.conf.update(conf)
    context.children.append(app.AsyncResult("child", backend=DisabledBackend(app)))
    ours = app.backend.decode(backends.redis_entry(app.backend, "id", 7, context).value)
    celerys = app.backend.decode(app.backend.encode(app.backend._get_result_meta(7, "SUCCESS", None, context)))
    assert ours["date_done"][-6:] == celerys["date_done"][-6:]
    assert [*(ours | {"date_done": celerys["date_done"]}).items()] == [*celerys.items(), ("task_id", "id")]


def test_an_entry_is_dated_by_an_apps_own_clock():
    app = Celery(backend=TCP, set_as_current=False)
    app.now = lambda: datetime(2001, 2, 3, tzinfo=UTC)
    entry = app.backend.decode(backends.redis_entry(app.backend, "id", 7, Context()).value)
    assert entry["date_done"] == "2001-02-03T00:00:00+00:00"


@pytest.mark.parametrize(
    ("query", "conf"),
    [("?max_connections=1", {}), ("", {"redis_max_connections": 1}), ("", {"result_backend_thread_safe": True})],
)
def test_no_connection_is_kept_from_a_pool_that_may_run_out(running, query, conf):
    app = Celery(backend=running.url + query, set_as_current=False)
    app.conf.update(conf)
    # All threads share a backend that is thread-safe, and redis-py limits its pool by default.
    app.backend.client.connection_pool.max_connections = 1
    with backends.storing_at_once(app.backend):
        app.backend.mark_as_done(task_id := f"limited-{query}{conf}", 7, Context())
    assert app.backend.client.exists(app.backend.get_key_for_task(task_id))


@pytest.mark.parametrize(("earlier", "expected"), [(None, "new"), ("STARTED", "new"), ("SUCCESS", "earlier")])
def test_a_success_that_is_settled_apart_is_stored_and_announced_as_celery_would(running, earlier, expected):
    backend, task_id = Celery(backend=running.url, set_as_current=False).backend, f"apart-{earlier}"
    if earlier:
        backend.store_result(task_id, "earlier", earlier)
    with backend.client.pubsub() as listener:
        listener.subscribe(key := backend.get_key_for_task(task_id))
        assert listener.get_message(timeout=PATIENCE)["type"] == "subscribe"
        with backends.storing_at_once(backend):
            backend.mark_as_done(task_id, "new", Context())
        if expected == "new":
            assert listener.get_message(timeout=PATIENCE)["data"] == backend.get(key)
    assert backend.get_task_meta(task_id, cache=False)["result"] == expected
    assert 0 < backend.client.ttl(key) <= backend.expires


@pytest.mark.parametrize(("earlier", "expected"), [("SUCCESS", "earlier"), ("STARTED", "new")])
def test_an_earlier_entry_is_replaced_only_if_celery_would_replace_it(running, sender, earlier, expected):
    app = sender(running)
    app.backend.store_result(earlier, "earlier", earlier)
    app.tasks["echo"].apply_async(["new"], task_id=earlier)
    running.client.job(earlier).result(PATIENCE)
    running.wait_until_idle()
    assert app.backend.get_task_meta(earlier, cache=False)["result"] == expected
