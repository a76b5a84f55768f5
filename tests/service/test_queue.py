"""Whose task runs next."""

from collections import deque
from queue import SimpleQueue

from hypothesis import given
from hypothesis import strategies as st

from tests.servers import probe, started, until
from unbraid_service.cluster.queue import WORKER_BASE, Batch, FairQueue, Slot

GB = 10**9


def setting(slots, *batches):
    queue = FairQueue()
    for index, (user, count, memory) in enumerate(batches):
        queue.batches.append(
            Batch(str(index), user, memory, deque(range(count)), bytes, SimpleQueue())
        )
    return queue, [Slot(str(i), "", 10 * GB, "pool", 10 * GB, ready=True) for i in range(slots)]


def test_many_jobs_buy_no_more_than_one():
    queue, slots = setting(1, *[("a", 100, 0)] * 9, ("b", 100, 0))
    order = []
    for _ in range(20):
        batch, _, slot = queue.take(slots)
        slot.batch = None
        order.append(batch)
    assert [batch.user for batch in order] == ["a", "b"] * 10
    assert len({batch.work for batch in order}) == 10


def test_a_large_task_waits_for_room_and_is_not_overtaken():
    queue, slots = setting(3, ("a", 100, 4 * GB), ("b", 1, 8 * GB))
    assert queue.take(slots)[0].user == "a"
    assert queue.take(slots) is None
    slots[0].batch = None
    assert queue.take(slots)[0].user == "b"


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 5), st.integers(0, 9)), min_size=1),
    st.integers(1, 4),
    st.randoms(use_true_random=False),
)
def test_every_task_runs_once_within_the_memory(batches, count, random):
    queue, slots = setting(count, *[(user, n, gb * GB) for user, n, gb in batches])
    ran = []
    while True:
        while taken := queue.take(slots):
            ran.append((taken[0].work, taken[1]))
        if not (busy := [slot for slot in slots if slot.batch]):
            break
        assert sum(slot.batch.memory for slot in busy) <= 10 * GB
        random.choice(busy).batch = None
    assert len(ran) == len(set(ran)) == sum(n for _, n, _ in batches)
    assert slots[0].capacity == 10 * GB - WORKER_BASE


def test_a_small_job_gets_the_next_slot_despite_a_backlog(server, lab, tmp_path):
    server.ready()
    trace, gate = tmp_path / "trace", tmp_path / "open"
    backlog = probe(lab, tasks=1000, seconds=0.2, trace=trace, gate=gate)
    until(lambda: len(started(trace)) == 2)
    small = probe(server.add_user(), trace=trace)
    until(lambda: small.refresh().progress)
    gate.touch()
    small.wait()
    backlog.cancel()
    assert 0 in [index for index, _, _ in started(trace)[2:4]]
