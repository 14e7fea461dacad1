mod parsed;
mod properties;
mod proto;

use std::sync::LazyLock;

use prost_reflect::{DescriptorPool, MessageDescriptor};

fn pool() -> DescriptorPool {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(crate::authz::DESCRIPTORS).unwrap());
    POOL.clone()
}

fn descriptor(name: &str) -> MessageDescriptor {
    pool().get_message_by_name(&format!("envoy.service.auth.v3.{name}")).unwrap()
}
