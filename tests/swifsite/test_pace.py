import pytest

from swifsite.client import api


@pytest.mark.parametrize(
    ("seen", "now", "pause"),
    [
        ({0: 0}, 0.5, 0.1),
        ({0: 0}, 3600, 2),
        ({0: 0, 30: 500}, 30, 2),
        ({0: 0, 99: 990}, 99, 1 / 3),
        ({0: 0, 60: 1000}, 60, 0.02),
        ({0: 0, 60: 990}, 70, 1),
        ({0: 990}, 60, 2),
    ],
    ids=["just begun", "long", "halfway", "nearly done", "cleaning up", "stragglers", "begun late"],
)
def test_a_wait_asks_often_only_when_the_end_seems_near(monkeypatch, seen, now, pause):
    moment = 0
    monkeypatch.setattr(api.time, "monotonic", lambda: moment)
    waiting = api.Pace()
    for moment in seen:
        waiting.see({"jobs": 1000, "progress": {"done": seen[moment], "abandoned": 0}})
    moment = now
    assert waiting.pause() == pytest.approx(pause)
