//! What a certificate's extensions say.

use std::collections::BTreeSet;
use std::net::IpAddr;

use regogate_rego::value::{Value, object};
use x509_parser::asn1_rs::{FromDer, Oid};
use x509_parser::extensions::{DistributionPointName, GeneralName, GeneralSubtree, ParsedExtension, X509Extension};

use super::shape::{self, Fields, arcs, dotted, list};
use super::uri::Uri;
use crate::jws::Error;
use crate::jws::encoding::{BAD_DER, check_der};

/// Extended key usages, by Go's number for each, with the names that OPA's `KeyUsages` option takes.
pub const PURPOSES: [(&str, &str); 14] = [
    ("2.5.29.37.0", "KeyUsageAny"),
    ("1.3.6.1.5.5.7.3.1", "KeyUsageServerAuth"),
    ("1.3.6.1.5.5.7.3.2", "KeyUsageClientAuth"),
    ("1.3.6.1.5.5.7.3.3", "KeyUsageCodeSigning"),
    ("1.3.6.1.5.5.7.3.4", "KeyUsageEmailProtection"),
    ("1.3.6.1.5.5.7.3.5", "KeyUsageIPSECEndSystem"),
    ("1.3.6.1.5.5.7.3.6", "KeyUsageIPSECTunnel"),
    ("1.3.6.1.5.5.7.3.7", "KeyUsageIPSECUser"),
    ("1.3.6.1.5.5.7.3.8", "KeyUsageTimeStamping"),
    ("1.3.6.1.5.5.7.3.9", "KeyUsageOCSPSigning"),
    ("1.3.6.1.4.1.311.10.3.3", "KeyUsageMicrosoftServerGatedCrypto"),
    ("2.16.840.1.113730.4.1", "KeyUsageNetscapeServerGatedCrypto"),
    ("1.3.6.1.4.1.311.2.1.22", "KeyUsageMicrosoftCommercialCodeSigning"),
    ("1.3.6.1.4.1.311.61.1.1", "KeyUsageMicrosoftKernelCodeSigning"),
];
/// The last numbers of the 2.5.29 extensions that Go reads, and so refuses if malformed.
const READ: [u8; 12] = [14, 15, 17, 19, 30, 31, 32, 33, 35, 36, 37, 54];

/// Names by kind, as they stand in alternative names and in name constraints.
#[derive(Default)]
pub struct Names<'a> {
    pub dns: Vec<&'a str>,
    pub emails: Vec<&'a str>,
    pub uris: Vec<&'a str>,
    /// In a constraint, an address and then its mask.
    pub addresses: Vec<&'a [u8]>,
    has_other_kinds: bool,
}

impl<'a> Names<'a> {
    pub fn read<'b>(names: impl IntoIterator<Item = &'b GeneralName<'a>>) -> Result<Self, Error>
    where
        'a: 'b,
    {
        let mut found = Self::default();
        for name in names {
            match name {
                GeneralName::DNSName(name) => found.dns.push(name),
                GeneralName::RFC822Name(name) => found.emails.push(name),
                GeneralName::URI(name) => found.uris.push(name),
                GeneralName::IPAddress(address) => found.addresses.push(address),
                GeneralName::Invalid(..) => return Err(BAD_DER),
                _ => found.has_other_kinds = true,
            }
        }
        if found.texts().all(|name| name.is_ascii()) { Ok(found) } else { Err(BAD_DER) }
    }

    fn texts(&self) -> impl Iterator<Item = &&'a str> {
        self.dns.iter().chain(&self.emails).chain(&self.uris)
    }

    pub fn count(&self) -> usize {
        self.texts().count() + self.addresses.len()
    }

    pub fn parsed_uris(&self) -> Result<Vec<Uri>, Error> {
        self.uris.iter().map(|uri| Uri::parse(uri)).collect()
    }

    pub fn as_alternative_names(&self) -> Result<Fields, Error> {
        let addresses = self.addresses.iter().map(|bytes| Ok(address(bytes)?.to_string()));
        Ok(vec![
            ("DNSNames", list(self.dns.iter().copied())),
            ("EmailAddresses", list(self.emails.iter().copied())),
            ("IPAddresses", list(addresses.collect::<Result<Vec<_>, Error>>()?)),
            ("URIs", list(self.parsed_uris()?.into_iter().map(|uri| uri.value))),
        ])
    }

    fn as_constraints(&self, [dns, emails, uris, ranges]: [&'static str; 4]) -> Result<Fields, Error> {
        let networks = self.addresses.iter().map(|range| {
            let (start, mask) = range.split_at(range.len() / 2);
            ipnet::ip_mask_to_prefix(written_address(mask)?).map_err(|_| BAD_DER)?;
            Ok(object([("IP", address(start)?.to_string().into()), ("Mask", shape::bytes(mask))]))
        });
        Ok(vec![
            (dns, list(self.dns.iter().copied())),
            (emails, list(self.emails.iter().copied())),
            (uris, list(self.uris.iter().copied())),
            (ranges, list(networks.collect::<Result<Vec<_>, Error>>()?)),
        ])
    }
}

