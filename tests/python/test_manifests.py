"""The files in docker/ that need a container runtime to run: held against their schemas, and their settings tried."""

import httpx
import kubernetes_validate
import pytest
import yaml
from conftest import BINARY, CHECKOUT, KEY, free_port, is_listening, until

MANIFESTS = ["kubernetes.yaml", "kubernetes.replicas.yaml"]


def objects_in(file):
    return list(yaml.safe_load_all((CHECKOUT / "docker" / file).read_text()))


def pods_in(objects):
    return [item["spec"]["template"] for item in objects if "template" in item["spec"]]


@pytest.mark.parametrize("file", MANIFESTS)
def test_a_manifest_is_valid_and_defines_what_it_names(file):
    objects = objects_in(file)
    for item in objects:
        kubernetes_validate.validate(item, "1.35", strict=True)
    claims = {item["metadata"]["name"] for item in objects if item["kind"] == "PersistentVolumeClaim"}
    volumes = [volume for pod in pods_in(objects) for volume in pod["spec"].get("volumes", [])]
    assert {volume["persistentVolumeClaim"]["claimName"] for volume in volumes if "persistentVolumeClaim" in volume} == claims
    labels = [pod["metadata"]["labels"] for pod in pods_in(objects)]
    assert [item["spec"]["selector"] for item in objects if item["kind"] == "Service"] == labels


@pytest.mark.parametrize("file", MANIFESTS)
def test_a_server_with_a_manifests_settings_passes_its_probes(rig, file):
    container = pods_in(objects_in(file))[0]["spec"]["containers"][-1]
    (rig.folder / "signing-key").write_text(KEY)
    (rig.folder / "publish-token").write_text("publisher")
    places = {"/secrets": str(rig.folder), "/data": str(rig.folder / "data"), "nats://tidings-nats:4222": rig.nats().url}
    environment = {}
    for variable in container["env"]:
        environment[variable["name"]] = variable["value"]
        for in_pod, here in places.items():
            if variable["value"].startswith(in_pod):
                environment[variable["name"]] = variable["value"].replace(in_pod, here)
    port = free_port()
    rig.run(BINARY, "serve", rig.root, f"--listen=127.0.0.1:{port}", env=environment)
    until("the server", lambda: is_listening(port))
    for probe in ["livenessProbe", "readinessProbe"]:
        assert httpx.get(f"http://127.0.0.1:{port}{container[probe]['httpGet']['path']}", trust_env=False).status_code == 200


def test_each_compose_file_has_a_name_of_its_own():
    names = [objects_in(file)[0]["name"] for file in ["compose.yaml", "compose.replicas.yaml"]]
    assert len(set(names)) == 2
