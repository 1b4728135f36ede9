"""The chart's objects, and what a real API server makes of them."""

import copy
from pathlib import Path

import pytest
import yaml

from tests.deploy.api_server import running_api_server
from tests.deploy.helm import RefusedError, pod_of, selects, server_of, template

EVERY_VALUE = f"--values={Path(__file__).with_name('every-value.yaml')}"
VARIANTS = {
    "default": [],
    "cpu": ["--values=values-cpu.yaml"],
    "everything": ["--values=values-sidecar.yaml", EVERY_VALUE],
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with running_api_server(tmp_path_factory.mktemp("cluster")) as api:
        yield api


@pytest.fixture(scope="module")
def everything(render):
    return render(*VARIANTS["everything"])


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_api_server_accepts_every_object_and_its_pod(render, api, variant):
    objects = render(*VARIANTS[variant])
    assert len(objects) == (8 if variant == "everything" else 4)
    for doc in [*objects.values(), pod_of(objects["Deployment"])]:
        assert api.create(doc) is None


def test_the_longest_release_name_gives_valid_and_distinct_names(chart, api):
    release = "r" * 53
    api.helm("install", release, chart, "--set=service.type=ClusterIP")
    assert api.complaint(f"/api/v1/namespaces/restricted/services/{release}-narr-vip") is None


def test_the_load_test_job_is_accepted_and_a_lax_pod_is_not(root, api):
    job = yaml.safe_load((root / "deploy/ghz/job.yaml").read_text())
    assert api.create(job) is None
    lax = copy.deepcopy(pod_of(job))
    assert api.create(lax) is None
    del lax["spec"]["securityContext"]
    assert "violates PodSecurity" in api.create(lax)


@pytest.mark.parametrize("values", ["reset-values", "reset-then-reuse-values"])
def test_an_upgrade_from_the_release_changes_only_the_image_and_a_path_and_can_add_any_setting(
    api, chart, released_chart, render, values
):
    name = f"narrowcast-{values}"
    api.helm("install", name, released_chart)
    before = api.deployment(name)["spec"]
    api.helm("upgrade", name, chart, f"--{values}")
    after = api.deployment(name)["spec"]
    old, new = (server_of(spec["template"]["spec"]) for spec in (before, after))
    assert [variable["name"] for variable in new["env"]] == ["LD_LIBRARY_PATH"]
    old |= {"image": new["image"], "env": new["env"]}
    assert (after["selector"], after["template"]) == (before["selector"], before["template"])
    assert after["minReadySeconds"] == render()["Deployment"]["spec"]["minReadySeconds"]

    api.helm("upgrade", name, chart, EVERY_VALUE, f"--set=serviceAccount.name={name}")
    assert api.deployment(name)["spec"]["template"]["spec"]["serviceAccountName"] == name


def test_the_gpu_is_asked_for_unless_it_is_turned_off(render):
    for options, gpu in (([], True), (VARIANTS["cpu"], False)):
        objects = render(*options)
        pod = pod_of(objects["Deployment"])["spec"]
        server = pod["containers"][0]
        assert pod.get("runtimeClassName") == ("nvidia" if gpu else None)
        assert server["resources"]["limits"].get("nvidia.com/gpu") == (1 if gpu else None)
        assert ("--device=gpu" if gpu else "--device=cpu") in server["args"]
        assert objects["Service"]["spec"]["clusterIP"] == "None"


def test_the_settings_reach_the_servers_pod(everything):
    pod = pod_of(everything["Deployment"])["spec"]
    server = server_of(pod)
    assert server["image"] == "narrowcast@sha256:" + "0123456789abcdef" * 4
    assert {"--log_level=debug", "--log_format=json", "--transport=grpc"} < set(server["args"])
    names = [variable["name"] for variable in server["env"]]
    assert names == ["LD_LIBRARY_PATH", "GRPC_VERBOSITY", "NODE"]
    assert pod["priorityClassName"] == "urgent"
    assert pod["securityContext"] == {
        "runAsNonRoot": True,
        "runAsUser": 1000650000,
        "runAsGroup": 65532,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert server["securityContext"]["runAsGroup"] == 2000
    assert server["securityContext"]["readOnlyRootFilesystem"]
    assert [spread["labelSelector"] for spread in pod["topologySpreadConstraints"]] == [
        everything["Deployment"]["spec"]["selector"],
        {"matchLabels": {"team": "serving"}},
    ]


def test_a_gpu_pod_looks_where_gke_puts_the_driver_unless_it_is_given_a_path(render):
    def env(*options):
        return server_of(pod_of(render(*options)["Deployment"])["spec"]).get("env")

    assert env() == [{"name": "LD_LIBRARY_PATH", "value": "/usr/local/nvidia/lib64"}]
    own = "--set=env[0].name=LD_LIBRARY_PATH,env[0].value=/mine"
    assert env(own) == [{"name": "LD_LIBRARY_PATH", "value": "/mine"}]
    assert env(*VARIANTS["cpu"]) is None


def test_the_server_is_a_native_sidecar_to_its_clients_and_only_to_them(chart, render):
    pod = pod_of(render("--values=values-sidecar.yaml")["Deployment"])["spec"]
    assert [(c["name"], c["restartPolicy"]) for c in pod["initContainers"]] == [
        ("server", "Always")
    ]
    assert [container["name"] for container in pod["containers"]] == ["client"]
    alone = template(chart, "--set=regions.enabled=true", "--kube-version=1.28.0")
    assert "initContainers" not in pod_of(alone["Deployment"])["spec"]
    with pytest.raises(RefusedError, match=r"needs Kubernetes 1\.29, and this is v1\.28\.0"):
        template(chart, "--values=values-sidecar.yaml", "--kube-version=1.28.0")


def test_a_numeric_tag_in_a_file_gets_no_exponent(render, tmp_path):
    (tmp_path / "values.yaml").write_text("image: {tag: 20240101}")
    pod = pod_of(render(f"--values={tmp_path}/values.yaml")["Deployment"])
    assert pod["spec"]["containers"][0]["image"] == "narrowcast:20240101"


def test_labels_reach_every_object_and_no_selector(render, everything):
    for doc in everything.values():
        assert selects({"team": "inference", "cost-centre": "20240101"}, doc)
    assert selects({"team": "serving", "cost-centre": "20240101"}, pod_of(everything["Deployment"]))
    plain = render()
    for kind in ("Deployment", "Service", "PodDisruptionBudget"):
        assert everything[kind]["spec"]["selector"] == plain[kind]["spec"]["selector"]


@pytest.mark.parametrize(
    ("setting", "used", "created"),
    [("create=true", "narrowcast", True), ("name=mine", "mine", False)],
)
def test_a_service_account_is_created_or_only_named(render, setting, used, created):
    objects = render(f"--set=serviceAccount.{setting},serviceAccount.annotations.role=reader")
    for pod in (pod_of(objects["Deployment"]), objects["Pod"]):
        assert pod["spec"]["serviceAccountName"] == used
        assert pod["spec"]["automountServiceAccountToken"] is False
    assert ("ServiceAccount" in objects) == created
    if created:
        account = objects["ServiceAccount"]["metadata"]
        assert (account["name"], account["annotations"]) == (used, {"role": "reader"})


def test_a_service_type_adds_a_service_with_the_annotations_and_no_metrics(render, everything):
    headless, added = everything["Service"], everything["Service/narrowcast-vip"]
    assert headless["spec"]["clusterIP"] == "None"
    assert "annotations" not in headless["metadata"]
    assert added["metadata"]["annotations"] == {"example.com/internal": "true"}
    assert added["spec"]["type"] == "LoadBalancer"
    assert added["spec"]["selector"] == headless["spec"]["selector"]
    assert [port["name"] for port in added["spec"]["ports"]] == ["grpc"]
    alone = render("--set=service.annotations.owner=me")["Service"]
    assert alone["metadata"]["annotations"] == {"owner": "me"}


def test_nothing_takes_the_test_pod_for_a_server(everything):
    assert everything["Pod"]["metadata"]["annotations"]["helm.sh/hook"] == "test"
    for selector in (
        everything["Service"]["spec"]["selector"],
        everything["Deployment"]["spec"]["selector"]["matchLabels"],
        everything["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"],
    ):
        assert selects(selector, pod_of(everything["Deployment"]))
        assert not selects(selector, everything["Pod"])


def test_a_closed_network_policy_admits_only_the_test_pod_and_only_while_it_is_enabled(render):
    closed = '--set-json=networkPolicy={"enabled": true, "clients": [], "scrapers": []}'
    objects = render(closed)
    [rule] = objects["NetworkPolicy"]["spec"]["ingress"]
    assert rule["ports"] == [{"port": 50051}]
    [peer] = rule["from"]
    assert selects(peer["podSelector"]["matchLabels"], objects["Pod"])
    assert not selects(peer["podSelector"]["matchLabels"], pod_of(objects["Deployment"]))

    objects = render(closed, "--set=tests.enabled=false")
    assert "Pod" not in objects
    assert not objects["NetworkPolicy"]["spec"]["ingress"]
