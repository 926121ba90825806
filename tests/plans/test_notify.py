import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Message
from bluesky import plans as bp

from bluesky_autostm import Notifier, tune


def finish_a_run(lab, notifier):
    lab.engine(tune(lab.stm, **lab.box, good_enough=1, sample="wafer 7", notify=notifier, decompose=False))
    notifier.wait()


def test_a_chat_service_gets_the_summary_and_its_token_is_not_stored(lab):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        finish_a_run(lab, Notifier(f"json://127.0.0.1:{server.server_port}/s3cret"))
    assert posts[0]["title"] == "tune on wafer 7: finished"
    assert lab.run.metadata["uid"] in posts[0]["message"]
    assert "s3cret" not in str(lab.run.metadata)


def test_an_email_is_sent(lab):
    subjects = []

    class Mailbox(Message):
        def handle_message(self, message):
            subjects.append(message["Subject"])

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = Controller(
        Mailbox(), hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=30
    )
    server.start()
    try:
        finish_a_run(lab, Notifier(f"mailto://127.0.0.1:{port}?from=stm@example.org&to=lab@example.org"))
    finally:
        server.stop()
    assert subjects == ["tune on wafer 7: finished"]


def test_as_a_callback_it_sends_one_message_for_any_plan(lab):
    texts = []
    notifier = Notifier(texts.append)
    lab.engine.subscribe(notifier)
    for plan in (tune(lab.stm, **lab.box, good_enough=1, decompose=False), bp.count([lab.stm])):
        lab.engine(plan)
        notifier.wait()
    assert [text.splitlines()[0] for text in texts] == ["tune: finished", "count: ended with status success"]
