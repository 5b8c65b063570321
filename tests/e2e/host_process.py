"""The far side of harness.Host: runs the functions below on request, over pickles on stdio."""

import os
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from caffe2.python import core, workspace

from forked import in_fork

workspace.GlobalInit(["host", "--caffe2_log_level=3"])

_models = {}


def reset():
    _models.clear()


def setenv(**variables):
    os.environ.update(variables)


def load(key, net, weights, inputs):
    """Creates the net in a workspace of its own. `weights` is a dict or an init net."""
    space = workspace.C.Workspace()
    if not isinstance(weights, dict):
        space.run(weights)
        weights = {}
    for name, value in {**weights, **inputs}.items():
        space.create_blob(name).feed(value)
    _models[key] = (space, space.create_net(net))


def unload(key):
    del _models[key]


def run(key, inputs, outputs):
    space, net = _models[key]
    for name, value in inputs.items():
        space.create_blob(name).feed(value)
    net.run()
    fetched = {name: space.blobs[name].fetch() for name in outputs}
    return {name: v[0] if isinstance(v, tuple) else v for name, v in fetched.items()}


def count_failures(key, count):
    """Of that many runs on the inputs that were last fed."""
    failures = 0
    for _ in range(count):
        try:
            _models[key][1].run()
        except RuntimeError:
            failures += 1
    return failures


def time_runs(key, count):
    """Seconds for one run on the inputs that were last fed."""
    start = time.perf_counter()
    for _ in range(count):
        _models[key][1].run()
    return (time.perf_counter() - start) / count


def time_each(key, all_inputs, count):
    """The same for each of the inputs."""
    times = []
    for inputs in all_inputs:
        for name, value in inputs.items():
            _models[key][0].create_blob(name).feed(value)
        times.append(time_runs(key, count))
    return times


def run_concurrently(inputs_by_key, outputs, repeats):
    """One thread for each key. Returns each thread's results."""

    def work(key):
        return [run(key, inputs_by_key[key], outputs) for _ in range(repeats)]

    with ThreadPoolExecutor(len(inputs_by_key)) as threads:
        return dict(zip(inputs_by_key, threads.map(work, inputs_by_key)))


def run_in_fork(key, inputs, outputs):
    return in_fork(lambda: run(key, inputs, outputs))


def attempt(net, weights, inputs, outputs):
    """For a net that may crash Caffe2."""
    return in_fork(lambda: load("attempt", net, weights, inputs) or run("attempt", {}, outputs))


def emulate_adjust_batch(net):
    """Returns the net with a Python op for each AdjustBatch, which Caffe2 1.8 lacks."""

    def emulation(bound):
        def adjust(inputs, outputs):
            data = inputs[0].fetch()
            if bound is None:
                outputs[0].feed(data[: inputs[1].fetch().item()])
                return
            outputs[0].feed(np.pad(data, [(0, bound - len(data))] + [(0, 0)] * (data.ndim - 1)))
            if len(outputs) > 1:
                outputs[1].feed(np.array([len(data)], np.int64))

        return adjust

    for op in net.op:
        if op.type == "AdjustBatch":
            bound = next((arg.i for arg in op.arg if arg.name == "max_batch_size"), None)
            op.CopyFrom(
                core.CreatePythonOperator(emulation(bound), list(op.input), list(op.output))
            )
    return net


def main():
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        try:
            name, args, kwargs = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = (None, globals()[name](*args, **kwargs))
        except Exception as error:
            reply = (str(error).split("\nframe #")[0], None)
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()
