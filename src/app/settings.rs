//! The flags of `regogate run`, as typed settings.

use regogate_runtime::config::ConfigSource;
use regogate_runtime::lifecycle::Periods;
use regogate_runtime::net::{Address, ServerTls, TlsError, TlsFiles, TlsVersion};
use regogate_runtime::policy::{LoadOptions, PolicyPaths};

use crate::api::AccessFlags;
use crate::authz::PlatformFiles;

/// What the flags of `regogate run` say.
#[derive(Debug, Clone)]
pub struct SidecarSettings {
    /// Where the configuration comes from.
    pub config: ConfigSource,
    /// The policy's files and folders.
    pub paths: PolicyPaths,
    /// What the flags say of bundles. The rest comes from the configuration.
    pub loading: LoadOptions,
    /// The baseline and the mode.
    pub platform: PlatformFiles,
    /// Of the HTTP port.
    pub addresses: Vec<Address>,
    /// These serve only health and metrics.
    pub diagnostic_addresses: Vec<Address>,
    /// Of the HTTP port's Unix sockets.
    pub socket_mode: Option<u32>,
    /// Who may call the HTTP port.
    pub access: AccessFlags,
    /// For the HTTP port.
    pub tls: Option<TlsFiles>,
    /// For every port.
    pub min_tls_version: TlsVersion,
    /// How long each stage of shutdown lasts.
    pub shutdown: Periods,
    /// Logs and spans are delivered without delay from the start, and not only once the process is told to stop.
    pub delivers_promptly: bool,
}

impl SidecarSettings {
    /// For any port. It follows the files.
    pub(super) fn server_tls(&self, files: &TlsFiles) -> Result<ServerTls, TlsError> {
        ServerTls::from_files(files, self.min_tls_version)
    }
}
