//! The settings that shape the input.

use prost_reflect::DescriptorPool;

/// What the plugin's settings say of the input.
#[derive(Debug, Clone, Default)]
pub struct InputOptions {
    /// The input has no `parsed_body` or `truncated_body`.
    pub skip_body_parse: bool,
    /// A path with a `.` or `..` segment is not refused.
    pub allow_dot_segments: bool,
    /// Fewer Checks with neither a body nor a `content-length` are taken to be about a request that has a body.
    pub envoy_sends_bodies: bool,
    /// For decoding gRPC bodies.
    pub descriptors: Option<DescriptorPool>,
}
