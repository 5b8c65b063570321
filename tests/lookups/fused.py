"""A model through kerfd and linked with kernels, beside plain ONNX Runtime."""

import json

import onnx
import pytest

import onnx_models
from differential import interface
from harness import kerf


class Fused:
    def __init__(self, model, folder, server):
        self._thin = onnx_models.transform(model, folder, server)
        self.source, self.linked = self._thin.source, folder / "linked/model.onnx"
        kerf("link", self.source, "-o", self.linked, "--kernels")
        report = json.loads(kerf("explain", self.source, "--json", "--server", server.address))
        self.lookups = report["explanation"]["lookups"]
        self.plain = onnx_models.plain_session(self.source)
        self.sessions = [self._thin.session(), onnx_models.thin_session(self.linked, server)]
        assert interface(self.sessions[1]) == interface(self.plain)
        held = [node.output for node in self.nodes if node.op_type == "PooledLookup"]
        assert sum(map(len, held)) == len(self.lookups)

    @property
    def nodes(self):
        return onnx.load(self.linked, load_external_data=False).graph.node

    @property
    def ops(self):
        return [node.op_type for node in self.nodes]

    @property
    def poolings(self):
        return [lookup["pooling"] for lookup in self.lookups]

    def check(self, feeds, tolerance=1e-5):
        expected = self.plain.run(None, feeds)
        for session in self.sessions:
            onnx_models.assert_same(session.run(None, feeds), expected, tolerance)
        return expected

    def check_refused(self, feeds, pattern):
        for session in self.sessions:
            with pytest.raises(Exception, match=pattern):
                session.run(None, feeds)
