"""The HTTP server of `keras-disent label`, which listens on the loopback interface only."""

import contextlib
import logging
import secrets
import threading
from collections.abc import Iterator
from typing import Any

import flask
import numpy as np
import pydantic
from werkzeug.serving import make_server

from keras_disent.data.image_set import ImageSet
from keras_disent.errors import UserError
from keras_disent.labelling.page import encode_image, render_page
from keras_disent.labelling.session import LabellingSession

HOST = "127.0.0.1"
MAX_IMAGE_SIDE, THUMBNAIL_SIDE = 2048, 224
REFERENCES_PER_CLASS = 4
MAX_REQUEST_BYTES = 10_000
RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class AnswerRequest(pydantic.BaseModel, strict=True):
    """The arguments of `LabellingSession.set_answer`."""

    row: int
    label: str | None
    expected: str | None = None


class LabellingServer:
    """The Flask application of one session. Every request needs a local Host header and `?token=`.

    Args:
        session: The state that all tabs share.
        source: Labelled images, of which a few per class are shown as references.

    Attributes:
        finish_requested: Set when a page asks to train. No answer is accepted afterwards.
        outcome_delivered: Set once a page has received the outcome of training.
    """

    def __init__(self, session: LabellingSession, source: ImageSet | None = None) -> None:
        self.session, self.token = session, secrets.token_urlsafe(24)
        self.finish_requested, self.outcome_delivered = threading.Event(), threading.Event()
        self._outcome: str | None = None
        self._lock = threading.Lock()
        self._source = source
        self._reference_rows = {} if source is None else select_reference_rows(source)

        self.app = app = flask.Flask(__name__, static_folder=None)
        app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES)
        app.before_request(self._check_token)
        app.after_request(_add_response_headers)
        app.register_error_handler(UserError, lambda error: ({"error": str(error)}, 409))
        app.register_error_handler(pydantic.ValidationError, lambda error: ({"error": str(error)}, 400))
        app.get("/")(render_page)
        app.get("/state")(self._get_state)
        app.get("/images/<int:row>")(self._get_image)
        app.get("/references/<int:row>")(self._get_reference)
        app.post("/answer")(self._handle_answer)
        app.post("/finish")(self._handle_finish)

    @contextlib.contextmanager
    def serve(self, port: int = 0) -> Iterator[str]:
        """Serve in a background thread, and yield the page's URL. Port 0 selects a free one."""
        logging.getLogger("werkzeug").setLevel(logging.WARNING)  # its access log would repeat the token
        server = make_server(HOST, port, self.app, threaded=True)
        thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.1}, daemon=True)
        thread.start()
        try:
            yield f"http://{HOST}:{server.port}/?token={self.token}"
        finally:
            server.shutdown()
            thread.join()

    def publish_outcome(self, text: str, timeout: float = 3) -> None:
        """Show `text` as the outcome of training, and wait up to `timeout` seconds for a page to receive it."""
        self._outcome = text
        self.outcome_delivered.wait(timeout)

    def _check_token(self) -> None:
        if not secrets.compare_digest(flask.request.args.get("token", "").encode(), self.token.encode()):
            flask.abort(403, "Open the URL that keras-disent label printed, with its token.")

    def _get_state(self) -> flask.Response:
        with self._lock:
            state: dict[str, Any] = self.session.get_state()
        outcome = self._outcome
        state |= {"references": list(self._reference_rows.items()), "training": self.finish_requested.is_set()}
        response = flask.jsonify(state | {"outcome": outcome})
        if outcome is not None:
            response.call_on_close(self.outcome_delivered.set)
        return response

    def _get_image(self, row: int) -> flask.Response:
        target = self.session.learner.target
        if row >= len(target):
            flask.abort(404)
        return _send_image(target, row, THUMBNAIL_SIDE if "thumbnail" in flask.request.args else MAX_IMAGE_SIDE)

    def _get_reference(self, row: int) -> flask.Response:
        if self._source is None or not any(row in rows for rows in self._reference_rows.values()):
            flask.abort(404)
        return _send_image(self._source, row, THUMBNAIL_SIDE)

    def _handle_answer(self) -> flask.Response:
        answer = AnswerRequest.model_validate(flask.request.get_json())
        with self._lock:
            if self.finish_requested.is_set():
                raise UserError("Training has started. Run keras-disent label again to add more labels.")
            self.session.set_answer(answer.row, answer.label, answer.expected)
        return self._get_state()

    def _handle_finish(self) -> flask.Response:
        with self._lock:
            if not any(self.session.answers.values()):
                raise UserError("There is no new label to train on yet.")
            self.finish_requested.set()
        return self._get_state()


def select_reference_rows(source: ImageSet) -> dict[str, list[int]]:
    """For each class name, up to `REFERENCES_PER_CLASS` random rows of `source`."""
    labels = source.required_labels()
    reference_rows: dict[str, list[int]] = {name: [] for name in source.class_names}
    for row in np.random.default_rng(0).permutation(len(source)).tolist():
        if len(rows := reference_rows[source.class_names[labels[row]]]) < REFERENCES_PER_CLASS:
            rows.append(row)
    return reference_rows


def _send_image(images: ImageSet, row: int, max_side: int) -> flask.Response:
    content = encode_image(images.image(row), max_side)
    return flask.Response(content, mimetype="image/webp", headers={"Cache-Control": "private, max-age=3600"})


def _add_response_headers(response: flask.Response) -> flask.Response:
    for name, value in RESPONSE_HEADERS.items():
        response.headers.setdefault(name, value)
    return response
