"""DistilBERT in the other CPU runtimes, in fp32. Each takes batches of token ids of one length, and returns logits.

Each runtime is offered with all cores on one batch, and with a batch for each core.
"""

from concurrent.futures import ThreadPoolExecutor

import ctranslate2
import numpy as np
import openvino
import torch


def in_torch(model, workers, threads):
    def forward(ids):
        torch.set_num_threads(threads)
        with torch.inference_mode():
            return model(input_ids=torch.from_numpy(ids)).logits.numpy()

    return in_parallel(forward, workers)


def in_openvino(graph, workers, threads):
    options = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": workers, "INFERENCE_NUM_THREADS": workers * threads}
    compiled = openvino.Core().compile_model(graph, "CPU", options)

    def run(batches):
        queue, logits = openvino.AsyncInferQueue(compiled, workers), {}
        queue.set_callback(lambda request, index: logits.update({index: request.get_output_tensor(0).data.copy()}))
        for index, ids in enumerate(batches):
            queue.start_async([ids], index)
        queue.wait_all()
        return [logits[index] for index in range(len(batches))]

    return run


def in_ctranslate2(model, folder, workers, threads):
    """CTranslate2 converts only the encoder, so the head runs in torch."""
    encoder = ctranslate2.Encoder(str(folder), compute_type="float32", inter_threads=workers, intra_threads=threads)

    def forward(ids):
        first = torch.from_numpy(np.array(encoder.forward_batch(ids.tolist()).last_hidden_state)[:, 0])
        torch.set_num_threads(1)
        with torch.inference_mode():
            return model.classifier(model.pre_classifier(first).relu()).numpy()

    return in_parallel(forward, workers)


def in_parallel(forward, workers):
    def run(batches):
        with ThreadPoolExecutor(workers) as pool:
            return list(pool.map(forward, batches))

    return run


class LogitsOnly(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids):
        return self.model(input_ids=input_ids).logits


def peer_runtimes(name, model, cores, folder):
    """Return, for each runtime, its forms by how they share the cores."""
    ctranslate2.converters.TransformersConverter(name).convert(str(folder / "ctranslate2"))
    graph = openvino.convert_model(LogitsOnly(model).eval(), example_input=torch.ones(2, 9, dtype=torch.int64))
    layouts = {"one batch at a time": (1, cores), "a batch for each core": (cores, 1)}
    return {
        "torch": {title: in_torch(model, *layout) for title, layout in layouts.items()},
        "OpenVINO": {title: in_openvino(graph, *layout) for title, layout in layouts.items()},
        "CTranslate2": {
            title: in_ctranslate2(model, folder / "ctranslate2", *layout) for title, layout in layouts.items()
        },
    }
