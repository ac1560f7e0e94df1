"""The profiler's clock is replaced by one that only the planted stage moves."""

import numpy as np
import pytest
from support import stream, write_records

import plait
from plait import Dataset, TFRecordDataset
from plait._core import collate
from plait._core.fused.columns import Gathered
from plait._core.fused.program import Job
from plait._inspect import timing
from plait.io import FixedLenFeature


class Clock:
    wall = cpu = 0.0

    def spend(self, value=None, seconds=1.0, waiting=False):
        self.wall += seconds
        self.cpu += 0 if waiting else seconds
        return value


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(timing, "perf_counter", lambda: clock.wall)
    monkeypatch.setattr(timing, "thread_time", lambda: clock.cpu)
    return clock


@pytest.fixture
def parsed(tmp_path):
    path = write_records(tmp_path / "a.tfrecord", [{"x": [float(n)] * 4} for n in range(64)])
    return TFRecordDataset(path).parse({"x": FixedLenFeature((4,), np.float32)})


def shares(report):
    return {stage.name: stage.share for stage in report.stages if stage.share}


@pytest.mark.parametrize("source", [Dataset.range(500), stream(range(500))])
def test_shares_are_each_stages_own(clock, source):
    def slow(x):
        return clock.spend(x, 3)

    def quick(x):
        return clock.spend(x, 1)

    report = plait.profile(source.map(slow).map(quick).batch(4).prefetch(), steps=10)
    assert shares(report) == {"map(slow)": 0.75, "map(quick)": 0.25}
    assert (report.steps, report.seconds, report.bottleneck.name) == (10, 160, "map(slow)")
    assert "Bottleneck: map(slow), with 75%" in str(report) and "prefetch()" not in report.advice


def test_the_slow_branch_of_a_zip_is_found(clock, parsed):
    def slow(x):
        return clock.spend(x)

    ds = Dataset.zip(parsed.shuffle(), Dataset.range(7).map(slow), lead=0).batch(4)
    assert shares(plait.profile(ds)) == {"map(slow)": 1}


def test_work_that_fills_a_shuffle_buffer_is_counted(clock):
    ds = Dataset.from_generator(lambda: map(clock.spend, range(5000))).shuffle(1000).batch(2)
    report = plait.profile(ds, steps=5)
    assert report.bottleneck.share == 1 and "generator" in report.advice


BETWEEN = [lambda ds: ds, lambda ds: ds.shuffle(), lambda ds: ds.ignore_errors().shuffle(9)]


@pytest.mark.parametrize("between", BETWEEN)
def test_lazy_work_is_charged_to_the_stage_that_planned_it(clock, monkeypatch, parsed, between):
    request = collate.Batched.request
    monkeypatch.setattr(collate.Batched, "request", lambda *given: clock.spend(request(*given)))
    assert shares(plait.profile(between(parsed).batch(4).map(dict).prefetch())) == {"batch(4)": 1}


@pytest.mark.parametrize("between", BETWEEN)
def test_a_native_job_is_shared_among_the_stages_whose_kernels_ran_in_it(clock, monkeypatch, parsed, between):
    wait = Job._wait
    monkeypatch.setattr(Job, "_wait", lambda job: clock.spend(seconds=job._pending is not None) or wait(job))
    found = shares(plait.profile(between(parsed.mixup(seed=0)).batch(4).map(dict).prefetch()))
    assert set(found) == {"TFRecordDataset(a.tfrecord)", "parse", "mixup(alpha=0.2, seed=0)"}


def test_a_profile_runs_the_same_jobs_as_a_loop(parsed, jobs):
    ds = parsed.shuffle(seed=0).mixup(seed=0).batch(64)
    next(iter(ds))
    plait.profile(ds, steps=1)
    assert len(jobs) == 3 and jobs[0] == jobs[2] and "blend" in jobs[2].kernels


def test_columns_of_arrays_are_charged_too(clock, monkeypatch):
    request = Gathered.request
    monkeypatch.setattr(Gathered, "request", lambda *given: clock.spend(request(*given)))
    arrays = Dataset.from_tensor_slices({"x": np.ones((9, 2))})
    assert shares(plait.profile(arrays.shuffle().batch(2))) == {"from_tensor_slices": 1}


def test_inner_datasets_count_as_the_stage_that_makes_them(clock):
    ds = Dataset.range(9).flat_map(lambda _: Dataset.range(3).map(clock.spend)).batch(2)
    assert shares(plait.profile(ds)) == {"flat_map(<lambda>)": 1}


@pytest.mark.parametrize(
    ("cost", "calls", "advice"),
    [
        ({}, None, "processes=True unless"),
        ({"waiting": True}, None, "threads should help"),
        ({"seconds": 1e-6}, None, "after batch"),
        ({}, 2, "threads already"),
    ],
)
def test_advice_fits_the_kind_of_slowness(clock, cost, calls, advice):
    report = plait.profile(Dataset.range(64).map(lambda x: clock.spend(x, **cost), calls).batch(8))
    assert advice in report.advice and "prefetch()" in report.advice


def test_it_leaves_no_trace(parsed):
    ds = parsed.shuffle(seed=0).batch(8).cache()
    assert plait.profile(ds.shuffle()).steps == 8
    fresh = parsed.shuffle(seed=0).batch(8)
    assert plait.profile(fresh).steps == 8 and iter(fresh).epoch == 0
    np.testing.assert_array_equal(ds[3]["x"], fresh.at_epoch(0)[3]["x"])


def test_worker_processes_can_be_profiled(parsed):
    report = plait.profile(parsed.ignore_errors().map(dict, 2, processes=True).batch(8), steps=3)
    assert report.steps == 3 and sum(stage.share for stage in report.stages) == pytest.approx(1)


def test_errors():
    with pytest.raises(ZeroDivisionError):
        plait.profile(Dataset.range(9).map(lambda x: 1 // (int(x) - 5)))
    with pytest.raises(ValueError, match="no elements"):
        plait.profile(Dataset.range(0))
    with pytest.raises(ValueError, match="steps"):
        plait.profile(Dataset.range(3), steps=0)
    with pytest.raises(TypeError, match="plait Dataset"):
        plait.profile(iter(Dataset.range(3)))


@pytest.mark.parametrize(("waiting", "advice"), [(False, "processes=True unless"), (True, "threads should help")])
def test_time_spent_queueing_for_a_core_is_not_the_functions_own_waiting(clock, monkeypatch, waiting, advice):
    queued = []
    monkeypatch.setattr(timing, "_queued_time", lambda: sum(queued))

    def crowded(x):
        queued.append(clock.spend(9.0, 9.0, waiting=True))
        return clock.spend(x, waiting=waiting)

    assert advice in plait.profile(Dataset.range(64).map(crowded).batch(8)).advice
