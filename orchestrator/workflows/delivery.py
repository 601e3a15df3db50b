"""The gate through which a night's summary leaves: to a chat, and to a file.

The chat's URL is the credential, so it is read from a variable and never shown.
"""

import json
import os
import re
import time
import urllib.request
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from orchestrator.errors import UsageError
from orchestrator.redaction import redacted

VARIABLE = "ORCHESTRATOR_WEBHOOK_URL"
ATTEMPTS, PAUSE_S, TIMEOUT_S = 3, 2, 20
MOST_CHARS = 16_000  # what Mattermost takes; Slack and Teams take more


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """It would follow with a GET, without the summary, and call that a success."""

    def redirect_request(self, *_: object) -> None:
        return None


class Delivery:
    def __init__(self) -> None:
        self._url = os.environ.get(VARIABLE, "").strip()
        if self._url and not re.fullmatch(r"https?://[^/@\s]+(/[!-~]*)?", self._url):
            raise UsageError(
                f"{VARIABLE} must be an http(s) URL without spaces or a user name; correct or unset it"
            )

    def deliver(self, summary: str, file: Path | None) -> list[str]:
        """Returns what went wrong."""
        summary = redacted(summary)
        problems = [self._post(summary)]
        try:
            if file:
                file.write_text(summary, encoding="utf-8")
        except OSError as error:
            problems.append(f"cannot write the summary: {error}")
        return [problem for problem in problems if problem]

    def _post(self, markdown: str) -> str | None:
        if not self._url:
            return None
        # Slack takes no notice of a backslash before <!channel>.
        body = json.dumps({"text": markdown.replace("\\<", "&lt;")[:MOST_CHARS]}).encode()
        request = urllib.request.Request(self._url, body, {"Content-Type": "application/json"})
        for attempt in range(ATTEMPTS):
            time.sleep(attempt * PAUSE_S)
            try:
                urllib.request.build_opener(_NoRedirect).open(request, timeout=TIMEOUT_S).close()
                return None
            except HTTPError as error:
                problem = f"HTTP {error.code}"
                if error.code in range(300, 400):
                    problem += f", a redirect; set {VARIABLE} to the final address"
                if error.code < 500 and error.code != 429:
                    break
            except (OSError, HTTPException) as error:
                problem = type(getattr(error, "reason", error)).__name__
        return f"the webhook did not take the summary: {problem}"
