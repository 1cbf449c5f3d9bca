//! Machines as pods, through `kubectl`, which already knows how to log in to the user's cluster.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use tunefork_core::autoscale::{Life, Listed};

use super::run::{Call, Failure};
use super::site::{Order, Site};
use crate::config::values::Words;

const HEAD_LABEL: &str = "tunefork-head";
const TOKEN_FOLDER: &str = "/run/secrets/tunefork";
const STATE_FOLDER: &str = "/var/lib/tunefork";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    image: String,
    namespace: Option<String>,
    /// Holds the token under the key `token`.
    secret: Option<String>,
    kubectl: Option<Words>,
    worker: Option<Words>,
    /// Merged into the pod's spec.
    pod: Option<toml::Table>,
    /// Merged into the worker's container.
    container: Option<toml::Table>,
}

fn settings(site: &Site) -> Result<&Settings, Failure> {
    Ok(site
        .config
        .providers
        .kubernetes
        .as_ref()
        .ok_or_else(|| "there is no [providers.kubernetes] table".to_owned())?)
}

fn kubectl(site: &Site, arguments: &[&str]) -> Result<Call, Failure> {
    let settings = settings(site)?;
    let Words(mut words) = settings.kubectl.clone().unwrap_or_else(|| Words::program("kubectl"));
    words.extend(settings.namespace.iter().map(|namespace| format!("--namespace={namespace}")));
    words.extend(arguments.iter().map(|&argument| argument.to_owned()));
    Ok(site.call(words))
}

pub(super) async fn start(site: &Site, order: &Order<'_>) -> Result<(), Failure> {
    let pod = pod(site, settings(site)?, order);
    kubectl(site, &["create", "--filename=-"])?.input(pod.to_string()).output().await.map(drop)
}

pub(super) async fn list(site: &Site) -> Result<Vec<Listed>, Failure> {
    let selector = format!("--selector={HEAD_LABEL}={}", site.names.prefix());
    let output = kubectl(site, &["get", "pods", &selector, "--output=json"])?.output().await?;
    let list: Value =
        serde_json::from_str(&output).map_err(|error| format!("kubectl printed no JSON: {error}"))?;
    let pods = list["items"].as_array().ok_or_else(|| "kubectl printed no list of pods".to_owned())?;
    Ok(pods.iter().filter_map(read_pod).collect())
}

pub(super) async fn stop(site: &Site, name: &str) -> Result<(), Failure> {
    kubectl(site, &["delete", "pod", name, "--ignore-not-found", "--wait=false"])?.output().await.map(drop)
}

fn pod(site: &Site, settings: &Settings, order: &Order) -> Value {
    let program = settings.worker.clone().unwrap_or_else(|| Words::program("tunefork-worker"));
    let mut command = site.worker(order, Some(&program), Some(&Path::new(TOKEN_FOLDER).join("token")));
    command.push(format!("--state={STATE_FOLDER}/worker"));
    let capacity = &order.machine_type.capacity;
    let memory = format!("{}Mi", order.memory_mib());
    let mut container = json!({
        "name": "worker",
        "image": settings.image,
        // As `args`, so that the image's init stays process 1. The kubelet would expand `$(NAME)`.
        "args": command.iter().map(|word| word.replace('$', "$$")).collect::<Vec<_>>(),
        "resources": {
            "requests": { "cpu": capacity.cpu.to_string(), "memory": memory },
            "limits": { "memory": memory },
        },
        "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            { "name": "token", "mountPath": TOKEN_FOLDER, "readOnly": true },
            { "name": "state", "mountPath": STATE_FOLDER },
            { "name": "shared-memory", "mountPath": "/dev/shm" },
        ],
    });
    if !capacity.gpus.is_empty() {
        container["resources"]["limits"]["nvidia.com/gpu"] = json!(capacity.gpus.len());
    }
    let type_container = order.table.container.as_ref().map(|table| table.get_ref());
    settings.container.iter().chain(type_container).for_each(|extra| merge(&mut container, json!(extra)));

    let mut spec = json!({
        "restartPolicy": "Never",
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "containers": [container],
        "volumes": [
            { "name": "token", "secret": { "secretName": settings.secret.as_deref().unwrap_or("tunefork-token") } },
            { "name": "state", "emptyDir": {} },
            { "name": "shared-memory", "emptyDir": { "medium": "Memory" } },
        ],
    });
    let type_pod = order.table.pod.as_ref().map(|table| table.get_ref());
    settings.pod.iter().chain(type_pod).for_each(|extra| merge(&mut spec, json!(extra)));
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": order.name,
            "labels": { "app.kubernetes.io/name": "tunefork-worker", HEAD_LABEL: site.names.prefix() },
            "annotations": { "tunefork-machine-type": order.machine_type.name },
        },
        "spec": spec,
    })
}

/// Tables are merged and lists extended; anything else is replaced.
fn merge(base: &mut Value, extra: Value) {
    match (base, extra) {
        (Value::Object(base), Value::Object(extra)) => {
            extra.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(extra)) => base.extend(extra),
        (base, extra) => *base = extra,
    }
}

fn read_pod(pod: &Value) -> Option<Listed> {
    let status = &pod["status"];
    let condition = |kind: &str, value: &str| {
        status["conditions"]
            .as_array()?
            .iter()
            .find(|condition| condition["type"] == kind && condition["status"] == value)
    };
    let phase = status["phase"].as_str().unwrap_or("Unknown");
    let has_ended = matches!(phase, "Succeeded" | "Failed");
    let life = match pod["metadata"]["deletionTimestamp"].as_str() {
        Some(_) if condition("DisruptionTarget", "True").is_some() => Life::Preempted,
        Some(_) if has_ended => Life::Gone,
        None if has_ended => Life::Dead,
        None if pod["spec"]["nodeName"].is_null() => Life::Queued,
        _ => Life::Up,
    };
    let container = &status["containerStatuses"][0]["state"];
    let sources = [status, &container["waiting"], &container["terminated"]]
        .into_iter()
        .chain(condition("PodScheduled", "False"));
    let details =
        sources.flat_map(|source| [&source["reason"], &source["message"]]).filter_map(Value::as_str);
    let state = details.fold(phase.to_owned(), |state, detail| format!("{state}: {detail}"));
    let state = state.split_whitespace().collect::<Vec<_>>().join(" ");
    Some(Listed { name: pod["metadata"]["name"].as_str()?.to_owned(), life, state })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(node: Option<&str>, status: Value) -> (Life, String) {
        let listed =
            read_pod(&json!({ "metadata": { "name": "a" }, "spec": { "nodeName": node }, "status": status }))
                .unwrap();
        (listed.life, listed.state)
    }

    #[test]
    fn a_pod_without_a_node_is_queued_and_one_without_its_image_is_not() {
        let unplaced = json!({ "type": "PodScheduled", "status": "False", "message": "Insufficient memory" });
        assert_eq!(
            read(None, json!({ "phase": "Pending", "conditions": [unplaced] })),
            (Life::Queued, "Pending: Insufficient memory".to_owned())
        );
        let waiting = json!({ "state": { "waiting": { "reason": "ImagePullBackOff" } } });
        assert_eq!(
            read(Some("node"), json!({ "phase": "Pending", "containerStatuses": [waiting] })),
            (Life::Up, "Pending: ImagePullBackOff".to_owned())
        );
    }
}
