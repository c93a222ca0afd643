"""An upstream that authorizes each caller. A caller's token is their name."""

import json
from collections import defaultdict
from urllib.parse import unquote_plus

from gateway.asgi import json_answer
from tests.support.vendors import Vendor, WithViews, error


class Grants(Vendor):
    """Allows everything but what `deny` forbids. Like Polaris, it lists tables that it will not load."""

    def __init__(self, catalog):
        super().__init__(WithViews(catalog))
        self._denied = defaultdict(set)
        # Whether a table that does not exist gets 403, for all but callers without a token.
        self.hides_absence = False

    def deny(self, caller, right, what):
        """Forbids "list", "load" or "rename" on a namespace, a dotted name or a table's UUID."""
        self._denied[caller].add((right, str(what)))

    async def answer(self, call):
        if call.token == "expired":
            return error(401, "NotAuthorizedException")
        match call.method, [unquote_plus(part).replace("\x1f", ".") for part in call.path.split("/")]:
            case "GET", ["namespaces", namespace, "tables" | "views"]:
                return self._refusal(call, "list", namespace) or await super().answer(call)
            case "GET" | "HEAD", ["namespaces", namespace, "tables" | "views", name]:
                answer = await super().answer(call.but("GET"))
                if answer.status == 404 and self.hides_absence and call.token:
                    return error(403, "ForbiddenException")
                metadata = json.loads(answer.body).get("metadata", {})
                uuid = metadata.get("table-uuid") or metadata.get("view-uuid")
                refusal = self._refusal(call, "load", f"{namespace}.{name}", namespace, uuid)
                return refusal or await super().answer(call)
            case "POST", ["tables" | "views", "rename"]:
                source, to = call.json["source"], ".".join(call.json["destination"]["namespace"])
                return self._refusal(call, "rename", source["name"], to) or await super().answer(call)
        return await super().answer(call)

    def _refusal(self, call, right, *subjects):
        if not any((right, subject) in self._denied[call.token] for subject in subjects):
            return None
        said = {"message": f"May not {right} {subjects[0]}", "type": "ForbiddenException", "code": 403}
        return json_answer(403, {"error": said})
