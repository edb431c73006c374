"""Saying why MLflow failed, without the secrets that its messages may hold."""

import os
import re
from urllib.parse import unquote, urlsplit

SECRET_NAME = re.compile("PASSWORD|TOKEN|SECRET|CONNECTION_STRING|ACCESS_KEY")
LONGEST = 400


def without_credentials(uri: str) -> str:
    parts = urlsplit(uri)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}" if parts.netloc else uri


def explain(error: BaseException) -> str:
    text = re.sub(r"://\S*@", "://", " ".join(str(error).split()))
    text = re.sub(r"\?\w[\w-]*=[^\s'\")]*", "", text)  # a query may be signed
    typed = os.environ.get("MLFLOW_TRACKING_URI", "").partition("://")[2].rpartition("@")[0].partition(":")[2]
    secrets = [
        typed,
        unquote(typed),
        *(value for name, value in os.environ.items() if SECRET_NAME.search(name)),
    ]
    for secret in secrets:
        text = text.replace(secret, "***") if len(secret) > 3 else text
    if len(text) > LONGEST:  # the cause is often at the end
        text = f"{text[: LONGEST // 2]} … {text[-LONGEST // 2 :]}"
    return text or type(error).__name__
