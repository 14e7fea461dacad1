//! Signing requests for AWS, with keys from wherever `s3_signing` says.

mod ecr;
mod keys;
mod local;
mod metadata;
mod signer;
mod sts;

pub use ecr::ecr_token;
pub use signer::AwsSigner;
