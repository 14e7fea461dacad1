"""http.send and net.lookup_ip_addr give the real OPA's answers."""

import gzip
import itertools
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import ThreadingUnixStreamServer
from urllib.parse import quote

from builtin_calls import assert_same
from credentials import (
    CA,
    alternative,
    issue,
    private_pem,
)


class Origin(BaseHTTPRequestHandler):
    """Answers as the request's X-Answer header says, by default with what it was sent."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        seen = {
            name: self.headers.get(name) for name in ("Host", "Authorization", "Content-Type", "Content-Length", "X-A")
        }
        asked = {} if self.path == "/end" else json.loads(self.headers.get("X-Answer", "{}"))
        body = asked.get("body", json.dumps([self.command, self.path, seen, sent])).encode()
        headers = asked.get("headers", [["Content-Type", "application/json"]])
        if asked.get("gzip"):
            body, headers = gzip.compress(body), [*headers, ["Content-Encoding", "gzip"]]
        if asked.get("chunked"):
            body, headers = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body), [*headers, ["Transfer-Encoding", "chunked"]]
        else:
            headers = [*headers, ["Content-Length", len(body)]]
        self.send_response_only(asked.get("status", 200), asked.get("reason"))
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_POST = do_PUT = do_HEAD = do_DELETE = answer


def serve(folder, identity=None, client_ca=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Origin)
    server.handle_error = lambda *_: None
    if identity:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        (folder / "identity.pem").write_text(identity.pem + private_pem(identity.key))
        context.load_cert_chain(folder / "identity.pem")
        if client_ca:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=client_ca.pem)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"{'https' if identity else 'http'}://127.0.0.1:{server.server_port}"


def requests(folder):
    url = serve(folder)
    plain = [{"method": method} for method in ("post", "PUT", "HEAD", "", "a b", 1)]
    plain += [{"method": "POST", "body": {"b": "<", "a": [1]}}, {"method": "POST", "body": 1, "raw_body": '"x"'}]
    plain += [{"headers": headers} for headers in ({"x-a": " é "}, {"host": "h"}, {"x-a": 1}, {"x-a": "a\nb"}, [])]
    plain += [{"url": url + path} for path in ("", "/a b/é?x=%2f#f", "/a%2Fb//c", "/c\\d|", "/[e]", "/%zz", "/a\tb")]
    plain += [{"url": text} for text in (url.replace("//", "//u:p@"), url.replace("http", "ftp"), "text", f" {url}")]
    plain += [{"timeout": timeout} for timeout in ("1m30s", "1.5s", "5000000000", 0, "soon", True, 1.5)]
    plain += [
        {"x": 1},
        {"cache": 1},
        {"force_cache": True},
        {"raise_error": 1},
        {"max_retry_attempts": -1},
        {"tls_ca_cert": "x"},
    ]
    plain += [{"cache": True, "caching_mode": "deserialized"}, {"headers": {}, "cache_ignored_headers": 1}]
    asked = [{"gzip": True}, {"chunked": True}, {"status": 404, "reason": "Gone Away"}, {"status": 599, "reason": "x"}]
    asked += [{"headers": [["A", "1"], ["a", "2"], ["Connection", "close"]]}]
    kinds = ("Application/JSON; charset=utf-8", "application/jwk-set+json", "application/yaml", "text/plain")
    asked += [
        {"body": body, "headers": [["Content-Type", kind]]}
        for kind in kinds
        for body in ('{"a": 1}', "a: yes", "", "[1]\n")
    ]
    asked += [{"body": "{} {}"}]
    for answer, forced in itertools.product(asked, [{}, {"force_json_decode": True}]):
        plain.append({"headers": {"X-Answer": json.dumps(answer)}} | forced)
    places = ("/end", f"{url}/end", f"{url.replace('127.0.0.1', 'localhost')}/end")
    for status, place, follows in itertools.product((301, 303, 307), places, (True, False)):
        answer = json.dumps({"status": status, "headers": [["Location", place]]})
        headers = {"X-Answer": answer, "Authorization": "a", "Content-Type": "b"}
        plain.append({"method": "POST", "raw_body": "x", "headers": headers, "enable_redirect": follows})

    socket = ThreadingUnixStreamServer(str(folder / "s"), Origin)
    threading.Thread(target=socket.serve_forever, daemon=True).start()
    plain.append({"url": f"unix://localhost/a?z=1&socket={quote(str(folder / 's'), safe='')}&b=c+d"})

    root = issue("root", None, CA)
    leaf = issue("leaf", root, alternative("ip:127.0.0.1", "a.example"))
    own = issue("own", None, CA, alternative("ip:127.0.0.1"))
    (folder / "root.pem").write_text(root.pem)
    trusts = [
        {},
        {"tls_ca_cert": own.pem},
        {"tls_ca_cert_file": str(folder / "root.pem")},
        {"tls_insecure_skip_verify": True},
    ]
    trusting = {"tls_ca_cert": root.pem}
    trusts += [trusting | {"tls_server_name": name} for name in ("a.example", "b.example")]
    trusts += [trusting | {"headers": {"Host": name}} for name in ("a.example", "b.example")]
    trusts += [
        trusting | {"tls_client_cert": leaf.pem, "tls_client_key": private_pem(key)} for key in (leaf.key, root.key)
    ]
    servers = [serve(folder, leaf), serve(folder, own), serve(folder, leaf, root)]
    for request in plain + [{"url": server} | trust for server in servers for trust in trusts]:
        yield "http.send", {"method": "GET", "url": url} | request
    yield from (("net.lookup_ip_addr", name) for name in ("localhost", "127.0.0.1", "::ffff:127.0.0.1", "0::1", ""))


def test_http_send(regogate, tmp_path):
    assert_same(requests(tmp_path), regogate, tmp_path)
