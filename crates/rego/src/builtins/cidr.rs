//! `net.cidr_*`. As in Go, an IPv4 address mapped into IPv6 (`::ffff:10.0.0.1`) is that IPv4 address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};

use super::args::{Args, string, undefined};
use super::size::reserve_values;
use super::{BoundBuiltin, BuiltinError, BuiltinResult, BuiltinTable, Context};
use crate::value::{self, Value};

pub(super) const TABLE: BuiltinTable = &[
    ("net.cidr_contains", |_, args| Ok(contains(args.value(0), args.value(1))?.into())),
    ("net.cidr_contains_matches", matches),
    ("net.cidr_expand", expand),
    ("net.cidr_intersects", intersects),
    ("net.cidr_is_valid", |_, args| Ok(network(args.value(0)).is_ok().into())),
    ("net.cidr_merge", merge),
    ("net.cidr_overlap", |_, args| Ok(contains(args.value(0), args.value(1))?.into())),
];

pub(super) fn bind_contains(outer: &Value) -> Option<BoundBuiltin> {
    let outer = network(outer).ok()?;
    Some(Box::new(move |_, args| Ok(outer.contains(&address_or_network(args.value(1))?).into())))
}

pub(super) fn network(value: &Value) -> Result<IpNet, BuiltinError> {
    let parsed = string(value)?.split_once('/').and_then(|(address, length)| {
        let length = length.parse().ok().filter(|_| !length.starts_with('+'))?;
        IpNet::new(address.parse().ok()?, length).ok()
    });
    parsed.map(|network| canonical(network.trunc())).ok_or_else(|| undefined("invalid CIDR address"))
}

fn canonical(network: IpNet) -> IpNet {
    match (network, network.addr().to_canonical()) {
        (IpNet::V6(_), mapped @ IpAddr::V4(_)) => {
            IpNet::new(mapped, network.prefix_len().saturating_sub(96)).unwrap_or(network)
        }
        _ => network,
    }
}

/// An address is the network of only itself.
pub(super) fn address_or_network(value: &Value) -> Result<IpNet, BuiltinError> {
    match string(value)?.parse::<IpAddr>() {
        Ok(address) => Ok(address.to_canonical().into()),
        Err(_) => network(value),
    }
}

fn contains(outer: &Value, inner: &Value) -> Result<bool, BuiltinError> {
    Ok(network(outer)?.contains(&address_or_network(inner)?))
}

fn intersects(_: &Context, args: &[Value]) -> BuiltinResult {
    let left = network(args.value(0))?;
    let right = network(args.value(1))?;
    Ok((left.contains(&right.network()) || right.contains(&left.network())).into())
}

/// Each address in an operand, with what stands for it in the result.
fn keyed(operand: &Value) -> Vec<(Value, &Value)> {
    let members: Vec<_> = match operand {
        Value::String(_) => vec![(operand.clone(), operand)],
        Value::Array(items) => (0usize..).map(Value::from).zip(items.iter()).collect(),
        Value::Set(items) => items.iter().map(|item| (item.clone(), item)).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| (key.clone(), value)).collect(),
        _ => Vec::new(),
    };
    let addresses = members.into_iter().map(|(key, member)| match member {
        Value::Array(tuple) => (key, tuple.first().unwrap_or(member)),
        _ => (key, member),
    });
    addresses.collect()
}

fn matches(context: &Context, args: &[Value]) -> BuiltinResult {
    let outers = keyed(args.value(0));
    let inners = if outers.is_empty() { Vec::new() } else { keyed(args.value(1)) };
    let networks = inners.iter().map(|(_, inner)| address_or_network(inner)).collect::<Result<Vec<_>, _>>()?;
    let mut found = Vec::new();
    for (outer_key, outer) in outers {
        context.tick()?;
        string(outer)?;
        if inners.is_empty() {
            continue;
        }
        let outer = network(outer)?;
        for ((inner_key, _), inner) in inners.iter().zip(&networks) {
            context.tick()?;
            if outer.contains(inner) {
                found.push(Value::from(vec![outer_key.clone(), inner_key.clone()]));
            }
        }
    }
    Ok(value::set(found))
}

fn expand(context: &Context, args: &[Value]) -> BuiltinResult {
    let network = network(args.value(0))?;
    let count = 1usize.checked_shl((network.max_prefix_len() - network.prefix_len()).into()).unwrap_or(usize::MAX);
    reserve_values(context, count)?;
    let mut addresses = Vec::with_capacity(count);
    for offset in 0..count {
        context.tick()?;
        let address = match network.network() {
            IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits() + offset as u32).to_string(),
            IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() + offset as u128).to_string(),
        };
        addresses.push(Value::from(address));
    }
    addresses.sort_by(value::compare);
    Ok(value::set(addresses))
}

fn merge(_: &Context, args: &[Value]) -> BuiltinResult {
    let mut blocks = args.items(0)?.map(block).collect::<Result<Vec<_>, _>>()?;
    blocks.sort_by_key(|block| block.first);
    let mut merged: Vec<Block> = Vec::new();
    for block in blocks {
        match merged.last_mut() {
            Some(last) if block.first.saturating_sub(1) <= last.last => {
                *last = Block { first: last.first, last: last.last.max(block.last), alone: None };
            }
            _ => merged.push(block),
        }
    }
    let networks =
        merged.iter().flat_map(|block| block.alone.map_or_else(|| block.networks(), |network| vec![network]));
    Ok(value::set(networks.map(|network| network.to_string().into())))
}

/// A run of addresses, with IPv4 mapped into IPv6.
struct Block {
    first: u128,
    last: u128,
    /// How it is shown if it merges with nothing.
    alone: Option<IpNet>,
}

impl Block {
    fn networks(&self) -> Vec<IpNet> {
        let mut networks = Vec::new();
        let mut next = Some(self.first);
        while let Some(first) = next.filter(|first| *first <= self.last) {
            // The largest network that starts at `first` and ends within the block.
            let bits_that_fit = (self.last - first).checked_add(1).map_or(128, u128::ilog2);
            let host_bits = bits_that_fit.min(first.trailing_zeros());
            let network = Ipv6Net::new(first.into(), (128 - host_bits) as u8).unwrap_or_default();
            next = network.broadcast().to_bits().checked_add(1);
            networks.push(canonical(network.into()));
        }
        networks
    }
}

fn block(item: &Value) -> Result<Block, BuiltinError> {
    let network = match string(item)?.parse::<IpAddr>().map(|address| address.to_canonical()) {
        // A bare address stands for its network of class A, B or C.
        Ok(IpAddr::V4(address)) => {
            let length = 8 + 8 * address.to_bits().leading_ones().min(2) as u8;
            IpNet::new(address.into(), length).map_err(|_| undefined("invalid CIDR address"))?
        }
        Ok(IpAddr::V6(_)) => return Err(undefined("IPv6 invalid: needs prefix length")),
        Err(_) => network(item)?,
    };
    let bits = |address| match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
        IpAddr::V6(address) => address.to_bits(),
    };
    Ok(Block { first: bits(network.network()), last: bits(network.broadcast()), alone: Some(network) })
}
