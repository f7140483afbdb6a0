import pytest

from transfers import signals, states
from transfers.models import Transfer

State = Transfer.State


@pytest.fixture
def ids(site):
    place = {"attempt_id": 1, "login": site.logins.get(), "storage": site.storages.get()}
    return [Transfer.objects.create(state=state, **place).id for state in (State.READY, State.CANCELLED)]


def found():
    return list(Transfer.objects.order_by("id").values_list("state", "tries"))


def test_only_the_rows_in_the_old_state_move(ids, monkeypatch):
    told = []
    monkeypatch.setattr(signals.settled, "send", lambda _, attempt_ids: told.append(attempt_ids))
    states.move(Transfer.objects.all(), [State.READY], State.ACTIVE, tries=1)
    assert (found(), told) == ([("active", 1), ("cancelled", 0)], [])
    states.move_each(State.ACTIVE, {id: {"state": State.DONE, "tries": 2} for id in ids})
    assert (found(), told) == ([("done", 2), ("cancelled", 0)], [{1}])


def test_a_move_that_is_not_in_the_table_is_a_bug(ids):
    assert set(states.MOVES) == set(State)
    with pytest.raises(states.IllegalMove):
        states.move(Transfer.objects.all(), [State.READY, State.CANCELLED], State.ACTIVE)
    with pytest.raises(states.IllegalMove):
        states.move_each(State.CANCELLED, {ids[1]: {"state": State.DONE}})
    assert found() == [("ready", 0), ("cancelled", 0)]
