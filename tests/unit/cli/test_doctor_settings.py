"""Which of an app's settings `allot doctor` remarks on."""

import pytest
from celery import Celery

from allotment.cli.doctor.celery_settings import check_settings


def messages(**conf):
    with Celery(set_as_current=False, broker="memory://") as app:
        app.conf.update(conf)
        return [finding.message for finding in check_settings(app)]


@pytest.mark.parametrize(
    "conf",
    [
        {"worker_proc_alive_timeout": 120},
        {"allotment_node_lease": "30s", "allotment_leader_lease": "10s"},
        {"allotment_console_port": 9000, "allotment_console_path_prefix": "/allotment"},
    ],
)
def test_a_setting_that_is_honoured_is_not_called_ignored(conf):
    assert messages(**conf) == []


def test_a_misspelt_setting_of_the_console_is_named_with_the_right_one():
    (message,) = messages(allotment_console_prot=9000)
    assert "allotment_console_prot is no setting" in message and "allotment_console_port" in message
