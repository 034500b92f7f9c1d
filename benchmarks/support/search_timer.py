"""Times the search for near duplicates inside an audit."""

import time
from contextlib import contextmanager
from unittest.mock import patch

from auditor.data.near_duplicates.search import search_file
from auditor.runner import folds, streaming


@contextmanager
def search_seconds():
    """Yield a list, which gets the CPU seconds of each search. No other thread works meanwhile."""
    seconds = []

    def timed(*arguments, **options):
        start = time.process_time()
        found = search_file(*arguments, **options)
        seconds.append(time.process_time() - start)
        return found

    with patch.object(folds, "search_file", timed), patch.object(streaming, "search_file", timed):
        yield seconds
