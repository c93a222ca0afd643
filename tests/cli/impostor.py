"""A server on loopback that gives scripted answers, for what a sound Icebin does rarely or never."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NO_DELETIONS = {"deletions": [], "next": None}


class Impostor:
    """Gives its `answers` in turn, and repeats the last. Each is JSON, a status with JSON, or raw bytes."""

    def __init__(self, tls=None):
        self.answers, self.requests = [NO_DELETIONS], []
        impostor = self

        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                impostor.requests.append(self)
                self.wfile.write(impostor._next_answer())

            do_GET = do_POST = respond

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _next_answer(self):
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, bytes):
            return answer
        status, document = answer if isinstance(answer, tuple) else (200, answer)
        return f"HTTP/1.0 {status} Scripted\r\n\r\n{json.dumps(document)}".encode()


def error(status, kind, message="It went wrong."):
    return status, {"error": {"message": message, "type": kind, "code": status}}
