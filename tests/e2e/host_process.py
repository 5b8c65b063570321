"""The far side of harness.Host: runs the functions below on request, over pickles on stdio."""

import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

from caffe2.python import workspace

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


def run_concurrently(inputs_by_key, outputs, repeats):
    """One thread for each key. Returns each thread's results."""

    def work(key):
        return [run(key, inputs_by_key[key], outputs) for _ in range(repeats)]

    with ThreadPoolExecutor(len(inputs_by_key)) as threads:
        return dict(zip(inputs_by_key, threads.map(work, inputs_by_key)))


def run_in_fork(key, inputs, outputs):
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with os.fdopen(writer, "wb") as pipe:
                pickle.dump(run(key, inputs, outputs), pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        result = pickle.load(pipe)
    os.waitpid(child, 0)
    return result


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
