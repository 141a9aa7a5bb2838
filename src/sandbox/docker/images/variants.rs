//! Picks one platform's variant of an image. The containerd store keeps several under one name and ID.

use bollard::BollardRequest;
use bollard::models::ImageInspect;
use serde_json::json;

use super::bases::LocalBases;
use super::{Context, Images, inspect};
use crate::sandbox::{Arch, EngineError};

pub fn arch_of(image: &ImageInspect) -> Option<Arch> {
    Arch::named(image.architecture.as_deref()?)
}

/// There an image's ID is the digest that a registry would know it by.
pub fn is_in_containerd(image: &ImageInspect) -> bool {
    let mut copies = image.repo_digests.iter().flatten();
    copies.any(|copy| copy.split_once('@').map(|(_, digest)| digest) == image.id.as_deref())
}

/// As the engine's API takes it where a name will not do.
pub fn as_json(arch: Arch) -> String {
    json!({"os": "linux", "architecture": arch.image_name()}).to_string()
}

impl Images {
    /// The image that the engine has for `wanted`. With None, its own platform's or else any.
    pub(super) async fn variant(
        &self,
        name: &str,
        wanted: Option<Arch>,
    ) -> Result<Option<ImageInspect>, EngineError> {
        let Some(found) = inspect(&self.engine.client, name).await? else {
            return Ok(None);
        };
        let Some(wanted) = wanted.filter(|it| Some(*it) != arch_of(&found)) else {
            // A name can be left with a list of variants and none of them.
            let is_hollow =
                is_in_containerd(&found) && found.os.as_deref().is_none_or(str::is_empty);
            return Ok((!is_hollow).then_some(found));
        };
        if !is_in_containerd(&found) {
            return Ok(None);
        }
        let client = self.engine.client.clone();
        let client = client.with_request_modifier(move |request| for_platform(request, wanted));
        let id = found.id.unwrap_or_default();
        let variant = inspect(&client, &id).await?;
        // Before Docker 28.1 the platform is ignored. The variant's own ID names no image.
        Ok(variant
            .filter(|it| arch_of(it) == Some(wanted))
            .map(|it| ImageInspect { id: Some(id), ..it }))
    }

    /// Whether any stage of a build is for another processor than the engine's.
    pub(super) fn is_foreign(&self, context: &Context, bases: &LocalBases) -> bool {
        let named = context.dockerfile.bases.iter().map(|base| base.arch);
        let mut all = named.chain([self.build_platform(context, bases)]);
        all.any(|arch| self.if_foreign(arch).is_some())
    }

    /// None for the engine's own.
    pub(super) fn if_foreign(&self, arch: Option<Arch>) -> Option<Arch> {
        arch.filter(|arch| *arch != self.engine.info.arch)
    }
}

/// bollard has no option for it.
fn for_platform(mut request: BollardRequest, arch: Arch) -> BollardRequest {
    let platform = as_json(arch);
    let platform =
        percent_encoding::utf8_percent_encode(&platform, percent_encoding::NON_ALPHANUMERIC);
    if let Ok(address) = format!("{}?platform={platform}", request.uri()).parse() {
        *request.uri_mut() = address;
    }
    request
}
