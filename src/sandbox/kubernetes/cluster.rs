//! Finds the cluster as kubectl does, and makes the calls about pods.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};

use super::{Options, status};
use crate::causes::root_cause;
use crate::problem::Problem;
use crate::sandbox::{Cleaner, EngineError, Leftover, LeftoverKind, OWNER_LABEL, PodFault};

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const PAGE: u32 = 200;

/// As deploy/kubernetes-rbac.yaml grants them: each a verb, and a part of a pod or none.
const RIGHTS: [(&str, &str); 6] = [
    ("create", ""),
    ("get", ""),
    ("list", ""),
    ("delete", ""),
    ("get", "exec"),
    ("create", "exec"),
];

#[derive(Clone)]
pub struct Cluster {
    pub pods: Api<Pod>,
    /// None for the account of the pod that bench runs in.
    pub context: Option<String>,
    pub namespace: String,
    pub version: String,
    address: String,
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, namespace {}", self.address, self.namespace)
    }
}

/// A call that failed.
pub struct CallError {
    /// The HTTP status, if the API server answered.
    pub code: Option<u16>,
    pub message: String,
}

impl CallError {
    /// `doing` reads like "create the pod".
    pub fn failure(&self, doing: &str) -> EngineError {
        let text = format!("cannot {doing}: {}", self.message);
        match self.code {
            Some(400 | 403 | 404 | 422) => EngineError::Pod(PodFault::Refused, text),
            _ => EngineError::Unavailable(text),
        }
    }
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    let (code, message) = match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => (Some(status.code), status.message),
        Ok(Err(error)) => (None, innermost(&error)),
        Err(_) => (None, "the API server did not answer in time".to_owned()),
    };
    Err(CallError { code, message })
}

/// Only its first line, since a parser's further ones quote the kubeconfig, keys and all.
pub fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    let text = root_cause(error);
    text.lines().next().unwrap_or_default().to_owned()
}

async fn configure(context: Option<String>) -> Result<(Config, Option<String>), Problem> {
    let has_file = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty())
        || std::env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
    if !has_file && context.is_none() {
        let config = Config::incluster().map_err(|_| {
            Problem::new(
                "there is no kubeconfig, and bench does not run in a pod with a service account",
                "Set KUBECONFIG, or put the file at ~/.kube/config.",
            )
        })?;
        return Ok((config, None));
    }
    let unusable = |error: kube::config::KubeconfigError| {
        Problem::new(
            format!("cannot use the kubeconfig: {}", innermost(&error)),
            "Check KUBECONFIG. `kubectl config get-contexts` lists what --ek context=NAME can name.",
        )
    };
    let file = Kubeconfig::read().map_err(unusable)?;
    let choice = KubeConfigOptions {
        context: context.or(file.current_context.clone()),
        ..Default::default()
    };
    let config = Config::from_custom_kubeconfig(file, &choice).await;
    Ok((config.map_err(unusable)?, choice.context))
}

impl Cluster {
    pub async fn connect(options: &Options) -> Result<Self, Problem> {
        crate::tls::install_provider();
        let (config, context) = configure(options.context.clone()).await?;
        let address = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        let namespace = (options.namespace.clone()).unwrap_or(config.default_namespace.clone());
        let unreachable = |cause: String| {
            Problem::new(
                format!("cannot reach the cluster at {address}: {cause}"),
                "Check that `kubectl version` works with the same kubeconfig and context.",
            )
        };
        let client = Client::try_from(config).map_err(|error| unreachable(innermost(&error)))?;
        let version = call(client.apiserver_version()).await;
        Ok(Self {
            version: version.map_err(|it| unreachable(it.message))?.git_version,
            pods: Api::namespaced(client, &namespace),
            context,
            namespace,
            address,
        })
    }

