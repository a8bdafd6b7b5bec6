"""Which workers a cluster has, and what they offer, from the scheduler's answers to roll calls."""

import logging
import time
from typing import Any, NamedTuple

from bigmm.engine import memory

_SILENCE = 15.0  # seconds, after which a worker no longer counts


class _Heartbeat(NamedTuple):
    sent: float  # by the scheduler's clock
    noticed: float  # by ours


class Roll:
    def __init__(self) -> None:
        self.present: set[str] = set()  # the addresses of the workers that can work
        self.slots, self.room = 1, 0  # their threads, and their bytes for blocks that are kept
        self._heartbeats: dict[str, _Heartbeat] = {}

    @property
    def has_silent_workers(self) -> bool:
        return len(self._heartbeats) > len(self.present)

    def update(self, workers: dict[str, dict[str, Any]]) -> None:
        """`workers` is the scheduler's account of each, by address."""
        now = time.monotonic()
        self._heartbeats = {a: self._latest(a, about["last_seen"], now) for a, about in workers.items()}
        heard = (address for address, heartbeat in self._heartbeats.items() if now - heartbeat.noticed < _SILENCE)
        # A worker that has filled its memory is paused, and may stay so.
        present = {address for address in heard if workers[address]["status"] != "paused"}
        _log_losses(sorted(self.present - present), len(present))
        self.present = present
        if present:  # else the old figures are the best guess at what will come back
            self.slots = max(sum(workers[address]["nthreads"] for address in present), 1)
            self.room = sum(memory.room_on_worker(about["memory_limit"] or 0) for about in workers.values())

    def _latest(self, address: str, sent: float, now: float) -> _Heartbeat:
        known = self._heartbeats.get(address)
        return known if known and known.sent == sent else _Heartbeat(sent, now)


def _log_losses(gone: list[str], n_left: int) -> None:
    if gone:
        who = f"{gone[0]} and {len(gone) - 1} more" if len(gone) > 1 else gone[0]
        logging.getLogger("bigmm").info("Lost touch with the worker at %s; the cluster has %d left.", who, n_left)
