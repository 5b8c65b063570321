"""A gateway before S3 that sends no Content-Length, as one that streams or compresses does.

The arguments are its own port and that of S3. With a third, N, it passes on each Nth write and
then hangs up without the reply, unless it has lost the reply to an equal write before.
"""

import contextlib
import http.client
import http.server
import itertools
import sys

_HOP_BY_HOP = {"content-length", "transfer-encoding", "connection"}
_writes, _lost = itertools.count(), set()


def _loses_reply(request):
    is_write = request[0] in ("PUT", "POST", "DELETE")
    if not sys.argv[3:] or not is_write or request in _lost or next(_writes) % int(sys.argv[3]):
        return False
    _lost.add(request)
    return True


class _Relay(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(sys.argv[2]))) as s3:
            s3.request(self.command, self.path, body, dict(self.headers))
            response = s3.getresponse()
            data = response.read()
        if _loses_reply((self.command, self.path, hash(body))):
            print("lost the reply to", self.command, self.path, flush=True)
            self.close_connection = True
            return
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in _HOP_BY_HOP:
                self.send_header(name, value)
        has_body = self.command != "HEAD" and response.status != http.HTTPStatus.NO_CONTENT
        if has_body:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if has_body:
            self.wfile.write((b"%x\r\n%s\r\n" % (len(data), data) if data else b"") + b"0\r\n\r\n")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


if __name__ == "__main__":
    http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), _Relay).serve_forever()
