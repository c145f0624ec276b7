"""The clock for environments."""

import time


def steps_per_second(episode, seconds=2.0, clock=time.process_time):
    """`episode()` resets, plays to the end, and gives how many steps all its instances took."""
    episode()
    steps, started = 0, clock()
    while clock() - started < seconds:
        steps += episode()
    return steps / (clock() - started)
