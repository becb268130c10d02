from consumers.jobs.clock import UPLOAD_ENDED_AFTER, Clock
from schemas.times import DAY, MINUTE
from tests.support.pipeline import at, event


def test_an_upload_is_not_taken_for_ended_because_the_archiver_has_stopped_counting_it(make_pipeline):
    pipeline, wall = make_pipeline().send(event("ada", 1)).tick(1).work(), [at(100)]
    clock = Clock(pipeline.system, MINUTE, lambda: wall[0])
    for minutes in range(1, 5):
        pipeline.send(event("ada", 1 + minutes / 1440)).apply()
        assert not clock.step()
        wall[0] += UPLOAD_ENDED_AFTER // 2
        assert not clock.step()
    wall[0] += UPLOAD_ENDED_AFTER
    pipeline.work()
    clock.step()
    wall[0] += UPLOAD_ENDED_AFTER
    clock.step()
    assert pipeline.work().totals().clock == at(1 + 4 / 1440)


def test_a_running_clock_goes_on_when_a_date_that_was_ahead_is_corrected(make_pipeline):
    pipeline, wall = make_pipeline(), [at(1) + 365 * DAY]
    pipeline.send(event("ada", 1)).work()
    clock = Clock(pipeline.system, MINUTE, lambda: wall[0])
    assert not clock.step()
    wall[0] += UPLOAD_ENDED_AFTER
    assert clock.step()
    assert pipeline.work().totals().clock == at(1)

    wall[0] = at(1) + MINUTE
    clock.step()
    wall[0] += MINUTE
    assert clock.step()
    assert pipeline.work().totals().clock == wall[0]
