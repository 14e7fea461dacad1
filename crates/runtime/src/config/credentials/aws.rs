//! `credentials.s3_signing`. A setting that is `None` here is looked for in AWS's variables when it is needed.

use std::path::PathBuf;

use crate::config::section::Section;

#[derive(Debug, Clone, PartialEq)]
pub struct AwsSigning {
    /// Such as `s3` or `execute-api`.
    pub service: String,
    pub version: SignatureVersion,
    /// The first that has keys is used.
    pub sources: Vec<KeySource>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SignatureVersion {
    V4,
    V4a,
}

#[derive(Debug, Clone, PartialEq)]
pub struct KeySource {
    pub kind: KeySourceKind,
    pub region: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum KeySourceKind {
    Environment,
    AssumeRole(Role, Box<AwsSigning>),
    WebIdentity(Role, Option<PathBuf>),
    Profile {
        path: Option<PathBuf>,
        name: Option<String>,
    },
    /// With a role, EC2's service. Without one, that of ECS or of EKS Pod Identity.
    Metadata {
        role: Option<String>,
    },
}

/// A role to get from STS.
#[derive(Debug, Clone, PartialEq)]
pub struct Role {
    pub arn: Option<String>,
    pub session_name: String,
    pub domain: Option<String>,
    /// `AWS_ROLE_ARN` and `AWS_WEB_IDENTITY_TOKEN_FILE` come before the settings.
    pub variables_win: bool,
}

pub fn read(mut section: Section, is_registry: bool) -> AwsSigning {
    let service = section.text("service").unwrap_or(if is_registry { "ecr" } else { "s3" }).to_lowercase();
    if is_registry != (service == "ecr") {
        section.error("service", "must be ecr for a service of type oci, and for no other");
    }
    signing(section, service)
}

fn signing(mut section: Section, service: String) -> AwsSigning {
    let version = match section.word("signature_version").as_deref() {
        None | Some("4") => SignatureVersion::V4,
        Some("4a") => SignatureVersion::V4a,
        Some(_) => {
            section.error("signature_version", "must be 4 or 4a");
            SignatureVersion::V4
        }
    };
    let is_for_a_role = service == "sts";
    // In OPA's order, which is another for the keys that assume a role.
    let sources = if is_for_a_role {
        ["environment_credentials", "profile_credentials", "web_identity_credentials", "metadata_credentials"]
            .as_slice()
    } else {
        &[
            "environment_credentials",
            "assume_role_credentials",
            "web_identity_credentials",
            "profile_credentials",
            "metadata_credentials",
        ]
    };
    let found: Vec<_> = sources.iter().filter_map(|name| source(name, section.section(name), is_for_a_role)).collect();
    if section.get("sso_credentials").is_some() {
        let instead = "put the keys of `aws configure export-credentials` in environment_credentials";
        section.error("sso_credentials", format!("is not supported: {instead}"));
    } else if found.is_empty() {
        section
            .error("environment_credentials", format!("or one of {} must be given", sources.split_at(1).1.join(", ")));
    }
    section.finish();
    AwsSigning { service, version, sources: found }
}

fn source(name: &str, mut section: Section, is_for_a_role: bool) -> Option<KeySource> {
    if !section.is_given() {
        return None;
    }
    let kind = match name {
        "environment_credentials" => KeySourceKind::Environment,
        "assume_role_credentials" => {
            let mut signer = section.section("aws_signing");
            // Whatever it says, these keys sign for STS.
            signer.get("service");
            KeySourceKind::AssumeRole(role(&mut section, false), signing(signer, "sts".into()).into())
        }
        "web_identity_credentials" => {
            let token_file = section.text("web_identity_token_file").map(PathBuf::from);
            KeySourceKind::WebIdentity(role(&mut section, !is_for_a_role), token_file)
        }
        "profile_credentials" => {
            KeySourceKind::Profile { path: section.text("path").map(PathBuf::from), name: section.word("profile") }
        }
        _ => KeySourceKind::Metadata { role: section.word("iam_role") },
    };
    let region = if kind == KeySourceKind::Environment { None } else { section.word("aws_region") };
    section.finish();
    Some(KeySource { kind, region })
}

fn role(section: &mut Section, variables_win: bool) -> Role {
    Role {
        arn: section.word("iam_role_arn"),
        // Roles' trust policies may name OPA's default.
        session_name: section.word("session_name").unwrap_or_else(|| "open-policy-agent".into()),
        domain: section.word("aws_domain"),
        variables_win,
    }
}