    pub async fn check_rights(&self) -> Result<(), Problem> {
        let reviews = Api::<SelfSubjectAccessReview>::all(self.pods.clone().into_client());
        let if_lacking = async |(verb, part): (&str, &str)| {
            let review = SelfSubjectAccessReview {
                spec: SelfSubjectAccessReviewSpec {
                    resource_attributes: Some(ResourceAttributes {
                        namespace: Some(self.namespace.clone()),
                        resource: Some("pods".to_owned()),
                        subresource: Some(part.to_owned()),
                        verb: Some(verb.to_owned()),
                        ..Default::default()
                    }),
                    ..Default::default()
                },
                ..Default::default()
            };
            let answer = call(reviews.create(&PostParams::default(), &review)).await?;
            let right = format!("{verb} pods/{part}")
                .trim_end_matches('/')
                .to_owned();
            Ok::<_, CallError>((!answer.status.is_some_and(|it| it.allowed)).then_some(right))
        };
        let lacking = try_join_all(RIGHTS.map(if_lacking))
            .await
            .map_err(|error| {
                Problem::new(
                    format!(
                        "cannot check the account's rights at {self}: {}",
                        error.message
                    ),
                    "Log in to the cluster again.",
                )
            })?;
        match Vec::from_iter(lacking.into_iter().flatten()).join(", ") {
            rights if rights.is_empty() => Ok(()),
            rights => Err(Problem::new(
                format!("at {self}, the account may not {rights}"),
                "Choose another namespace with --ek namespace=NAME, or grant the role of deploy/kubernetes-rbac.yaml.",
            )),
        }
    }

    pub async fn pod(&self, name: &str) -> Result<Option<Pod>, CallError> {
        call(self.pods.get_opt(name)).await
    }

    /// Those of ours that also have `labels`, without those that are on their way out.
    pub async fn list(&self, labels: &[String]) -> Result<Vec<Pod>, EngineError> {
        let selector = [&[format!("{OWNER_LABEL}=pod")], labels].concat().join(",");
        let mut query = ListParams::default().labels(&selector).limit(PAGE);
        let mut found = Vec::new();
        loop {
            let page = call(self.pods.list(&query)).await;
            let page = page.map_err(|error| error.failure("list pods"))?;
            let stays = |pod: &Pod| {
                pod.metadata.deletion_timestamp.is_none() || status::cannot_terminate(pod)
            };
            found.extend(page.items.into_iter().filter(stays));
            query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if query.continue_token.is_none() {
                return Ok(found);
            }
        }
    }

    /// Does not wait for the node. A pod that does not exist is no error. One whose node `is_lost`, or
    /// looks it, goes at once. If that node lives, its kubelet still ends the containers.
    pub async fn delete(&self, name: &str, is_lost: bool) -> Result<(), EngineError> {
        let failed = |error: CallError| error.failure("delete the pod");
        let deleted = call(self.pods.delete_opt(name, &DeleteParams::default())).await;
        let left = deleted.map_err(failed)?.and_then(|answer| answer.left());
        if left.is_some_and(|pod| is_lost || status::cannot_terminate(&pod)) {
            let at_once = DeleteParams::default().grace_period(0);
            (call(self.pods.delete_opt(name, &at_once)).await).map_err(failed)?;
        }
        Ok(())
    }
}

#[async_trait]
impl Cleaner for Cluster {
    async fn leftovers(&self) -> Result<Vec<Leftover>, EngineError> {
        let leftover = |pod: Pod| {
            let in_use = status::may_have_a_runner(&pod);
            let name = pod.metadata.name.unwrap_or_default();
            Leftover::new(LeftoverKind::Pod, name, in_use)
        };
        Ok(self.list(&[]).await?.into_iter().map(leftover).collect())
    }

    async fn remove_leftover(&self, leftover: &Leftover) -> Result<(), EngineError> {
        if leftover.in_use {
            return Err(EngineError::Refused("the pod is in use".to_owned()));
        }
        self.delete(&leftover.handle, false).await
    }
}

#[cfg(test)]
mod tests;
