"""A layer that meets many batches and sizes, and keeps to a few binaries for all of them.

The selector's choice changes with almost every size, and each new binary is a stall of up to a second. So a layer tries
the tiles that it has already, and asks the selector only once for each doubling of its pixels.
"""

import threading
from collections.abc import Hashable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from convbench.algorithms import Candidate
from convbench.cuda import compiler
from convbench.library import tables
from convbench.library.selector import choices
from convbench.plan.case import Case, Refusal
from convbench.plan.launch import Binary, Plan
from convbench.problem import FIELDS

MAX_BINARIES = 8
# A new binary must be estimated to save this share of the time, for each one that the layer has already.
SAVING_A_BINARY = 0.05
CHOICES_TRIED = 64


class Choice(NamedTuple):
    candidate: Candidate
    plan: Plan

    @property
    def binaries(self) -> set[Binary]:
        return {launch.binary for launch in self.plan.launches}


class Repertoire:
    """Of one layer on one device. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._binaries: set[Binary] = set()
        self._candidates: list[Candidate] = []
        self._selected: dict[Hashable, Candidate] = {}  # for the cases of `best`
        self._doublings_seen: set[int] = set()

    def best(self, case: Case) -> Choice | None:
        """The selector's choice, whatever it costs in binaries. They are built."""
        key = case.problem, *sorted(case.layout.items())
        with self._lock:
            if candidate := self._selected.get(key):
                return Choice(candidate, candidate.plan(case))
            self._doublings_seen.add(case.problem.pixels.bit_length())
            for selection, plan in choices(case):
                if self._adopt(choice := Choice(selection.candidate, plan)):
                    self._selected[key] = choice.candidate
                    return choice
        return None

    def thrifty(self, case: Case) -> Choice | None:
        """A good choice within MAX_BINARIES, which are built. None if no kernel can keep to that."""
        with self._lock:
            known, doublings = self._best_known(case), case.problem.pixels.bit_length()
            if known and doublings in self._doublings_seen:
                return known
            self._doublings_seen.add(doublings)
            for selection, plan in islice(choices(case), CHOICES_TRIED):
                choice = Choice(selection.candidate, plan)
                if known and not self._is_worth(choice, known, case):
                    break
                if len(self._binaries | choice.binaries) <= MAX_BINARIES and self._adopt(choice):
                    return choice
            return known

    def _best_known(self, case: Case) -> Choice | None:
        """Of those that need no new binary."""
        resized = {each for candidate in self._candidates if (each := candidate.resized(case))}
        for candidate in sorted(resized, key=lambda each: (each.estimate_us(case), each)):
            with suppress(Refusal):
                if (choice := Choice(candidate, candidate.plan(case))).binaries <= self._binaries:
                    return choice
        return None

    def _is_worth(self, new: Choice, known: Choice, case: Case) -> bool:
        saving = 1 - new.candidate.estimate_us(case) / known.candidate.estimate_us(case)
        return saving > (0 if new.binaries <= self._binaries else SAVING_A_BINARY * len(self._binaries))

    def _adopt(self, choice: Choice) -> bool:
        if not compiler.builds(choice.plan):
            return False
        self._binaries |= choice.binaries
        if choice.candidate not in self._candidates:
            self._candidates.append(choice.candidate)
        return True


_repertoires: dict[Hashable, Repertoire] = {}
tables.on_change.append(_repertoires.clear)


def repertoire_of(case: Case) -> Repertoire:
    """The one that all cases share that differ from this in batch, size and layout alone."""
    p = case.problem
    layer = tuple(getattr(p, name) for name in FIELDS if name not in ("batch", "size", "name", "count"))
    return _repertoires.setdefault((layer, case.device, case.extras), Repertoire())


def choice_for(case: Case, varies: bool) -> Choice | None:
    """For a layer whose sizes vary, or do not. Its binaries are built."""
    repertoire = repertoire_of(case)
    return repertoire.thrifty(case) if varies else repertoire.best(case)
