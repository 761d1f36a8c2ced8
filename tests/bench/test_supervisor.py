"""What a supervisor makes of a worker that fails."""

from contextlib import closing

import stand_in_worker

from convbench import Problem
from convbench.bench.job import Entrant, Job, Label, Options
from convbench.bench.workers.supervisor import Supervisor
from convbench.device import H100
from convbench.plan.launch import Plan

LAYER = Problem(in_channels=8, out_channels=8, size=[8], kernel=1)


def test_candidates_that_die_hang_or_are_wrong_become_rows_and_the_others_are_ranked():
    configs = ["die", "good", "hang", "wrong", "fail", "better"]
    entrants = tuple(Entrant(Label("direct", config), Plan(()), 10.0 - i) for i, config in enumerate(configs))
    with closing(Supervisor(0, H100, "stand_in_worker")) as supervisor:
        rows = {row.config: row for row in supervisor.measure(Job(LAYER, Options(), entrants, {}))}
    assert [(rows[config].status, rows[config].rank) for config in configs] == [
        ("crashed", None),
        ("ok", 2),
        ("hung", None),
        ("wrong", None),
        ("crashed", None),
        ("ok", 1),
    ]
    assert "ILLEGAL_ADDRESS" in rows["fail"].note


def test_a_loss_with_no_suspect_is_blamed_on_the_plugins_first():
    labels = Label("direct", "good"), Label("plugin:own", "own")
    plans = Plan(()), Plan((), workspace_bytes=stand_in_worker.FATAL_WORKSPACE_BYTES)
    job = Job(LAYER, Options(), tuple(map(Entrant, labels, plans, (10.0, 20.0))), {})
    with closing(Supervisor(0, H100, "stand_in_worker")) as supervisor:
        statuses = {row.algorithm: row.status for row in supervisor.measure(job)}
    assert statuses == {"direct": "ok", "plugin:own": "crashed", "cudnn": "ok"}
