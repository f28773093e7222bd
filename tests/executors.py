"""See from outside that a call hands its work to an executor."""

from concurrent.futures import Future, ThreadPoolExecutor

import pytest


class LostTask(Exception):
    pass


class Counting(ThreadPoolExecutor):
    """It may lose the task with a given number, counted from 1."""

    def __init__(self, lost=None):
        super().__init__(2)
        self.tasks, self.lost = 0, lost

    def submit(self, *arguments):
        self.tasks += 1
        if self.tasks != self.lost:
            return super().submit(*arguments)
        (future := Future()).set_exception(LostTask())
        return future


def assert_hands_over(call, tasks):
    """`call(executor=...)` makes at least so many tasks, and cannot do without the outcome of its first or last."""
    with Counting() as pool:
        call(executor=pool)
    assert pool.tasks >= tasks
    for number in {1, pool.tasks}:
        with Counting(lost=number) as losing, pytest.raises(LostTask):
            call(executor=losing)
