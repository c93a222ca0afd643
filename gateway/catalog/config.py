"""The answer to `/v1/config`: what Icebin learns from the upstream's, and what it tells clients instead."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

import orjson

from gateway.asgi import Answer
from gateway.catalog import client_deletes, routes
from gateway.catalog.addresses import Readdresser
from gateway.catalog.request import Request
from lifecycle.errors import BadInput
from lifecycle.runtime import Runtime
from lifecycle.text.durations import parse_duration
from lifecycle.upstream.http import json_object
from lifecycle.upstream.warehouses import normal_prefix

LIFETIME = "idempotency-key-lifetime"


class Config:
    def __init__(self, runtime: Runtime) -> None:
        self._upstream, self._settings = runtime.upstream, runtime.settings.gateway
        self._upstream_urls = {str(runtime.settings.upstream.url), *runtime.settings.upstream.aliases}
        # The prefixes under which the upstream honours keys itself.
        self._honouring: set[str] = set()

    def rewritten(self, request: Request, answer: Answer) -> Answer:
        if answer.status != 200:
            return answer
        config = json_object(answer.body)
        parts = [part for name in ("overrides", "defaults") if isinstance(part := config.get(name), dict)]
        for part in parts:
            # The client already has the right address: the one at which it asked.
            if isinstance(uri := part.pop("uri", None), str):
                self._upstream_urls.add(uri.rstrip("/"))
        self._upstream.learn_separator(config)
        self._advertise_keys(config, next((str(part["prefix"]) for part in parts if "prefix" in part), ""))
        for part in parts:
            part.update(self.readdresser(request).settings(part))
        # Without a list, clients assume the usual routes; with this alone in it, they would assume none.
        if isinstance(listed := config.get("endpoints"), list) and listed and routes.EVENTS not in listed:
            listed.append(routes.EVENTS)
        if defaults := client_deletes.config_defaults(self._settings):
            config["defaults"] = (config.get("defaults") or {}) | defaults
        return replace(answer, body=orjson.dumps(config))

    def readdresser(self, request: Request) -> Readdresser:
        return Readdresser(request, self._settings.public_url, self._upstream_urls)

    def upstream_honours_keys(self, prefix: str) -> bool:
        return prefix in self._honouring

    def _advertise_keys(self, config: dict[str, Any], prefix: str) -> None:
        """Drops are always Icebin's and the rest may be the upstream's, so the shorter time holds for all."""
        try:
            theirs = parse_duration(str(config.pop(LIFETIME, 0)))
        except BadInput:
            theirs = timedelta(0)
        (self._honouring.add if theirs else self._honouring.discard)(normal_prefix(prefix.strip("/")))
        if self._settings.advertise_keys:
            own = self._settings.key_lifetime
            seconds = max(1, int(min(own, theirs or own).total_seconds()))
            config[LIFETIME] = f"PT{seconds}S" if seconds % 60 else f"PT{seconds // 60}M"