fn written_address(bytes: &[u8]) -> Result<IpAddr, Error> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .map_err(|_| BAD_DER)
}

pub fn address(bytes: &[u8]) -> Result<IpAddr, Error> {
    written_address(bytes).map(|address| address.to_canonical())
}

#[derive(Default)]
pub struct Extensions<'a> {
    pub key_usage: u16,
    /// Whether it is a CA, and its limit on the path's length.
    pub basic: Option<(bool, Option<u32>)>,
    pub names: Names<'a>,
    pub permitted: Names<'a>,
    pub excluded: Names<'a>,
    /// Positions in [`PURPOSES`].
    pub purposes: Vec<usize>,
    pub unknown_purposes: Vec<Value>,
    pub unhandled_critical: Vec<Value>,
    pub require_explicit_policy: Option<u32>,
    pub maps_any_policy: bool,
    /// What only the JSON shows. Of two fields with one name, the later counts.
    shown: Fields,
}

impl<'a> Extensions<'a> {
    pub fn read(extensions: &[X509Extension<'a>]) -> Result<Self, Error> {
        let mut found = Self::default();
        let absent = ["AuthorityKeyId", "SubjectKeyId", "CRLDistributionPoints", "OCSPServer", "IssuingCertificateURL"];
        let absent = absent.into_iter().chain(["Policies", "PolicyIdentifiers", "PolicyMappings", "ExtraExtensions"]);
        found.shown.extend(absent.map(|name| (name, Value::Null)));
        found.shown.push(("PermittedDNSDomainsCritical", false.into()));
        found.show_count(["InhibitAnyPolicy", "InhibitAnyPolicyZero"], None);
        found.show_count(["InhibitPolicyMapping", "InhibitPolicyMappingZero"], None);
        let mut seen = BTreeSet::new();
        let mut all = Vec::new();
        for extension in extensions {
            if !seen.insert(extension.oid.as_bytes()) {
                return Err(Error::Invalid("a certificate has an extension twice"));
            }
            all.push(shape::extension(&extension.oid, extension.critical, extension.value)?);
            if !found.take(extension)? && extension.critical {
                found.unhandled_critical.push(arcs(&extension.oid)?);
            }
        }
        found.shown.push(("Extensions", list(all)));
        found.show_count(["RequireExplicitPolicy", "RequireExplicitPolicyZero"], found.require_explicit_policy);
        Ok(found)
    }

    fn show_count(&mut self, [name, is_zero]: [&'static str; 2], count: Option<u32>) {
        self.shown.extend([(name, u64::from(count.unwrap_or(0)).into()), (is_zero, (count == Some(0)).into())]);
    }

    /// Whether the extension was understood in full.
    fn take(&mut self, extension: &X509Extension<'a>) -> Result<bool, Error> {
        use ParsedExtension as Parsed;
        let is_read = matches!(extension.oid.as_bytes(), [0x55, 29, last] if READ.contains(last));
        if is_read {
            check_der(extension.value)?;
        }
        match extension.parsed_extension() {
            Parsed::AuthorityKeyIdentifier(_) | Parsed::SubjectKeyIdentifier(_) | Parsed::AuthorityInfoAccess(_)
                if extension.critical =>
            {
                return Err(Error::Invalid("a certificate's extension is wrongly marked critical"));
            }
            Parsed::KeyUsage(usage) => self.key_usage = usage.flags & 0x1ff,
            Parsed::BasicConstraints(basic) => self.basic = Some((basic.ca, basic.path_len_constraint)),
            Parsed::SubjectAlternativeName(names) => {
                self.names = Names::read(&names.general_names)?;
                return Ok(self.names.count() > 0);
            }
            Parsed::NameConstraints(constraints) => {
                let read = |trees: &Option<Vec<GeneralSubtree<'a>>>| {
                    Names::read(trees.iter().flatten().map(|tree| &tree.base))
                };
                self.permitted = read(&constraints.permitted_subtrees)?;
                self.excluded = read(&constraints.excluded_subtrees)?;
                self.shown.push(("PermittedDNSDomainsCritical", extension.critical.into()));
                return Ok(!self.permitted.has_other_kinds && !self.excluded.has_other_kinds);
            }
            // The parsed form has lost their order.
            Parsed::ExtendedKeyUsage(_) => {
                for purpose in Vec::<Oid>::from_der(extension.value).map_err(|_| BAD_DER)?.1 {
                    let dotted = purpose.to_id_string();
                    match PURPOSES.iter().position(|(known, _)| *known == dotted) {
                        Some(number) => self.purposes.push(number),
                        None => self.unknown_purposes.push(arcs(&purpose)?),
                    }
                }
            }
            Parsed::SubjectKeyIdentifier(id) => self.shown.push(("SubjectKeyId", shape::bytes(id.0))),
            Parsed::AuthorityKeyIdentifier(authority) => {
                self.shown.extend(authority.key_identifier.as_ref().map(|id| ("AuthorityKeyId", shape::bytes(id.0))));
            }
            Parsed::CRLDistributionPoints(points) => {
                let names = points.iter().filter_map(|point| match &point.distribution_point {
                    Some(DistributionPointName::FullName(names)) => Some(names),
                    _ => None,
                });
                self.shown.push(("CRLDistributionPoints", list(names.flat_map(|names| names.iter().map_while(uri)))));
            }
            Parsed::AuthorityInfoAccess(access) => {
                for (name, method) in
                    [("OCSPServer", "1.3.6.1.5.5.7.48.1"), ("IssuingCertificateURL", "1.3.6.1.5.5.7.48.2")]
                {
                    let places = access.iter().filter(|place| place.access_method.to_id_string() == method);
                    self.shown.push((name, list(places.filter_map(|place| uri(&place.access_location)))));
                }
            }
            Parsed::CertificatePolicies(policies) => {
                let ids = || policies.iter().map(|policy| &policy.policy_id);
                self.shown.push(("Policies", list(ids().map(dotted).collect::<Result<Vec<_>, _>>()?)));
                self.shown.push(("PolicyIdentifiers", ids().filter_map(|id| arcs(id).ok()).collect::<Vec<_>>().into()));
            }
            Parsed::PolicyMappings(mappings) => {
                let mut shown = Vec::new();
                for mapping in &mappings.mappings {
                    let issuer = dotted(&mapping.issuer_domain_policy)?;
                    let subject = dotted(&mapping.subject_domain_policy)?;
                    self.maps_any_policy |= [&issuer, &subject].iter().any(|policy| *policy == "2.5.29.32.0");
                    shown
                        .push(object([("IssuerDomainPolicy", issuer.into()), ("SubjectDomainPolicy", subject.into())]));
                }
                self.shown.push(("PolicyMappings", list(shown)));
            }
            Parsed::PolicyConstraints(constraints) => {
                self.require_explicit_policy = constraints.require_explicit_policy;
                self.show_count(
                    ["InhibitPolicyMapping", "InhibitPolicyMappingZero"],
                    constraints.inhibit_policy_mapping,
                );
            }
            Parsed::InhibitAnyPolicy(inhibit) => {
                self.show_count(["InhibitAnyPolicy", "InhibitAnyPolicyZero"], Some(inhibit.skip_certs));
            }
            _ if is_read => return Err(BAD_DER),
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn fields(&self) -> Result<Fields, Error> {
        let path_length = self.basic.map_or(0, |(_, limit)| limit.map_or(-1, i64::from));
        let mut fields = self.shown.clone();
        fields.extend(self.names.as_alternative_names()?);
        let permitted = ["PermittedDNSDomains", "PermittedEmailAddresses", "PermittedURIDomains", "PermittedIPRanges"];
        let excluded = ["ExcludedDNSDomains", "ExcludedEmailAddresses", "ExcludedURIDomains", "ExcludedIPRanges"];
        fields.extend(self.permitted.as_constraints(permitted)?);
        fields.extend(self.excluded.as_constraints(excluded)?);
        fields.extend([
            ("KeyUsage", u64::from(self.key_usage).into()),
            ("ExtKeyUsage", list(self.purposes.iter().copied())),
            ("UnknownExtKeyUsage", list(self.unknown_purposes.clone())),
            ("UnhandledCriticalExtensions", list(self.unhandled_critical.clone())),
            ("BasicConstraintsValid", self.basic.is_some().into()),
            ("IsCA", self.basic.is_some_and(|(is_ca, _)| is_ca).into()),
            ("MaxPathLen", path_length.into()),
            ("MaxPathLenZero", (self.basic.is_some() && path_length == 0).into()),
        ]);
        Ok(fields)
    }
}

fn uri<'a>(name: &GeneralName<'a>) -> Option<&'a str> {
    match name {
        GeneralName::URI(uri) => Some(uri),
        _ => None,
    }
}
