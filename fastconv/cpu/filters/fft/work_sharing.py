"""Lets threads with no tile of their own join in the steps of another's.

A step is a routine with a count of indices, which run in any order. One step at a time is on
offer. Its counts never depend on the threads, so neither do the results.
"""

from typing import Any, NamedTuple

import numpy as np

from fastconv.cpu.runtime import Address, Operand, Pointer, Scratch, call, inline, routine
from fastconv.cpu.runtime.atomics import atomic_load, fetch_add, replace_if
from fastconv.cpu.runtime.pool import linger, shared_pool

# The words that the threads of one call share. They start as zeros, and an `_Offer` comes first.
OFFERED, LEFT, FINISHED, STOP, PATIENT, CREDIT, TEAM_WORDS = range(4, 11)
DEAREST = 1 << 50  # cycles
UNTOUCHED, STARTED, READY = range(3)  # work that one thread does for all


def shared_step(record: Pointer[Any], own: Pointer[Any], index: int) -> int:
    """One index of a step. `own` is memory of the thread that runs it."""
    raise NotImplementedError


class _Offer(NamedTuple):
    step: Address[shared_step]
    record: Pointer[Any]


class Team(NamedTuple):
    offer: Pointer[_Offer]
    words: Pointer[int]
    own: Pointer[Any]
    pool: int


@routine
def attend(team: Pointer[Team], word: Pointer[int], wanted: int) -> int:
    """Help with whatever is on offer, until `word` reaches `wanted`."""
    t, spins = team[0], 0
    while atomic_load(word) < wanted:
        left = atomic_load(t.words + LEFT)
        if left and replace_if(t.words + LEFT, left, left - 1):
            if not t.words[STOP]:
                call(t.offer[0].step, t.offer[0].record, t.own, left - 1)
            fetch_add(t.words + FINISHED, 1)
            spins = 0
        else:
            spins = linger(t.pool, spins)
    return 0


@routine
def share(team: Pointer[Team], step: Address[shared_step], record: Pointer[Any], count: int) -> int:
    t = team[0]
    if count > 1 and replace_if(t.words + OFFERED, 0, 1):
        t.offer[0], t.words[FINISHED] = _Offer(step, record), 0
        fetch_add(t.words + LEFT, count)
        attend(team, t.words + FINISHED, count)
        return fetch_add(t.words + OFFERED, -1)
    while count and not t.words[STOP]:
        count -= 1
        call(step, record, t.own, count)
    return 0


@routine
def volunteer(team: Pointer[Team], state: Pointer[int]) -> int:
    """1 for the first caller, which does the work and then adds 1 to `state`. Others await that."""
    if replace_if(state, UNTOUCHED, STARTED):
        return 1
    return attend(team, state, READY)


@inline
def spend(team: Team, cycles: float) -> bool:
    """Charge work to the call's CREDIT, and say whether any is left.

    Charges only add up, so whether a call runs out does not depend on their order.
    """
    charge = int(cycles) if cycles < DEAREST else DEAREST
    return team.words[CREDIT] >= 0 and fetch_add(team.words + CREDIT, -charge) >= charge


def describe(operand: int, own_bytes: int) -> Team:
    words = Operand(operand)
    return Team(words, words, Scratch(np.uint8, own_bytes), shared_pool().address)
