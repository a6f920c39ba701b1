"""A binary heap of whole numbers, whose top has the greatest priority."""

from surefit._runtime.compiling import helper, inline
from surefit._types import Floats


@inline
def push(heap: Floats, size: int, priority: float, item: int) -> None:
    """`heap` has a row of [priority, item] for each of `size` items, and room for another."""
    place = size
    while place and heap[(place - 1) // 2, 0] < priority:
        parent = (place - 1) // 2
        heap[place, 0], heap[place, 1] = heap[parent, 0], heap[parent, 1]
        place = parent
    heap[place, 0], heap[place, 1] = priority, item


@helper
def pop(heap: Floats, size: int) -> int:
    top, last, place = int(heap[0, 1]), size - 1, 0
    while 2 * place + 1 < last:
        first = 2 * place + 1
        child = first + 1 if first + 1 < last and heap[first + 1, 0] > heap[first, 0] else first
        if heap[child, 0] <= heap[last, 0]:
            break
        heap[place, 0], heap[place, 1] = heap[child, 0], heap[child, 1]
        place = child
    heap[place, 0], heap[place, 1] = heap[last, 0], heap[last, 1]
    return top
