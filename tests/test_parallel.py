import threading

import numpy  # noqa: F401  (it loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from qcog.parallel import Workers, create_thread_pool


def test_map_returns_results_in_item_order():
    second_done_event = threading.Event()

    def process_item(item):
        assert item or second_done_event.wait(30)
        return 10 * item

    def record_progress(label, done, total):
        reports.append((label, done, total))
        if done:
            second_done_event.set()

    reports = []
    with create_thread_pool(2) as pool:
        assert Workers(executor=pool, progress=record_progress).map(
            process_item, [0, 1], label="x"
        ) == [0, 10]
    assert reports == [("x", 0, 2), ("x", 1, 2), ("x", 2, 2)]


def test_map_raises_error_of_lowest_index():
    second_failed_event = threading.Event()

    def process_item(item):
        if item == 0:
            second_failed_event.wait(30)
        elif item == 2:  # it can start only once item 1 has failed and freed its thread
            second_failed_event.set()
        raise ValueError(f"item {item}")

    with create_thread_pool(2) as pool, pytest.raises(ValueError, match="item 0"):
        Workers(executor=pool).map(process_item, range(3), label="x")


def test_map_starts_no_items_after_interrupt():
    started_items, release_event = [], threading.Event()

    def process_item(item):
        started_items.append(item)
        return item == 0 or release_event.wait(30)

    def raise_interrupt(label, done, total):
        if done:
            raise KeyboardInterrupt

    with create_thread_pool(1) as pool:
        with pytest.raises(KeyboardInterrupt):
            Workers(executor=pool, progress=raise_interrupt).map(
                process_item, range(100), label="x"
            )
        release_event.set()
        pool.submit(int).result()
    assert len(started_items) <= 2


def test_map_limits_blas_to_one_thread_and_restores_it():
    def get_thread_counts(_=None):
        return {library["num_threads"] for library in threadpool_info()}

    with threadpool_limits(2), create_thread_pool(2) as pool:
        original_counts = get_thread_counts()
        assert Workers(executor=pool).map(get_thread_counts, [0, 1], label="x") == [{1}, {1}]
        assert get_thread_counts() == original_counts
