"""Other projects' libraries and programs: PyJWT, jose, jsonpatch, OpenAPI tools, nginx and Tesseron's SDK."""

import asyncio
import contextlib
import json
import os
import random
import subprocess
import sys
import time

import httpx
import jsonpatch
import jwt
import openapi_spec_validator
from conftest import CHECKOUT, until
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from tidings_client import ConnectionLost, Refused, connect
from websockets.sync.client import connect as open_socket


def from_pyjwt():
    keys = {
        "RS256": rsa.generate_private_key(65537, 2048),
        "ES256": ec.generate_private_key(ec.SECP256R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
    }
    public = [
        {**jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True), "kid": name} for name, key in keys.items()
    ]
    claims = {"sub": "a", "exp": int(time.time()) + 600}
    return {"keys": public, "tokens": [jwt.encode(claims, key, name, headers={"kid": name}) for name, key in keys.items()]}


def test_a_jwks_and_tokens_of_each_algorithm_from_pyjwt_and_jose(rig):
    from_jose = json.loads(subprocess.check_output(["node", CHECKOUT / "clients/typescript/test/mint.js"]))
    for made, other in [(from_pyjwt(), from_jose), (from_jose, from_pyjwt())]:
        (rig.folder / "jwks").write_text(json.dumps({"keys": made["keys"]}))
        server = rig.serve("--jwks-file=jwks")

        def answer(token, url=server.url):
            return httpx.get(f"{url}/resources?tkn={token}", trust_env=False)

        assert [answer(token).status_code for token in made["tokens"]] == [200, 200, 200]
        assert [answer(token).status_code for token in other["tokens"]] == [401, 401, 401]
        # The RSA key's id, under the header of another algorithm; and its public part as an HMAC secret.
        rsa_key, claims = made["keys"][0], made["tokens"][1].split(".", 1)[1]
        header = jwt.utils.base64url_encode(json.dumps({"alg": "ES256", "kid": rsa_key["kid"]}).encode()).decode()
        assert "algorithm" in answer(f"{header}.{claims}").json()["error"]
        confused = jwt.encode({"sub": "a", "exp": time.time() + 600}, rsa_key["n"], headers={"kid": rsa_key["kid"]})
        assert answer(confused).status_code == 401

        (rig.folder / "jwks").write_text(json.dumps({"keys": made["keys"][1:]}))
        until("the revocation", lambda made=made, answer=answer: answer(made["tokens"][0]).status_code == 401)
        assert answer(made["tokens"][2]).status_code == 200


def test_a_token_of_the_algorithm_ed25519_and_a_jwks_with_unusable_keys(rig):
    key = ed25519.Ed25519PrivateKey.generate()
    eddsa = jwt.get_algorithm_by_name("EdDSA")
    unusable = [{"kty": "EC", "crv": "P-256", "x5c": ["AA=="]}, {"kty": "OKP", "crv": "Ed25519", "x": "!"}, {"kid": 1}, None]
    for name_in_key in ["Ed25519", "EdDSA"]:
        public = {**eddsa.to_jwk(key.public_key(), as_dict=True), "alg": name_in_key}
        (rig.folder / "jwks").write_text(json.dumps({"keys": [*unusable, public]}))
        server = rig.serve("--jwks-file=jwks")
        parts = [{"alg": "Ed25519"}, {"sub": "a", "exp": time.time() + 600}]
        signed = b".".join(jwt.utils.base64url_encode(json.dumps(part).encode()) for part in parts)
        for signer, status in [(key, 200), (ed25519.Ed25519PrivateKey.generate(), 401)]:
            token = (signed + b"." + jwt.utils.base64url_encode(signer.sign(signed))).decode()
            assert httpx.get(f"{server.url}/resources?tkn={token}", trust_env=False).status_code == status


def random_value(dice, depth):
    match dice.randrange(5 if depth else 3):
        case 3:
            return [random_value(dice, depth - 1) for _ in range(dice.randrange(5))]
        case 4:
            return {key: random_value(dice, depth - 1) for key in dice.sample(["a", "b/c", "~", "", "0"], 3)}
    return dice.choice([None, True, 1, 10**25, "x"])


