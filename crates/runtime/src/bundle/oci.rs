//! A bundle as the gzipped layer of an OCI image. Every manifest and layer is held to its digest.

use aws_lc_rs::digest;
use data_encoding::HEXLOWER;
use http::Method;
use oci_spec::image::{Descriptor, Digest, DigestAlgorithm, ImageIndex, ImageManifest, MediaType};

use super::tarball::{Download, read_tarball};
use crate::config::services::ImageReference;
use crate::services::{Registry, ServiceClient, ServiceError};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json, */*";
const DIGEST_HEADER: &str = "docker-content-digest";
/// The size that the distribution specification has registries accept.
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// How many manifests and indexes are read in search of the layer.
const MAX_MANIFESTS: usize = 32;

pub struct Puller {
    registry: Registry,
    /// A tag or a digest.
    version: String,
    /// The digest that `version` had when it was last read, and the layer that it led to.
    known: Option<(Digest, Descriptor)>,
}

impl Puller {
    pub fn new(client: ServiceClient, image: ImageReference) -> Self {
        Self { registry: Registry::new(client, image.repository), version: image.version, known: None }
    }

    /// `None` if the layer is still that of `etag`.
    pub async fn pull(&mut self, etag: Option<&str>, size_limit: u64) -> Result<Option<Download>, ServiceError> {
        let layer = self.layer().await?;
        let digest = layer.digest().clone();
        if etag == Some(digest.digest()) {
            return Ok(None);
        }
        let response = self.registry.send(Method::GET, &format!("blobs/{digest}"), "*/*").await?.successful().await?;
        let tarball = read_tarball(response, size_limit).await?;
        let verify =
            move || verify(&tarball, &digest).map(|()| Download { tarball, etag: Some(digest.digest().into()) });
        let verified = tokio::task::spawn_blocking(verify).await;
        verified.unwrap_or(Err(ServiceError::Invalid("the layer could not be checked"))).map(Some)
    }

    async fn layer(&mut self) -> Result<Descriptor, ServiceError> {
        let digest = self.resolve().await?;
        if let Some((_, layer)) = self.known.as_ref().filter(|(known, _)| Some(known) == digest.as_ref()) {
            return Ok(layer.clone());
        }
        let layer = self.find_layer(digest.clone()).await?;
        self.known = digest.map(|digest| (digest, layer.clone()));
        Ok(layer)
    }

    /// The version's digest, if the registry tells it. Registries do not count a `HEAD` against their limit on pulls.
    async fn resolve(&mut self) -> Result<Option<Digest>, ServiceError> {
        if let Ok(pinned) = self.version.parse() {
            return Ok(Some(pinned));
        }
        let response = self.registry.send(Method::HEAD, &format!("manifests/{}", self.version), MANIFEST_TYPES).await?;
        Ok(response.successful().await?.header(DIGEST_HEADER).and_then(|digest| digest.parse().ok()))
    }

    /// The first bundle in the manifest, or in the manifests that an index lists.
    async fn find_layer(&mut self, top: Option<Digest>) -> Result<Descriptor, ServiceError> {
        let mut unread = vec![top];
        for _ in 0..MAX_MANIFESTS {
            let Some(digest) = unread.pop() else { break };
            let text = self.manifest(digest.as_ref()).await?;
            if let Ok(manifest) = serde_json::from_slice::<ImageManifest>(&text) {
                if let Some(layer) =
                    manifest.layers().iter().find(|layer| *layer.media_type() == MediaType::ImageLayerGzip)
                {
                    return Ok(layer.clone());
                }
                continue;
            }
            let index = serde_json::from_slice::<ImageIndex>(&text);
            let index =
                index.map_err(|_| ServiceError::Invalid("the reply is neither an image manifest nor an index"))?;
            let images = index.manifests().iter().filter(|entry| !is_attestation(entry)).take(MAX_MANIFESTS);
            let images: Vec<_> = images.map(|entry| Some(entry.digest().clone())).collect();
            unread.extend(images.into_iter().rev());
        }
        Err(ServiceError::Invalid("the image has no layer of the type application/vnd.oci.image.layer.v1.tar+gzip"))
    }

    /// With no digest, the manifest of the tag.
    async fn manifest(&mut self, digest: Option<&Digest>) -> Result<Vec<u8>, ServiceError> {
        let path = format!("manifests/{}", digest.map_or(self.version.as_str(), Digest::as_ref));
        let response = self.registry.send(Method::GET, &path, MANIFEST_TYPES).await?.successful().await?;
        let text = response.body(MAX_MANIFEST_BYTES).await?;
        digest.map_or(Ok(()), |digest| verify(&text, digest))?;
        Ok(text)
    }
}

/// buildx lists provenance and SBOMs under an unknown platform.
fn is_attestation(entry: &Descriptor) -> bool {
    entry.platform().as_ref().is_some_and(|platform| platform.os().to_string() == "unknown")
}

fn verify(content: &[u8], expected: &Digest) -> Result<(), ServiceError> {
    let algorithm = match expected.algorithm() {
        DigestAlgorithm::Sha256 => &digest::SHA256,
        DigestAlgorithm::Sha384 => &digest::SHA384,
        DigestAlgorithm::Sha512 => &digest::SHA512,
        _ => return Err(ServiceError::Invalid("a digest is not SHA-256, SHA-384 or SHA-512")),
    };
    let is_intact = HEXLOWER.encode(digest::digest(algorithm, content).as_ref()) == expected.digest();
    if is_intact { Ok(()) } else { Err(ServiceError::Invalid("what the registry sent does not match its digest")) }
}
