"""The Kubernetes provider against a real API server, with the rights that deploy/ gives it."""

import json

import pytest
from harness import ROOT, wait_until
from real_kubernetes import Kubelet, Kubernetes
from scaling import (
    GATED,
    QUICK,
    decisions,
    machine_type,
    started_trials,
    states,
    wait_for_error,
    wait_for_release,
)

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    kubernetes = Kubernetes(tmp_path_factory.mktemp("kubernetes"))
    try:
        kubernetes.start()
        kubernetes.kubectl("apply", "-f", ROOT / "deploy/kubernetes/access.yaml")
        kubernetes.kubectl("create", "serviceaccount", "default")  # A controller's job, and none runs here.
        token = kubernetes.kubectl("create", "token", "tunefork-head").stdout.strip()
        kubernetes.head = kubernetes.kubectl_as("head", token)
        yield kubernetes
    finally:
        kubernetes.close()


@pytest.fixture
def start_head(kubernetes, start_cluster):
    clusters = []

    def start(types=None, config=None, more=""):
        provider = f"""
            [providers.kubernetes]
            kubectl = {json.dumps(kubernetes.head)}
            namespace = "tunefork"
            image = "tunefork"
            pod.securityContext = {{ runAsNonRoot = true, seccompProfile = {{ type = "RuntimeDefault" }} }}
            {more}
        """
        clusters.append(start_cluster(config=config or QUICK + provider + types))
        kubernetes.kubectl(
            "create", "secret", "generic", "tunefork-token", f"--from-file={clusters[-1].state}/token"
        )
        return clusters[-1]

    yield start
    for cluster in clusters:
        cluster.head.stop()
    kubernetes.kubectl("delete", "pods,secrets", "--all", "--force")


@pytest.fixture
def kubelet(kubernetes, start_head, tmp_path):
    kubelet = Kubelet(kubernetes, tmp_path / "node")
    yield kubelet
    kubelet.close()


def test_pods_run_the_trials_outlive_a_killed_head_and_are_deleted(kubernetes, start_head, kubelet, scripts):
    cluster = start_head(machine_type("small", "kubernetes", most=5))
    run = scripts.start(GATED, 2, env=cluster.env)
    wait_until(lambda: started_trials(scripts) == 2, "both trials")

    cluster.restart_head()
    (scripts.folder / "gate").touch()

    assert run.wait().result["errors"] == 0
    wait_for_release(cluster)
    assert (len(kubelet.pods), started_trials(scripts), kubernetes.pods()) == (2, 2, [])
    assert (cluster.state / "token").read_text().split("-")[1] not in json.dumps(kubelet.pods)


def test_the_example_configuration_makes_pods_that_the_cluster_accepts(kubernetes, start_head):
    example = (ROOT / "deploy/config/kubernetes.toml").read_text()
    kubectl = f"[providers.kubernetes]\nkubectl = {json.dumps(kubernetes.head)}"
    cluster = start_head(config=example.replace("[providers.kubernetes]", kubectl) + "min = 1\n")

    wait_until(lambda: states(cluster) == ["queued (Pending)"], "the pod")

    [spec] = [pod["spec"] for pod in kubernetes.pods()]
    resources = spec["containers"][0]["resources"]
    assert resources["limits"] == {"memory": "48Gi", "nvidia.com/gpu": "1"}
    assert resources["requests"]["cpu"] == "6"
    assert "nvidia.com/gpu" in [toleration["key"] for toleration in spec["tolerations"]]
    assert spec["automountServiceAccountToken"] is False


def test_a_pod_that_fails_shows_why_and_is_deleted(kubernetes, start_head, kubelet):
    types = machine_type("small", "kubernetes", more="min = 1")
    cluster = start_head(types, more='worker = ["tunefork-worker", "--no-such-flag"]')
    assert "Failed" in wait_for_error(cluster, "--no-such-flag")
    wait_until(lambda: "-1 is gone" in decisions(cluster), "the pod to go")
    assert not any(pod["metadata"]["name"].endswith("-1") for pod in kubernetes.pods())


def test_a_pod_that_the_cluster_refuses_shows_the_clusters_words(start_head):
    cluster = start_head(machine_type("small", "kubernetes", more="min = 1\npod.hostPID = true"))
    wait_for_error(cluster, "violates PodSecurity")


def test_the_head_may_handle_pods_in_its_namespace_and_nothing_else(kubernetes):
    def may(*question):
        return kubernetes.kubectl(
            "auth", "can-i", *question, user=kubernetes.head, check=False
        ).stdout.strip()

    assert may("create", "pods") == "yes"
    assert may("get", "secrets") == "no"
    assert may("create", "pods", "--subresource=exec") == "no"
    assert may("create", "pods", "--namespace=default") == "no"


def test_the_heads_manifest_is_accepted_without_a_warning(kubernetes):
    # The namespace warns of templates that it would refuse as pods.
    assert kubernetes.kubectl("apply", "-f", ROOT / "deploy/kubernetes/head.yaml").stderr == ""
