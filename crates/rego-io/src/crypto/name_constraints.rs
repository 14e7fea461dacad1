//! Whether a certificate's names are ones that a CA above it may vouch for (RFC 5280, 4.2.1.10).

use std::net::IpAddr;

use super::extensions::{Extensions, Names};
use crate::jws::Error;

/// Names times constraints, so that a hostile pair of certificates cannot take long.
const MAX_COMPARISONS: usize = 250_000;

pub fn allow(authority: &Extensions, names: &Names) -> Result<bool, Error> {
    let Extensions { permitted, excluded, .. } = authority;
    match (permitted.count() + excluded.count()).saturating_mul(names.count()) {
        0 => return Ok(true),
        1..=MAX_COMPARISONS => {}
        _ => return Err(Error::Unsupported("a chain with this many names and name constraints")),
    }
    let uris = names.parsed_uris()?;
    let hosts: Vec<&str> = uris.iter().map(|uri| uri.host.split(':').next().unwrap_or("")).collect();
    let is_domain = |host: &&str| !host.is_empty() && !host.starts_with('[') && host.parse::<IpAddr>().is_err();
    let reaches_excluded = |name: &&str| {
        let covers =
            |parent, domain: &str| domain.split_once('.').is_some_and(|(_, above)| above.eq_ignore_ascii_case(parent));
        name.strip_prefix("*.").is_some_and(|parent| excluded.dns.iter().any(|domain| covers(parent, domain)))
    };
    Ok(hosts.iter().all(is_domain)
        && names.dns.iter().all(|name| name.is_empty() || !name.split('.').any(str::is_empty))
        && names.emails.iter().all(|email| email.contains('@'))
        && !names.dns.iter().any(reaches_excluded)
        && obey(&names.dns, &permitted.dns, &excluded.dns, in_domain)
        && obey(&hosts, &permitted.uris, &excluded.uris, in_domain)
        && obey(&names.emails, &permitted.emails, &excluded.emails, in_mail_domain)
        && obey(&names.addresses, &permitted.addresses, &excluded.addresses, in_range))
}

fn obey<T: ?Sized>(names: &[&T], permitted: &[&T], excluded: &[&T], within: fn(&T, &T) -> bool) -> bool {
    let listed = |name, constraints: &[&T]| constraints.iter().any(|constraint| within(name, constraint));
    names.iter().all(|name| (permitted.is_empty() || listed(*name, permitted)) && !listed(*name, excluded))
}

/// A constraint that starts with a dot takes only what lies below it.
fn in_domain(name: &str, constraint: &str) -> bool {
    name.to_ascii_lowercase().strip_suffix(&constraint.to_ascii_lowercase()).is_some_and(|below| {
        constraint.is_empty() || constraint.starts_with('.') || below.is_empty() || below.ends_with('.')
    })
}

fn in_mail_domain(email: &str, constraint: &str) -> bool {
    email.rsplit_once('@').is_some_and(|(user, domain)| match constraint.rsplit_once('@') {
        Some((only_user, only_domain)) => user == only_user && domain.eq_ignore_ascii_case(only_domain),
        None => in_domain(domain, constraint),
    })
}

fn in_range(address: &[u8], range: &[u8]) -> bool {
    let (start, mask) = range.split_at(range.len() / 2);
    address.len() == start.len()
        && address.iter().zip(start).zip(mask).all(|((byte, start), mask)| (byte ^ start) & mask == 0)
}
