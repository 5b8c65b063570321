"""What the soak's client processes do. Each does one thing over and over, until it is killed."""

import contextlib
import multiprocessing
import os
import random
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

from harness import run_kerf
from journal import REFUSALS
from onnx_models import plain_session, save, thin_session
from rest_client import Rest
from soak_models import REVISED_MODELS, THIN_MODELS, check, draw_rows, model_of

CROWD = 150  # More sessions than a stock proxy has streams on a connection.
KEPT_REVISIONS = 6
BOUNDS = ("--max-batch", 64)


class User:
    def __init__(self, site, seed):
        self.site, self.journal, self.draw = site, site.journal, random.Random(seed)
        self.folder = site.folder / "users" / str(os.getpid())
        self.folder.mkdir(parents=True, exist_ok=True)
        self.sessions = []

    def kerf(self, *args):
        result = run_kerf(*args, "--server", self.site.address)
        if result.returncode != 0:
            raise RuntimeError(result.stderr)
        return result.stdout + result.stderr

    def answer(self, way, run, seed=None):
        x = draw_rows(self.draw)
        check(x, run({"x": x}), seed)
        self.journal.note("right", way)

    @contextlib.contextmanager
    def thin_model(self, seed):
        """A copy of it. It is transformed at first, and again if the store has lost a weight."""
        thin, own = self.site.folder / f"{seed}.thin.onnx", self.folder / "thin.onnx"
        try:
            shutil.copy(thin, own)
        except FileNotFoundError:
            self.kerf("transform", save(model_of(seed), self.folder / "model.onnx"), "-o", own)
            self.journal.note("uploaded", seed)
            os.replace(shutil.copy(own, self.folder / "copy.onnx"), thin)
        try:
            yield own
        except Exception as error:
            if re.search(REFUSALS["weight asked for again"], str(error)):
                thin.unlink(missing_ok=True)
            raise

    def open_thin(self):
        with self.thin_model(seed := self.draw.randrange(THIN_MODELS)) as path:
            session = thin_session(path, self.site)
            for _ in range(5):
                self.answer("thin", lambda feeds: session.run(None, feeds), seed)

    def keep_a_crowd(self):
        """Its sessions outlive the servers, and its connections are idle in between."""
        time.sleep(2)
        with self.thin_model(0) as path:
            while len(self.sessions) < CROWD:
                self.sessions.append(thin_session(path, self.site))
            for session in self.draw.sample(self.sessions, 20):
                self.answer("old session", lambda feeds, s=session: s.run(None, feeds), 0)

    def call_by_name(self):
        """Several at once, so that they are joined."""
        name = f"revised-{self.draw.randrange(REVISED_MODELS)}"

        def call(x):
            number, outputs = Rest(self.site).infer(name, {"x": x})
            self.journal.note("revision", name, int(number), check(x, outputs.values()))
            self.journal.note("right", "by name")

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(call, [draw_rows(self.draw) for _ in range(8)]))

    def link(self):
        name, path = f"revised-{self.draw.randrange(REVISED_MODELS)}", self.folder / "out/m.onnx"
        # With a store of its own, so that all comes from the server.
        os.environ["XDG_DATA_HOME"] = str(path.parent / "data")
        shutil.rmtree(path.parent, ignore_errors=True)
        self.kerf("link", "--model", name, "-o", path, *self.draw.choice([[], ["--portable"]]))
        self.answer("linked", lambda feeds: plain_session(path).run(None, feeds))

    def deploy(self, name, *flags):
        seed = self.draw.randrange(THIN_MODELS, 2**24)
        source = save(model_of(seed), self.folder / "model.onnx")
        said = self.kerf("transform", source, "--model-id", name, *BOUNDS, *flags)
        number = int(re.search(r"revision (\d+)", said)[1])
        self.journal.note("revision", name, number, seed)
        self.journal.note("deployed", name, number, seed)
        self.answer("new revision", lambda feeds: Rest(self.site).run(name, feeds, number), seed)

    def revise(self):
        """Only one process does this, so it knows what must be live."""
        name = f"revised-{self.draw.randrange(REVISED_MODELS)}"
        self.deploy(name, *self.draw.choice([[], ["--stage"]]))
        seeds = self.site.kept_revisions()[name]
        *others, live = self.draw.sample(list(seeds), len(seeds))
        self.kerf("promote", f"{name}@{live}")
        self.answer("promoted", lambda feeds: Rest(self.site).run(name, feeds), seeds[live])
        if others and self.draw.random() < 0.3:
            self.kerf("promote", f"{name}@{others[0]}")
            self.kerf("rollback", name)
            self.answer("rolled back", lambda feeds: Rest(self.site).run(name, feeds), seeds[live])
        for number in others[KEPT_REVISIONS:]:
            self.journal.note("deleting", name, number)
            self.kerf("delete", f"{name}@{number}")
        if self.draw.random() < 0.1:
            self.kerf("gc")


ROLES = [User.revise, User.keep_a_crowd, *[User.link] * 2, *[User.call_by_name] * 8]
ROLES += [User.open_thin] * (64 - len(ROLES))


def start(site, role, seed, seconds):
    def work():
        user, deadline = User(site, seed), time.monotonic() + seconds
        while time.monotonic() < deadline:
            try:
                role(user)
            except Exception as error:
                site.journal.note_error(error, f"{role.__name__}: ")
            time.sleep(user.draw.random())

    process = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    process.start()
    return process
