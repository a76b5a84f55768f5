"""HTTP: the one place that retries, and that turns answers into exceptions."""

from collections.abc import Callable, Iterator
from typing import Any

import httpx
import tenacity
from pydantic import BaseModel

from unbraid.errors import Problem, ServerError, Unavailable
from unbraid_compute.errors import InvalidInput


class Transport:
    def __init__(self, url: str, token: str, patience: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise InvalidInput(f"url: {url!r} must start with http:// or https://.")
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("token: it has characters that no token has. Copy it again.")
        self.url, self.token, self._patience = url, token, patience
        self._answered = False
        # A local server needs no certificates, and its token must not pass through a proxy.
        local = url.startswith("http:") and httpx.URL(url).host in ("127.0.0.1", "localhost", "::1")
        self._http = httpx.Client(
            base_url=f"{url}/v1",
            headers={"Authorization": f"Bearer {token}"},
            timeout=httpx.Timeout(600, connect=10),
            verify=not local,
            trust_env=not local,
        )

    def once(self, method: str, path: str, **options: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise Unavailable(f"{self.url} does not answer: {error}") from error
        self._answered = True
        if response.is_success:
            return response
        if response.headers.get("content-type") == "application/problem+json":
            raise Problem.model_validate_json(response.content).error()
        kind = Unavailable if response.status_code in (502, 503, 504) else ServerError
        raise kind(f"{self.url} answered {response.status_code} {response.reason_phrase}.")

    def retrying[Output](self, action: Callable[[], Output]) -> Output:
        """Outlast a restart of the server. An address that never answered is given up soon."""

        def enough(state: tenacity.RetryCallState) -> bool:
            if self._answered:
                return state.idle_for >= self._patience
            return (state.seconds_since_start or 0) > 3

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=enough,
            wait=tenacity.wait_exponential(0.05, max=2),
            reraise=True,
        )(action)

    def send(self, method: str, path: str, **options: Any) -> httpx.Response:
        """For requests that do no harm when they arrive twice."""
        return self.retrying(lambda: self.once(method, path, **options))

    def get[Reply: BaseModel](self, reply: type[Reply], path: str, **parameters: Any) -> Reply:
        return reply.model_validate_json(self.send("GET", path, params=parameters).content)

    def post[Reply: BaseModel](
        self, reply: type[Reply], path: str, body: BaseModel | None, **options: Any
    ) -> Reply:
        content = body and body.model_dump(mode="json")
        return reply.model_validate_json(self.send("POST", path, json=content, **options).content)

    def pages[Reply: BaseModel](
        self, reply: type[Reply], path: str, **parameters: Any
    ) -> Iterator[Reply]:
        parameters = {name: value for name, value in parameters.items() if value is not None}
        while True:
            page = self.send("GET", path, params=parameters).json()
            yield from map(reply.model_validate, page["items"])
            if page["next"] is None:
                return
            parameters["after"] = page["next"]

    def close(self) -> None:
        self._http.close()
