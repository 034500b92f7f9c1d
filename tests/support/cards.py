"""A stand-in for a GPU: sessions that claim CUDA, compute on the CPU, and let a test spoil what they give."""

from functools import cache

from onnxruntime import OrtValue

from auditor.conformal import search_graph
from auditor.core import runtime


def stand_in_for_the_card(monkeypatch, spoil, shrink=lambda arenas: None):
    """`spoil(feed, outputs)` sees every run on the card, and may raise or change the outputs.

    `shrink(arenas)` is called in its place for a run that asks to shrink those memory arenas.
    """
    open_session, hold = runtime._session, OrtValue.ortvalue_from_numpy

    class OnTheCard:
        def __init__(self, session):
            self.session, self.get_inputs, self.get_outputs = session, session.get_inputs, session.get_outputs

        def get_providers(self):
            return [runtime.CUDA, runtime.CPU]

        def run(self, names, feed, options=None):
            outputs = self.session.run(names, feed)
            if options:
                shrink(options.get_run_config_entry("memory.enable_memory_arena_shrinkage"))
            else:
                spoil(feed, outputs)
            return outputs

    def session(graph, card, *options):
        on_cpu = open_session(graph, None, *options)
        return on_cpu if card is None else OnTheCard(on_cpu)

    monkeypatch.setattr(runtime, "_session", session)
    monkeypatch.setattr(OrtValue, "ortvalue_from_numpy", lambda array, *place: hold(array))
    monkeypatch.setattr(search_graph, "_session", cache(search_graph._session.__wrapped__))
