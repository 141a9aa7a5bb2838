//! The images that a build starts from, and what they mean for that build.

use std::collections::BTreeMap;
use std::sync::Arc;

use bollard::models::ImageInspect;
use futures_util::future::try_join_all;

use super::Images;
use super::context::Context;
use super::dockerfile::Dockerfile;
use super::variants::{arch_of, is_in_containerd};
use crate::record::settings::ImageMap;
use crate::sandbox::image::ImageName;
use crate::sandbox::image::log::Log;
use crate::sandbox::{Arch, EngineError, ImageError};

/// Those of a context's bases that are on the engine.
#[derive(Default)]
pub struct LocalBases(Vec<(ImageName, ImageInspect)>);

impl LocalBases {
    fn get(&self, name: &ImageName) -> Option<&ImageInspect> {
        self.0.iter().find(|it| it.0 == *name).map(|it| &it.1)
    }

    /// By name.
    pub fn ids(&self) -> BTreeMap<String, String> {
        let id =
            |(name, found): &(ImageName, ImageInspect)| Some((name.to_string(), found.id.clone()?));
        self.0.iter().filter_map(id).collect()
    }

    /// That of the image on which the last stage stands, and so of what is built.
    pub fn root_arch(&self, context: &Context) -> Option<Arch> {
        arch_of(self.get(context.dockerfile.root.as_ref()?)?)
    }

    /// One that the builder has to pull itself.
    pub fn missing(&self, context: &Context) -> Option<ImageName> {
        let mut names = context.dockerfile.bases.iter().map(|base| &base.name);
        names.find(|name| self.get(name).is_none()).cloned()
    }

    /// The Dockerfile with a digest after each name. On the containerd store, BuildKit would take
    /// the registry's image of that name before the engine's.
    pub fn pinned(&self, context: &Context, arch: Arch) -> Result<String, ImageError> {
        let pin = |(name, found): &(ImageName, ImageInspect)| {
            let (from, id) = (name.to_string(), found.id.as_ref()?);
            let to = format!("{from}@{id}");
            (is_in_containerd(found) && !from.contains('@')).then_some(ImageMap { from, to })
        };
        let pins = Vec::from_iter(self.0.iter().filter_map(pin));
        let text = &context.dockerfile.text;
        Ok(Dockerfile::parse(text, &context.options, &pins, arch.image_name())?.text)
    }
}

impl Images {
    pub(super) async fn local_bases(&self, context: &Context) -> Result<LocalBases, EngineError> {
        let all = context.dockerfile.bases.iter().map(|base| async {
            // Podman finds an image that was built on it only by its short name.
            let name = base.name.spellings().swap_remove(0);
            let found = (self.variant(&name, base.arch.or(self.options.platform))).await?;
            Ok::<_, EngineError>(found.map(|found| (base.name.clone(), found)))
        });
        let found = try_join_all(all).await?;
        Ok(LocalBases(found.into_iter().flatten().collect()))
    }

    /// Pulls what `local` lacks. The builder would not share a pull with other builds.
    pub(super) async fn complete_bases(
        &self,
        context: &Context,
        local: LocalBases,
        log: &Arc<Log>,
    ) -> Result<LocalBases, ImageError> {
        if local.missing(context).is_none() {
            return Ok(local);
        }
        for base in &context.dockerfile.bases {
            if base.is_native && local.get(&base.name).is_none() {
                self.prebuilt(base.name.to_string(), log.sink()).await?;
            }
        }
        Ok(self.local_bases(context).await?)
    }

    /// What to tell the builder. None leaves it the engine's own.
    pub(super) fn build_platform(&self, context: &Context, bases: &LocalBases) -> Option<Arch> {
        (self.options.platform).or(self.if_foreign(bases.root_arch(context)))
    }
}