def test_pythons_json_patch_library_agrees_with_every_patch(rig):
    server, dice = rig.serve(), random.Random(1)
    with open_socket(f"ws://127.0.0.1:{server.port}/?tkn=publisher", proxy=None) as socket:
        for method, params in [
            ("initialize", {"protocolVersions": ["1.0.0"], "clientId": "c"}),
            ("resources/subscribe", {"pattern": "r", "subscriptionId": "s", "patches": True}),
        ]:
            socket.send(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
            socket.recv(60)
        known = None
        for number in range(500):
            value = {"tree": [random_value(dice, 3) for _ in range(dice.randrange(3))], "ballast": "x" * 20_000}
            server.http.put("/resources/r", json=value)
            update = json.loads(socket.recv(60))["params"]
            known = jsonpatch.apply_patch(known, update["patch"]) if number else update["value"]
            assert json.dumps(known, sort_keys=True) == json.dumps(value, sort_keys=True)


def test_the_openapi_document_is_valid(rig):
    openapi_spec_validator.validate(rig.serve().http.get("/openapi.json").json())


USING_THE_GENERATED_CLIENT = """
import importlib, io, sys
from generated import AuthenticatedClient, models, types

client = AuthenticatedClient(sys.argv[1], "publisher", httpx_args={"trust_env": False})
file = sys.argv[2].lstrip("/") + "/f"

def call(operation, *path, **arguments):
    return importlib.import_module(f"generated.api.default.{operation}").sync_detailed(*path, client=client, **arguments)

revision = int(call("publish_resource", "a/b", body={"n": 1}, if_revision=0).headers["tidings-revision"])
assert call("read_resource", "a/b").parsed == {"n": 1}
assert call("publish_resource", "a/b", body=2, if_revision=0).parsed.revision == revision
assert call("publish_lines", "a/b", body=types.File(io.BytesIO(b"3\\n4\\n"))).status_code == 204
assert [resource.name for resource in call("list_resources", stale=True).parsed.resources] == ["a/b"]
cursor = call("get_changes").parsed.cursor
assert call("remove_resource", "a/b").status_code == 204
assert call("get_changes", since=cursor, wait_ms=60_000).parsed.resources == ["a/b"]
assert call("write_file", file, body=types.File(io.BytesIO(b"\\xff"))).status_code == 201
assert call("read_file", file).parsed.payload.read() == b"\\xff"
assert call("delete_file", file).status_code == 204
assert call("get_news", body=models.NewsRequest(reader="r")).parsed.fresh
assert call("get_status").parsed.to_dict()["version"]
assert call("explain_path", path="f").status_code == 200
"""


def test_a_client_that_is_generated_from_the_openapi_document_works(rig):
    server, tools = rig.serve(), os.environ["OPENAPI_TOOLS"]
    (rig.folder / "openapi.json").write_text(server.http.get("/openapi.json").text)
    options = {"check": True, "cwd": rig.folder, "env": {"PATH": tools}}
    generate = ["generate", "--path=openapi.json", "--meta=none", "--output-path=generated", "--fail-on-warning"]
    subprocess.run([f"{tools}/openapi-python-client", *generate], **options)
    subprocess.run([f"{tools}/python", "-c", USING_THE_GENERATED_CLIENT, server.url, rig.root], **options)


def test_an_app_serves_fifty_agents_on_three_replicas_through_kill_9_of_its_replica_and_of_nats(rig):
    rig.run(sys.executable, CHECKOUT / "examples/deploys.py", stdout=subprocess.DEVNULL)
    nats = rig.nats()
    replicas = [rig.serve("--nats", nats.url, "--attach=Deploys")]
    until("the app", lambda: replicas[0].http.get("/resources/deploys__state").is_success)
    replicas += [rig.serve("--nats", nats.url, "--attach=Deploys") for _ in range(2)]
    url = rig.nginx(*(replica.port for replica in replicas))
    live = {}

    async def follow(number):
        async with connect(url, token="publisher") as tidings:
            async for update in tidings.follow("deploys__state"):
                live[number] = update.value and update.value["live"]

    async def roll_out(tidings, tag):
        while True:
            with contextlib.suppress(ConnectionLost, Refused):
                await tidings.invoke("deploys__deploy", {"tag": tag}, confirm=lambda _: True)
                break
            await asyncio.sleep(0.1)
        await asyncio.to_thread(until, f"all to have {tag}", lambda: list(live.values()) == [tag] * 50)

    async def test():
        async with asyncio.timeout(180), connect(url, token="publisher") as tidings:
            agents = [asyncio.create_task(follow(number)) for number in range(50)]
            await roll_out(tidings, "v1")
            assert all(replica.metric("sessions") > 10 for replica in replicas)
            assert [(await tidings.read("deploys__state"))["live"] for _ in range(6)] == ["v1"] * 6
            assert [(await tidings.news("r")).fresh for _ in range(4)] == [True, False, False, False]
            replicas[0].kill()
            await roll_out(tidings, "v2")
            nats.kill()
            await asyncio.to_thread(until, "a replica to notice", lambda: replicas[1].http.get("/readyz").status_code == 503)
            nats.start()
            await roll_out(tidings, "v3")
            for agent in agents:
                assert agent.cancel()

    asyncio.run(test())
