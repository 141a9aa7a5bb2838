//! Runs `guest isolate` in an ephemeral container that joins the processes of a pod's main one.

use kube::api::{Patch, PatchParams};
use serde_json::json;
use tokio::time::Instant;

use super::cluster::{Cluster, call};
use super::manifest::{MAIN, helper_path, pod_name};
use super::pods::pause;
use super::status;
use crate::sandbox::{HELPER_CAPABILITIES, HELPER_TIMEOUT, HelperError};

pub async fn run(cluster: &Cluster, container: &str, image: &str) -> Result<(), HelperError> {
    // A pod keeps its ephemeral containers, and their names, for good.
    let name = format!("isolate-{:08x}", fastrand::u32(..));
    let patch = Patch::Strategic(json!({"spec": {"ephemeralContainers": [{
        "name": name,
        "image": image,
        "command": [helper_path(), "isolate"],
        "targetContainerName": MAIN,
        // Or the kubelet would write the pod's /etc/hosts anew, over what the agent has made of it.
        "volumeMounts": [{"name": "programs-0", "mountPath": "/etc/hosts", "readOnly": true}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        // The default profiles forbid mounts.
        "securityContext": {
            "capabilities": {"add": HELPER_CAPABILITIES},
            "seccompProfile": {"type": "Unconfined"},
            "appArmorProfile": {"type": "Unconfined"},
            "seLinuxOptions": {"type": "spc_t"},
        },
    }]}}));
    let (pod, params) = (pod_name(container), PatchParams::default());
    let added = call(
        cluster
            .pods
            .patch_ephemeral_containers(&pod, &params, &patch),
    )
    .await;
    added.map_err(|error| error.failure("add the helper to the pod"))?;

    let began = Instant::now();
    loop {
        pause(began).await;
        let is_late = began.elapsed() > HELPER_TIMEOUT;
        match cluster.pod(&pod).await {
            Ok(None) => return Err(status::deleted().into()),
            Ok(Some(found)) => match status::helper_ending(&found, &name) {
                Some(ending) => {
                    let failed = |why| HelperError::Failed(format!("the helper ended with {why}"));
                    return ending.map_err(failed);
                }
                None if is_late => {
                    return Err(HelperError::Failed("the helper did not end".into()));
                }
                None => {}
            },
            Err(error) if is_late => return Err(error.failure("look at the pod").into()),
            Err(_) => {}
        }
    }
}
