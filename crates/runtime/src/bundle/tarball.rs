//! A bundle's bytes as they arrive.

use super::archive::total_limit;
use crate::services::{ServiceError, ServiceResponse};
use crate::watch::room_for_download;

pub struct Download {
    pub tarball: Vec<u8>,
    pub etag: Option<String>,
}

/// `size_limit` is that of each file in the bundle.
pub async fn read_tarball(response: ServiceResponse, size_limit: u64) -> Result<Vec<u8>, ServiceError> {
    let limit = total_limit(size_limit);
    let room = room_for_download().map_or(limit, |room| limit.min(room as u64));
    match response.body(room).await {
        Err(ServiceError::TooLarge(_)) if room < limit => Err(ServiceError::DoesNotFit(room)),
        tarball => tarball,
    }
}
