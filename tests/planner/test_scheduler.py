import random

import pytest

from tests.planner.simulation import Trouble, World
from tilestream.planner import protocol as p
from tilestream.planner.job_state import MAX_FAILURES
from tilestream.planner.scheduler import Scheduler


def random_job(world):
    rng = world.random
    outlets = [p.OutletRules(ordered=rng.random() < 0.4) for _ in range(rng.randint(0, 3))]
    fused = not outlets or rng.random() < 0.4
    if not fused and rng.random() < 0.5:
        outlets.append(p.OutletRules(reduces=True))
    prepared = bool(outlets) and rng.random() < 0.3
    rules = p.JobRules(
        rng.choice([1, 10, 25, 100]), tuple(outlets), fused, rng.random() < 0.3, prepared
    )
    sizes = [
        tuple(rng.randint(1, 10) for _ in range(rng.randint(1, 4))) if outlets else (0,)
        for _ in range(rng.randint(0, 12))
    ]
    takers = [rng.randint(1, 3) for _ in outlets]
    return world.submit(rules, sizes, takers, growth=rng.randint(1, 3) if prepared else 1)


def check(world, number):
    job, state = world.jobs[number], world.scheduler.jobs[number]
    assert state.complete, "it hangs"
    assert job.committed == set(range(len(job.sizes)))
    assert job.ended == set(job.taken)
    for index, rules in enumerate(job.rules.outlets):
        shares = [keys for (outlet, _), keys in job.taken.items() if outlet == index]
        if not rules.reduces:
            assert sorted(key for keys in shares for key in keys) == job.keys
        if rules.ordered and len(shares) == 1:
            assert shares[0] == job.keys
    if job.rules.fused or any(rules.reduces for rules in job.rules.outlets):
        assert [key for partial in job.merged for key in partial] == job.keys
        assert set(job.reduced.values()) <= {1}
    largest = max((max(sizes) for sizes in job.sizes), default=0) * job.growth
    assert state.ledger.peak <= max(job.rules.budget, largest)
    assert state.ledger.used == 0


@pytest.mark.parametrize("batch", range(4))
def test_thousands_of_schedules_keep_every_guarantee(batch):
    failed = jobs = 0
    for seed in range(1000 * batch, 1000 * batch + 1000):
        rng = random.Random(seed)
        world = World(seed, rng.randint(1, 5), Trouble(rng.choice([0, 0.02, 0.1]), left=20))
        for _ in range(rng.randint(1, 3)):
            random_job(world)
        world.run()
        for number, job in world.jobs.items():
            jobs += 1
            failed += job.failed
            if not job.failed:
                try:
                    check(world, number)
                except AssertionError as error:
                    raise AssertionError(f"seed {seed}, job {number}") from error
        assert not world.scheduler.readers.steps
    assert failed < jobs / 20  # those in which one partition was struck again and again


def test_a_thousand_readers_all_get_work():
    world = World(0, 1000, Trouble(0.01, left=100))
    world.submit(p.JobRules(10**6, fused=True), [(0,)] * 5000, [])
    world.run()
    check(world, 0)
    assert len(world.steps_by_reader) > 950


def started(rules, sizes, readers):
    scheduler = Scheduler()
    for reader in range(readers):
        scheduler.handle(p.ReaderJoined(reader))
    scheduler.handle(p.JobOpened(0, rules))
    return scheduler, scheduler.handle(p.PartitionsAdded(0, sizes))


def reads(commands):
    return [command for command in commands if isinstance(command, p.Read)]


def finish_reads_of(scheduler, commands, readers, partial_bytes):
    todo, done = reads(commands), []
    for read in todo:
        if read.reader in readers:
            done.append(read.key[0])
            todo += reads(scheduler.handle(p.StepDone(read.step, None, 0, "state", partial_bytes)))
    return done


def test_a_slow_reader_takes_fewer_partitions():
    scheduler, commands = started(p.JobRules(1000, fused=True), [(0,)] * 20, readers=2)
    assert len(finish_reads_of(scheduler, commands, {1}, partial_bytes=1)) == 18


def test_states_that_wait_for_an_earlier_one_are_bounded():
    scheduler, commands = started(p.JobRules(1000, fused=True), [(0,)] * 100, readers=2)
    assert len(finish_reads_of(scheduler, commands, {1}, partial_bytes=250)) == 5


def test_a_partition_is_committed_only_when_every_outlet_has_used_it():
    scheduler, [read] = started(p.JobRules(10, (p.OutletRules(),) * 2), [(5,)], readers=1)
    scheduler.handle(p.StepDone(read.step, "tiles", 5))
    for event in (p.Pulled(0, 0, "a"), p.Pulled(0, 0, "a"), p.Pulled(0, 1, "b")):
        assert p.Commit(0, 0) not in scheduler.handle(event)
    assert p.Commit(0, 0) in scheduler.handle(p.Pulled(0, 1, "b"))


def test_outlets_share_one_credit_which_returns_with_the_last_handover():
    scheduler, [read] = started(p.JobRules(5, (p.OutletRules(),) * 2), [(5, 5)], readers=1)
    assert not scheduler.handle(p.StepDone(read.step, "tiles", 5))
    assert not reads(scheduler.handle(p.Pulled(0, 0, "a")))
    assert [r.key for r in reads(scheduler.handle(p.Pulled(0, 1, "b")))] == [(0, 1)]


def test_an_ordered_outlet_keeps_credit_for_its_first_open_partition():
    rules = p.JobRules(30, (p.OutletRules(ordered=True),))
    _, commands = started(rules, [(10,)] * 6, readers=6)
    assert [read.key for read in commands] == [(0, 0), (1, 0)]


def test_a_job_without_credit_does_not_hold_its_reader():
    scheduler, [read] = started(p.JobRules(5, (p.OutletRules(),)), [(5, 5)], readers=1)
    scheduler.handle(p.StepDone(read.step, "tiles", 5))
    scheduler.handle(p.JobOpened(1, p.JobRules(5, fused=True)))
    assert [(r.job, r.reader) for r in scheduler.handle(p.PartitionsAdded(1, [(0,)]))] == [(1, 0)]


def test_a_partition_that_keeps_killing_readers_fails_the_job():
    scheduler, commands = started(p.JobRules(5, fused=True), [(0,)], readers=10)
    for _ in range(MAX_FAILURES):
        [read] = commands
        commands = scheduler.handle(p.ReaderLost(read.reader, "segfault"))
    assert commands == [p.Fail(0, 0, "segfault", MAX_FAILURES)]


def test_what_a_leaving_taker_hands_back_goes_to_another():
    scheduler, [read] = started(p.JobRules(10, (p.OutletRules(),)), [(5,)], readers=1)
    scheduler.handle(p.StepDone(read.step, "tiles", 5))
    scheduler.handle(p.Pulled(0, 0, "a"))
    scheduler.handle(p.TakerLeft(0, 0, "a", skip=3))
    assert scheduler.handle(p.Pulled(0, 0, "b")) == [
        p.Deliver(0, 0, "b", p.Delivery((0, 0), "tiles", 3))
    ]
