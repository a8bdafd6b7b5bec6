from types import SimpleNamespace

from bigmm.engine import roll


def worker(last_seen, status="running"):
    return {"last_seen": last_seen, "status": status, "nthreads": 4, "memory_limit": None}


def test_silent_and_paused_workers_do_not_count_until_they_are_back(monkeypatch):
    found = roll.Roll()
    found.update({"a": worker(1), "b": worker(1), "c": worker(1)})
    assert (found.slots, found.has_silent_workers) == (12, False)

    later = roll.time.monotonic() + 60
    monkeypatch.setattr(roll, "time", SimpleNamespace(monotonic=lambda: later))
    found.update({"a": worker(2), "b": worker(1), "c": worker(2, "paused")})
    assert (found.present, found.slots, found.has_silent_workers) == ({"a"}, 4, True)

    found.update({"a": worker(2), "b": worker(3), "c": worker(3)})
    assert found.present == {"a", "b", "c"}
    found.update({})
    assert (found.present, found.slots) == (set(), 12)
