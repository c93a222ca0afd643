"""An OpenID Connect issuer on loopback: a discovery document, a key set, and tokens signed on request."""

import asyncio
import time
from contextlib import ExitStack
from functools import cache

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from gateway.asgi import Answer, json_answer
from tests.support.stack import serving

AUDIENCE = "icebin"
DISCOVERY = "/.well-known/openid-configuration"


@cache
def private_key(name, algorithm="RS256"):
    """The same for the same name, since RSA keys are slow to make."""
    if algorithm == "EdDSA":
        return ed25519.Ed25519PrivateKey.generate()
    if algorithm == "ES256":
        return ec.generate_private_key(ec.SECP256R1())
    return rsa.generate_private_key(65537, 2048)


def as_jwk(name, key, algorithm="RS256"):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key, as_dict=True) | {"kid": name}


class Issuer:
    """`Stack(folder, oidc=issuer.settings)` accepts its tokens. It starts with the key "first"."""

    def __init__(self, **tls):
        self.keys, self.requests = {}, []
        # By path: what to answer in place of the usual.
        self.answers = {}
        self.hanging = False
        self._tls, self._exits = tls, ExitStack()
        self.publish("first")

    def __enter__(self):
        url = self._exits.enter_context(serving(self._answer, **self._tls))
        self.url = self.name = url.replace("http:", "https:") if self._tls else url
        return self

    def __exit__(self, *_):
        self.hanging = False
        self._exits.close()

    @property
    def settings(self):
        return {"issuer": self.name, "audience": AUDIENCE}

    def publish(self, name, algorithm="RS256"):
        self.keys[name] = as_jwk(name, private_key(name, algorithm).public_key(), algorithm)

    def claims(self, subject="ana", **claims):
        """A claim given as None is left out."""
        usual = {"iss": self.name, "aud": AUDIENCE, "sub": subject, "exp": int(time.time()) + 600}
        return {name: value for name, value in (usual | claims).items() if value is not None}

    def token(self, subject="ana", *, key="first", algorithm="RS256", headers=None, **claims):
        headers = {"kid": key} if headers is None else headers
        return jwt.encode(self.claims(subject, **claims), private_key(key, algorithm), algorithm, headers)

    async def _answer(self, scope, _receive, send):
        self.requests.append(scope["path"])
        while self.hanging:
            await asyncio.sleep(0.02)
        usual = {
            DISCOVERY: json_answer(200, {"issuer": self.name, "jwks_uri": f"{self.url}/keys"}),
            "/keys": json_answer(200, {"keys": list(self.keys.values())}),
        }
        await (usual | self.answers).get(scope["path"], Answer(404, [])).send_to(send)
